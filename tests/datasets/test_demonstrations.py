import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import argmax
from argmax import ArgmaxError, Demonstrations
from argmax.cli import main
from argmax.storage.metrics_file import read_rows
from tests import toys
from tests.toys import Counter, small_agent


def balance(observation):
    return int(observation[2] + 0.5 * observation[3] > 0)


def steps_of(demonstrations, space=Counter.observation_space):
    dataset = small_agent(space, demos=demonstrations).core.dataset
    steps = [step for piece in dataset.training_episodes(masked=False) for step in piece]
    return [(*s.observation, s.reward, *s.next_observation, s.terminal, s.last) for s in steps]


def test_a_recording_keeps_every_step_and_each_last_observation():
    env = gymnasium.wrappers.TimeLimit(Counter(), 2)
    argmax.record(lambda observation: 1, 2, "demos.npz", env=env)
    loaded = Demonstrations.load("demos.npz")
    assert (loaded.actions.tolist(), loaded.returns.tolist(), loaded.meta["made_by"]) == ([1] * 4, [3, 3], "function")
    assert steps_of(loaded) == [(0, 0, 1, 0, 1, False, False), (0, 1, 2, 0, 2, False, True)] * 2


def test_a_file_from_ones_own_arrays():
    """With no final observations, the step at which an episode is cut short serves only as one."""
    observations = np.arange(10).reshape(5, 2)
    np.savez(
        "own.npz", observations=observations, actions=[0, 1, 0, 1, 0], rewards=range(5), terminated=[0, 1, 0, 0, 0]
    )
    expected = [(0, 1, 0, 2, 3, 0, 0), (2, 3, 1, 2, 3, 1, 1), (4, 5, 2, 6, 7, 0, 0), (6, 7, 3, 8, 9, 0, 1)]
    assert steps_of("own.npz") == expected


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rewards": [1]}, "'rewards' has 1 rows, for 2 actions"),
        ({"rewards": [1, np.nan]}, "finite"),
        ({"actions": [0, 2]}, "not all in the action space"),
        ({"observations": np.zeros((2, 3))}, r"shape \(2,\) each"),
        ({"dones": [0, 1]}, "no array 'dones'"),
        ({"final_observations": np.zeros((2, 2))}, "2 rows, for 1 episodes"),
    ],
)
def test_mistakes_in_ones_own_arrays(change, cause):
    arrays = {"observations": np.zeros((2, 2)), "actions": [0, 1], "rewards": [0, 1], "terminated": [0, 1]}
    np.savez("own.npz", **{**arrays, **change})
    with pytest.raises(ArgmaxError, match=cause):
        steps_of("own.npz")


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"history": 2}, "env.history = 1, but this run has 2"),
        ({"id": "Acrobot-v1"}, "observation space of the demonstrations"),
    ],
)
def test_demonstrations_from_elsewhere_are_refused(env, cause):
    with pytest.raises(ArgmaxError, match=cause):
        toys.train(env=env, demos=argmax.record(balance, 1, env="CartPole-v1"))


def test_offline_training_imitates_and_logs_each_term():
    demos = {"path": argmax.record(balance, 3, env="CartPole-v1"), "pretrain_updates": 1000, "target_sync_updates": 300}
    run = toys.train(
        steps=0, agent={"name": "dqfd", "batch_size": 32}, demos=demos, optimizer__lr=0.01, eval__episodes=3
    )
    assert (run.summary["steps"], run.summary["updates"], run.summary["target_syncs"]) == (0, 1000, 3)
    assert run.summary["eval_mean_return"] > 100
    rows = read_rows(Path("run/pretraining.jsonl"))
    terms = [rows[-1][f"loss/{term}"] for term in ("td", "td_one_step", "margin", "l2")]
    assert min(terms) > 0
    assert rows[-1]["loss"] == pytest.approx(sum(terms))
    assert rows[-1]["demo_share"] == 1
    assert rows[0]["expert_agreement"] < rows[-1]["expert_agreement"] <= 1


def test_a_fixed_share_and_a_decaying_margin():
    demos = {"path": argmax.record(balance, 1, env="CartPole-v1"), "pretrain_updates": 0, "share": 0.25}
    rows = toys.train(demos=demos, agent__margin={"weight_end": 0, "decay_steps": 200}).metrics
    assert [row["demo_share"] for row in rows] == [0.25] * 3
    assert [row["loss/margin"] > 0 for row in rows] == [True, True, False]


def test_recording_a_policy_plays_the_episodes_that_evaluation_does(capsys):
    toys.train()
    main(["record", "run", "--episodes", "3", "--seed", "4", "--out", "demos.npz"])
    assert "3 episodes" in capsys.readouterr().out
    assert Demonstrations.load("demos.npz").returns.tolist() == argmax.evaluate("run", 3, seed=4).returns
    with pytest.raises(SystemExit, match="2"):
        main(["record", "run", "--out", "demos.npz"])


def test_the_keyboard_needs_a_display(no_display):
    command = [
        sys.executable,
        "-m",
        "argmax",
        "record",
        "MountainCar-v0",
        "--human",
        "--episodes",
        "1",
        "--out",
        "d.npz",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert "needs a display" in result.stderr
    assert not Path("d.npz").exists()


def test_the_keyboard(monkeypatch):
    """Scripted key events stand in for a player."""
    import pygame

    def down(key):
        return pygame.event.Event(pygame.KEYDOWN, key=key)

    left_up = pygame.event.Event(pygame.KEYUP, key=pygame.K_LEFT)
    script = iter([[], [down(pygame.K_LEFT)], [], [left_up], [down(pygame.K_RIGHT)], [down(pygame.K_ESCAPE)]])
    monkeypatch.setattr(pygame.event, "get", lambda: next(script))
    main(["record", "MountainCar-v0", "--human", "--fps", "1000", "--out", "demos.npz"])
    saved = Demonstrations.load("demos.npz")
    assert (saved.actions.tolist(), saved.truncated.tolist()[-1], saved.meta["made_by"]) == (
        [1, 0, 0, 1, 2],
        True,
        "keyboard",
    )


@pytest.mark.filterwarnings("ignore")
def test_a_local_minari_dataset(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    import minari
    from minari.data_collector import EpisodeBuffer

    env = gymnasium.make("CartPole-v1", max_episode_steps=12)
    episodes = []
    played = [argmax.record(rule, 1, env=env) for rule in (lambda observation: 0, balance)]
    for one in played:
        arrays = {
            "actions": one.actions,
            "rewards": one.rewards,
            "terminations": one.terminated,
            "truncations": one.truncated,
        }
        episodes.append(
            EpisodeBuffer(observations=np.concatenate([one.observations, one.final_observations]), infos={}, **arrays)
        )
    minari.create_dataset_from_buffers("rules/cartpole-v0", episodes, env)
    seen = [step for one in played for step in steps_of(one, toys.VECTORS)]
    assert [step[-2:] for step in seen if step[-1]] == [(True, True), (False, True)]
    assert steps_of("minari:rules/cartpole-v0", toys.VECTORS) == seen
    with pytest.raises(ArgmaxError, match="cannot load the Minari dataset"):
        steps_of("minari:rules/absent-v0")
