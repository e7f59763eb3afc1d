import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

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
    assert (summary["eval_mean_return"], summary["best_mean_return"]) == (scores[251], max(scores.values()))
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
