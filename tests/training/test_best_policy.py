"""A run's best policy is chosen in episodes that both sides play, and scored in others."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax.reports.results import read_result
from argmax.storage.policy_file import read_policy
from tests.toys import assert_same, weights_of


class Lottery(gymnasium.Env):
    """One step, which pays the action's number and a prize that the seed alone decides."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, prize=100.0, wage=1.0):
        self.prize = prize
        self.wage = wage

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.wage * action + self.prize * self.np_random.normal(), True, False, {}


class Gamble(Lottery):
    """Each action draws its own prize, so the same seeds cancel no luck."""

    def step(self, action):
        return np.zeros(1, np.float32), action + self.prize * self.np_random.normal(size=2)[action], True, False, {}


class Exam(Lottery):
    """It ignores its seed, and sets four questions in turn, of which the later ones pay more."""

    question = -1

    def reset(self, *, seed=None, options=None):
        self.question = (self.question + 1) % 4
        return np.float32([self.question / 4]), {}

    def step(self, action):
        return np.zeros(1, np.float32), 10.0 * self.question + action, True, False, {}


def scripted(actions, stop=None):
    """A callback that gives the policy its action for the evaluation at each step: 10, 20 and so on."""

    def set_action(agent, line):
        if line["step"] == stop:
            raise RuntimeError("power cut")
        if line["step"] // 10 < len(actions):
            agent.network.output.b.array[...] = 1e3 * np.eye(2)[actions[line["step"] // 10]]

    return set_action


def train(actions, out="run", stop=None, **overrides):
    config = {"env": {"id": Lottery}, "steps": 10 * len(actions), "network": {"hidden": []}, "log": {"every": 5}}
    config |= {"agent": {"learning_starts": 1000}, "eval": {"every": 10, "episodes": 8}, "threads": 1}
    return argmax.train(config, overrides, out, callbacks=scripted(actions, stop), progress=False)


def test_the_better_policy_wins_though_the_noise_is_a_hundred_times_its_lead():
    run = train([0, 0, 1, 0, 0, 0, 0, 0])
    luckiest = max((line for line in run.metrics if "eval_mean_return" in line), key=lambda x: x["eval_mean_return"])
    assert luckiest["step"] != 30
    assert run.summary["best_step"] == 30
    assert argmax.load(run.path / "best.npz").act([0]) == 1
    # Its score is from the last evaluation's episodes, in which it earns exactly 1 more than the last policy.
    assert run.summary["best_mean_return"] == pytest.approx(run.summary["eval_mean_return"] + 1)


def test_a_run_that_has_collapsed_does_not_oust_the_best_policy_by_luck():
    actions = [1, *[0] * 30]
    run = train(actions, **{"env.id": Gamble, "env.kwargs.prize": 1.5})
    assert run.summary["best_step"] == 10


def test_of_equal_policies_the_last_wins():
    summary = train([1] * 6).summary
    assert (summary["best_step"], summary["best_mean_return"]) == (60, summary["eval_mean_return"])


def test_the_score_that_ended_a_run_is_not_the_one_reported():
    summary = train([1] * 30, **{"eval.stop_at": 40}).summary
    assert summary["best_mean_return"] < 40 <= summary["eval_mean_return"]


def test_both_sides_get_the_same_cases_of_an_environment_that_ignores_seeds():
    assert train([0, 1, 0, 0, 0], **{"env.id": Exam, "eval.episodes": 2}).summary["best_step"] == 20


def test_a_run_that_dies_after_its_checkpoint_ends_with_the_same_best_policy():
    actions = [0, 1, 0, 1, 0, 0, 0]
    whole = train(actions, "whole", **{"checkpoint.every": 15})
    with pytest.raises(Exception, match="power cut"):
        train(actions, stop=45, **{"checkpoint.every": 25})
    before = read_policy(whole.path.with_name("run") / "best.npz").notes
    assert (before["steps"], before["mean_return"]) == (40, None)
    pieces = train(actions, **{"checkpoint.every": 25})
    assert read_policy(pieces.path / "best.npz").notes == read_policy(whole.path / "best.npz").notes
    assert_same(weights_of(pieces.path / "best.npz"), weights_of(whole.path / "best.npz"))


@pytest.mark.parametrize(("wage", "step", "score"), [(0.5, 20, 0.5), (-1, 50, 0)])
def test_the_best_policy_is_measured_again_when_the_score_comes_to_mean_something_else(wage, step, score):
    calm = {"env.kwargs.prize": 0}
    with pytest.raises(Exception, match="power cut"):
        train([0, 1, 0, 0, 0], stop=35, **calm, **{"checkpoint.every": 10})
    summary = train([0, 1, 0, 0, 0], **calm, **{"eval.env.kwargs.wage": wage}).summary
    assert (summary["best_step"], summary["best_mean_return"]) == (step, score)
    assert read_result(Path("run")).evaluations[:, 0].tolist() == [40, 50]
