"""What `argmax.train` and `Trainer` do: the run folder, logs, evaluations, callbacks and faults."""

import json
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

import argmax
from argmax import ArgmaxError
from argmax.errors import TrainingError
from tests import toys
from tests.toys import assert_same, small_agent, weights_of


def test_the_run_folder():
    run = toys.train(steps=251, eval__every=120, checkpoint={"every": 100, "keep_policies": True})
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary == run.summary
    expected = {"steps": 251, "updates": 53, "target_syncs": 5, "device": "cpu", "engine": "compiled", "finished": True}
    assert expected.items() <= summary.items()
    assert min(summary["seconds"], summary["steps_per_second"]) > 0
    assert {"argmax", "chainer", "numpy", "gymnasium"} <= summary["versions"].keys()
    assert [row["step"] for row in run.metrics] == [100, 120, 200, 240, 251]
    assert {"return", "loss", "epsilon", "q_max", "q_min", "grad_norm", "steps_per_second"} <= run.metrics[0].keys()
    scores = {row["step"]: row["eval_mean_return"] for row in run.metrics if "eval_mean_return" in row}
    assert list(scores) == [120, 240, 251]
    assert (summary["eval_mean_return"], summary["best_mean_return"]) == (scores[251], scores[summary["best_step"]])
    assert argmax.load("run").config == run.agent.config
    assert sorted(path.name for path in Path("run/policies").iterdir()) == ["100.npz", "200.npz", "251.npz"]
    best = toys.train("best", steps=summary["best_step"])
    assert_same(weights_of(Path("run/best.npz")), weights_of(best.path / "last.npz"))


def test_tensorboard_has_the_same_scalars_once_each_after_a_resume():
    toys.train(steps=150)
    run = toys.train(steps=300)
    events = EventAccumulator("run/tensorboard").Reload()
    assert set(events.Tags()["scalars"]) == {key for row in run.metrics for key in row} - {"step"}
    assert [event.step for event in events.Scalars("loss")] == [100, 150, 200, 300]
    assert [event.value for event in events.Scalars("loss")] == pytest.approx([row["loss"] for row in run.metrics])
    assert b"batch_size: 8" in events.Tensors("config/text_summary")[0].tensor_proto.string_val[0]


def test_the_resolved_config_reruns_the_experiment():
    first = toys.train(network__torso="tests.toys:Mlp", network__kwargs={"outputs": 5}, seed=3)
    assert_same(weights_of(argmax.train("run/config.yaml", progress=False).agent), weights_of(first.agent))


def test_evaluating_logging_and_saving_do_not_change_what_is_learned():
    rainbow = {"agent.name": "rainbow", "network.atoms": 5, "env.num_envs": 3}
    quiet = toys.train("quiet", **rainbow, eval__episodes=0)
    busy = toys.train("busy", **rainbow, eval={"every": 31, "epsilon": 0.5}, checkpoint__every=17, log__every=7)
    assert_same(weights_of(quiet.agent), weights_of(busy.agent))
    assert_same(weights_of(Path("quiet/best.npz")), weights_of(Path("quiet/last.npz")))


def test_each_episode_is_the_same_however_many_play_at_once():
    agent = toys.train().agent

    def returns(count, seed=0):
        return argmax.evaluate(
            agent, 11, seed, epsilon=0.8, env=[gymnasium.make("CartPole-v1") for _ in range(count)]
        ).returns

    assert returns(1) == returns(4) == returns(16) != returns(1, seed=1)
    assert len(set(returns(1))) > 3


def test_an_environment_with_no_time_limit_cannot_hang_an_evaluation(caplog):
    result = argmax.evaluate(small_agent(toys.Counter.observation_space), 1, env=toys.Counter(length=-1))
    assert (result.lengths, result.truncated) == ([27_000], [True])
    assert "cut off" in caplog.text


def test_an_agent_remembers_a_registered_environment():
    agent = small_agent()
    argmax.Trainer(agent, gymnasium.make("CartPole-v1", max_episode_steps=3), progress=False).run(10)
    agent.save("policy.npz")
    assert argmax.evaluate("policy.npz", 2).lengths == [3, 3]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise", r"environment failed at step 240: RuntimeError: the simulator broke \(.*toys.py"),
        ("observation", "an observation is nan, at step 240"),
        ("reward", "a reward is nan, at step 240"),
        ("die", "at step 240.*worker process died.*7"),
    ],
)
def test_a_fault_stops_the_run_with_its_step_and_keeps_the_checkpoint(fault, cause):
    env = {"id": "tests.toys:Faulty", "kwargs": {"fault": fault}, "subprocess": fault == "die"}
    with pytest.raises(TrainingError, match=f"(?s){cause}.*checkpoint of step 200 is whole"):
        toys.train(env=env, checkpoint__every=100)
    assert_same(weights_of(Path("run/last.npz")), weights_of(toys.train("sound", steps=200).path / "last.npz"))


def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(TrainingError, match=r"no longer a finite number, by step \d+"), np.errstate(all="ignore"):
        toys.train(
            optimizer={"name": "sgd", "lr": 1e12, "max_grad_norm": None}, agent__loss="mse", checkpoint__every=30
        )
    assert all(np.isfinite(values).all() for values in weights_of(Path("run/last.npz")).values())


def test_a_folder_with_other_results_is_left_alone():
    Path("run").mkdir()
    Path("run/best.npz").write_text("mine")
    with pytest.raises(ArgmaxError, match=r"already has best\.npz"):
        toys.train()
    assert [path.read_text() for path in Path("run").iterdir()] == ["mine"]


def test_a_callback_sees_each_line_and_can_stop_the_run():
    seen = []
    run = argmax.train(
        toys.SMALL, callbacks=[lambda agent, row: seen.append((agent.steps, row["step"])) or len(seen) == 2]
    )
    assert seen == [(100, 100), (200, 200)]
    assert (run.summary["steps"], "eval_mean_return" in run.metrics[-1]) == (200, True)
    trainer = argmax.Trainer(
        small_agent(train_every=100), "CartPole-v1", callbacks=[lambda agent, row: row["step"] > 1500]
    )
    assert trainer.run(9000)["step"] == 2000


def test_stopping_at_a_target_return(caplog):
    assert [toys.train(eval={"every": 100, "stop_at": 5}).summary["steps"] for _ in range(2)] == [100, 100]
    assert "nothing to do" in caplog.text
    assert toys.train(eval={"every": 100, "stop_at": 501}).summary["steps"] == 300


def test_chosen_info_keys_are_logged(caplog):
    class Telling(toys.Counter):
        def step(self, action):
            return *super().step(action)[:4], {"time": self.state[1], "text": "no number"}

    row = toys.train(env__id=Telling, log={"info_keys": ["time", "text"], "every": 60}).metrics[0]
    assert (row["info/time"], row["final_info/time"]) == (2, 3)
    assert "under 'text'" in caplog.text


def test_an_interrupted_trainer_goes_on_as_if_it_had_not_been():
    class Interrupting(gymnasium.Wrapper):
        left = 77

        def step(self, action):
            self.left -= 1
            if not self.left:
                signal.raise_signal(signal.SIGINT)
            return super().step(action)

    trainer = argmax.Trainer(small_agent(), Interrupting(gymnasium.make("CartPole-v1")))
    plain = small_agent()
    with pytest.raises(KeyboardInterrupt):
        trainer.run(200)
    trainer.run(200 - 77)
    argmax.Trainer(plain, "CartPole-v1").run(200)
    assert_same(weights_of(trainer.agent), weights_of(plain))


def test_a_run_as_a_figure_a_dataframe_and_hyperparameters():
    run = toys.train(eval__every=150)
    training, evaluation = run.plot().axes[0].lines
    assert (list(evaluation.get_xdata()), training.get_xdata()[-1]) == ([150, 300], 300)
    assert run.dataframe().loc[100, "loss"] == run.metrics[0]["loss"]
    content = EventAccumulator("run/tensorboard").Reload().PluginTagToContent("hparams")["_hparams_/session_start_info"]
    values = HParamsPluginData.FromString(content).session_start_info.hparams
    assert (values["agent.batch_size"].number_value, values["env.id"].string_value) == (8, "CartPole-v1")
