"""Scores that were measured differently are not compared."""

import pytest

import argmax
from argmax.storage.policy_file import read_policy
from argmax.storage.run_folder import RunFolder
from tests import toys


@pytest.mark.parametrize(
    ("change", "is_chosen_anew"),
    [
        ({"eval.max_steps": 2}, True),
        ({"eval.epsilon": 1.0}, True),
        ({"eval.env.kwargs.max_episode_steps": 2}, True),
        ({"eval.episodes": 3}, False),
    ],
    ids=str,
)
def test_the_best_policy_is_chosen_anew_when_the_score_comes_to_mean_something_else(change, is_chosen_anew):
    run = toys.train()
    unbeatable = read_policy(run.path / "best.npz")
    unbeatable.notes["mean_return"] = 1e9
    RunFolder(run.path).write_policy(run.path / "best.npz", unbeatable)
    argmax.resume(run, {"steps": 320, **change}, progress=False)
    assert (read_policy(run.path / "best.npz").notes["mean_return"] < 1e9) == is_chosen_anew
