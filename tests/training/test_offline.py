"""Runs that learn from logged data alone."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax import ArgmaxError, Demonstrations
from argmax.agents import CQL
from argmax.cli import main
from argmax.datasets.atari_frames import preprocess_screens
from argmax.datasets.selections import Selection
from argmax.envs.atari.environments import AtariGame
from argmax.envs.settings import AtariSettings
from argmax.replay.storage.frames import HostFrames
from argmax.replay.storage.side_tables import SideTables
from argmax.replay.storage.storage import Storage, with_room_for
from argmax.storage.checkpoints import Checkpoints
from argmax.storage.run_folder import RunFolder
from argmax.training.evaluation import held_out
from argmax.training.evaluation.held_out import HeldOutScorer
from tests import toys
from tests.toys import assert_same, small_agent, warnings_in, weights_of

STATES = spaces.Box(0, 1, (2,))


def two_states(episodes=100, length=20, scale=1.0):
    """Logged episodes of random actions, where the action is the next state, and state 1 is rewarded."""
    actions = np.random.default_rng(0).integers(2, size=(episodes, length))
    states = np.column_stack([np.zeros(episodes, int), actions[:, :-1]]).ravel()
    return Demonstrations(
        np.eye(2, dtype=np.float32)[states],
        actions.ravel(),
        scale * states,
        np.zeros(len(states), bool),
        truncated=np.arange(len(states)) % length == length - 1,
    )


def train(out="run", updates=300, callbacks=(), **overrides):
    config = {"network": {"hidden": [16]}, "agent": {"name": "cql", "gamma": 0.9}, "optimizer": {"lr": 0.01}}
    config["demos"] = {"path": two_states(), "pretrain_updates": updates, "target_sync_updates": 10}
    config["eval"] = {"every_updates": 100, "fqe_updates": 200}
    return argmax.train(config, overrides, out, callbacks=callbacks, progress=False)


def test_a_run_has_a_curve_callbacks_and_checkpoints_along_its_updates(caplog):
    lines = []
    saving = {"checkpoint": {"every": 400, "keep_policies": True}}
    run = train(callbacks=[lambda agent, line: lines.append(line)], **saving)
    assert [(line["step"], line["updates"]) for line in run.metrics] == [(0, 100), (0, 200), (0, 300)]
    assert lines == run.metrics
    assert run.summary["holdout"].items() <= run.metrics[-1].items()
    values = [line["holdout/fqe_value"] for line in run.metrics]
    assert run.summary["best_fqe_value"] == max(values) > run.summary["holdout"]["holdout/logged_value"]
    assert [path.stem for path in RunFolder(run.path).policies()] == ["0-100", "0-200", "0", "best", "last"]
    assert [argmax.load(run).act(state) for state in np.eye(2)] == [1, 1]
    assert run.plot().axes[0].get_xlabel() == "updates"
    main(["report", "run", "--out", "report"])
    assert "fitted Q value by update,300" in Path("report/curves.csv").read_text()
    assert all("mean return" not in Path(f"report/{name}.csv").read_text() for name in ("table", "runs"))
    assert not warnings_in(caplog)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cql", "bcq", "bc"])
def test_a_run_that_is_stopped_or_made_longer_ends_bit_for_bit(name, device):
    settings = {"agent.name": name, "network.normalize": True, "agent.reward_scale": "auto", "device": device}
    if device == "gpu" or name != "cql":
        settings["eval.fqe_updates"] = 0
    unit = 100 if device == "cpu" else 4
    settings["eval.every_updates"] = unit
    whole = train("whole", 3 * unit, **settings)
    assert train("pieces", 2 * unit, [lambda agent, line: True], **settings).summary["updates"] == unit
    argmax.resume("pieces", progress=False)
    pieces = train("pieces", 3 * unit, **settings)
    assert_same(*(Checkpoints(run.path / "state").read_state()["agent"] for run in (whole, pieces)))
    # A line at which a piece ended also has the vital signs, as any run's last line does.
    *earlier, last = pieces.metrics
    without_signs = [{key: line[key] for key in line if not key.startswith("vitals/")} for line in earlier]
    assert whole.metrics == [*without_signs, last]


def test_measuring_changes_nothing_that_is_learned():
    assert_same(weights_of(train("often").agent), weights_of(train("once", **{"eval.every_updates": 0}).agent))


@pytest.mark.slow
def test_the_held_out_measures_against_the_true_values(device):
    """Always going to state 1 is worth γ / (1 - γ) rewards from state 0, and the logged coin half of that."""
    demos = {"path": two_states(300, scale=1000), "holdout": 0.5}
    agent = small_agent(STATES, network={"hidden": []}, gamma=0.9, reward_scale=0.001, demos=demos, device=device)
    output = agent.network.output
    output.W.array[...] = 0
    output.b.array[...] = output.xp.asarray([0.0, 2.0])  # so Q is 0 and 2,000 everywhere
    found = HeldOutScorer.of(agent, 2000 if device == "cpu" else 4).measure(lambda: False)
    held = agent.core.dataset.held_out().encoded(agent.core.policy.observations, agent.core.policy.actions, False)
    assert found["holdout/agreement"] == held.actions.mean()
    assert found["holdout/td_error"] == pytest.approx(abs(held.rewards + 1800 - 2000 * held.actions).mean(), rel=1e-5)
    if device == "cpu":
        assert found["holdout/fqe_value"] == pytest.approx(9000, rel=0.02)
        assert found["holdout/logged_value"] == pytest.approx(4500, rel=0.05)


@pytest.mark.parametrize("episodes", [1, 3, 50])
def test_held_out_steps_are_never_learned_from(episodes):
    logged = two_states(episodes, 100)
    logged.observations = np.arange(len(logged), dtype=np.float32)[:, None]
    agent = small_agent(spaces.Box(0, 1e4, (1,)), demos={"path": logged, "holdout": 0.1})
    kept = list(agent.core.dataset.training_episodes(masked=False))
    held = agent.core.dataset.held_out().encoded(agent.core.policy.observations, agent.core.policy.actions, False)
    rows = np.concatenate([part.observations[part.observation_indices, 0] for part in (*kept, held)])
    assert sorted(rows) == [row for row in range(len(logged)) if row % 100 != 99]
    assert 0.09 <= len(held) / len(rows) <= 0.1
    assert agent.core.builder.replay_spec().whole_layout.pinned_rows == sum(map(len, kept))


def test_filling_the_replay_at_once_equals_filling_it_step_by_step():
    agent = small_agent(toys.Masked().observation_space, spaces.Discrete(3))
    logged = toys.masked_demonstrations()
    logged.life_lost = np.arange(len(logged)) % 5 == 1
    pieces = [
        part.encoded(agent.core.policy.observations, agent.core.policy.actions, True)
        for part in Selection.of(logged).split(0.5)
    ]
    empty = agent.core.builder.plain_replay(masked=True).layout
    found = []
    for pinned in (pieces, [list(piece) for piece in pieces]):
        layout = with_room_for(empty, pinned)
        storage = Storage(layout, HostFrames(layout.frames, layout.frame_bytes), SideTables({}), pinned=pinned)
        found.append((layout, storage.table.tobytes(), storage.frames.read(0, layout.pinned_frames).tobytes()))
    assert found[0] == found[1]


def test_bcq_keeps_to_the_logged_actions_and_bc_ignores_the_rewards():
    """Action 0 is the usual one, 1 is better, and 2 is the best but rare."""
    actions = np.repeat([0, 1, 2], [60, 38, 2])
    logged = Demonstrations(np.ones((100, 2)), actions, actions * 1.0, np.ones(100, bool))
    chosen = {}
    for name in ("double_dqn", "bcq", "bc"):
        settings = {"name": name, "demos": {"path": logged, "pretrain_updates": 600}, "batch_size": 64}
        agent = small_agent(STATES, spaces.Discrete(3), optimizer={"lr": 0.003}, **settings)
        argmax.Trainer(agent, progress=False).run(0)
        chosen[name] = agent.act([1, 1])
    assert chosen == {"double_dqn": 2, "bcq": 1, "bc": 0}


def test_a_trainer_needs_no_environment():
    lines = []
    demos = {"path": two_states(), "pretrain_updates": 1500}
    trainer = argmax.Trainer(CQL(STATES, toys.TWO_ACTIONS, demos=demos), callbacks=lambda _, x: lines.append(x))
    assert trainer.run(0)["updates"] == 1500
    assert [line["updates"] for line in lines] == [1000, 1500]
    with pytest.raises(ArgmaxError, match="no environment"):
        trainer.run(1)


def test_with_an_environment_the_curve_is_of_its_returns(capsys):
    logged = argmax.record(lambda seen: int(seen[2] + seen[3] > 0), 2, env="CartPole-v1")
    overrides = {"demos.path": logged, "env": "CartPole-v1", "steps": 0, "eval.episodes": 2, "eval.fqe_updates": 5000}
    run = train(**overrides, **{"eval.stop_at": 50}, updates=3000)
    assert run.summary["eval_mean_return"] == run.metrics[-1]["eval_mean_return"] >= 50
    assert run.summary["updates"] == run.summary["best_updates"] < 3000


def test_mistakes_and_idle_keys(caplog, capsys):
    with pytest.raises(ArgmaxError, match="no environment to take steps in"):
        train(steps=10)
    with pytest.raises(ArgmaxError, match=r"eval.env changes env"):
        train(**{"eval.env": "CartPole-v1"})
    train(updates=1, **{"exploration.end": 0.5, "eval.fqe_updates": 0})
    assert "exploration.end has no effect, because the run has no environment" in warnings_in(caplog)[0]
    with pytest.raises(ArgmaxError, match="names no environment"):
        argmax.evaluate("run")
    assert json.loads(Path("run/summary.json").read_text())["eval_mean_return"] is None
    argmax.testing.check({"demos": two_states(), "agent": "bcq"})


def test_raw_atari_screens_become_what_the_game_would_show():
    game = AtariGame("pong", 4, AtariSettings(no_op_starts=0), render_mode="rgb_array")
    game.reset(seed=0)
    seen, screens = zip(*((game.step(0)[0].copy(), game.render().copy()) for _ in range(8)), strict=True)
    ours = preprocess_screens(np.array(screens), 4)
    assert ours.shape == (8, 4, 84, 84)
    assert not ours[0, :3].any()
    assert abs(ours[-1].astype(int) - seen[-1]).max() <= 1  # nothing moves yet, so the emulator's maximum is the same


def test_a_minari_dataset_of_raw_atari_screens(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    import minari
    from minari.data_collector import EpisodeBuffer

    env = gymnasium.make("ale_py:ALE/Pong-v5")
    screens = np.array([env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(6))])
    steps = {"actions": [0] * 6, "rewards": [0.0] * 6, "terminations": [False] * 6, "truncations": [False] * 6}
    minari.create_dataset_from_buffers("rules/pong-v0", [EpisodeBuffer(observations=screens, infos={}, **steps)], env)
    demos = {"path": "minari:rules/pong-v0", "pretrain_updates": 1}
    config = {"env": "ALE/Pong-v5", "steps": 0, "demos": demos, "replay": {"capacity": 10}, "eval": {"episodes": 0}}
    run = argmax.train(config, {"engine": "eager"}, progress=False)
    assert run.agent.core.dataset.demonstrations.observations.shape == (6, 4, 84, 84)
    assert any("JPEG" in said for said in warnings_in(caplog))


def bandit_log(rewards, one_episode=False):
    """Steps that show their own reward. Each is an episode, or else all are one."""
    ends = np.arange(len(rewards)) == len(rewards) - 1 if one_episode else np.ones(len(rewards), bool)
    return Demonstrations(np.float32(rewards)[:, None], np.zeros(len(rewards), int), rewards, ends)


@pytest.mark.parametrize(
    ("rewards", "one_episode", "most"),
    [(np.linspace(0, 1, 8000), False, 10**5), (np.arange(8000) % 2.0, True, 10**5), (np.arange(8000) % 2.0, True, 500)],
    ids=["sorted", "no episodes", "sampled"],
)
def test_a_held_out_value_is_of_the_whole_log(rewards, one_episode, most, monkeypatch):
    monkeypatch.setattr(held_out, "MOST_STEPS", most)
    demos = {"path": bandit_log(rewards, one_episode), "holdout": 0.5}
    agent = small_agent(spaces.Box(0, 1, (1,)), gamma=0, demos=demos)
    assert HeldOutScorer.of(agent, 160).measure(lambda: False)["holdout/logged_value"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
def test_a_policy_that_goes_bad_loses_to_an_earlier_one_whose_value_is_then_reported():
    def spoil(agent, line):
        if line["updates"] == 100:
            agent.network.output.b.array[...] = [1e4, 0]  # always to the state with no reward

    summary = train(updates=200, callbacks=[spoil]).summary
    assert summary["best_updates"] == 100
    assert (
        summary["best_fqe_value"] > summary["holdout"]["holdout/logged_value"] > summary["holdout"]["holdout/fqe_value"]
    )
