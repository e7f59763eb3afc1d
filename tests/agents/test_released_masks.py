"""A policy of a release that saved no history of its action masks gets what its run folder shows."""

import dataclasses
import shutil

import numpy as np
import pytest

import argmax
from argmax.agents.core import AgentCore
from argmax.storage.policy_file import read_policy, write_policy
from tests import toys
from tests.toys import X, warnings_in


class LastIsNeverLegal(toys.Masked):
    def _new_mask(self):
        self.mask = np.array([1, 1, 0], np.int8)
        return {"action_mask": self.mask}


@pytest.mark.parametrize(
    ("env", "warns"),
    [(f"{__name__}:LastIsNeverLegal", False), (toys.MASKED, True)],
)
def test_the_replay_shows_the_masks_when_loading_and_when_resuming(env, warns, monkeypatch, caplog):
    settings = {"env": env, "engine": "eager", "eval.episodes": 0}
    get_state = AgentCore.get_state
    with monkeypatch.context() as patch:
        patch.setattr(
            AgentCore, "get_state", lambda core: {k: v for k, v in get_state(core).items() if k != "mask_history"}
        )
        run = toys.train(steps=30, **settings)
    history = run.agent.core.policy.mask_history.get_state()
    policy = read_policy(run.path / "last.npz")
    policy.weights["output/b"][2] = 1e6
    write_policy(run.path / "last.npz", dataclasses.replace(policy, mask_history=None))
    shutil.copy(run.path / "last.npz", "alone.npz")
    assert argmax.load("alone.npz").act(X[0]) == 2
    caplog.clear()
    assert (argmax.load(run.path).act(X[0]) == 2) == warns
    assert bool(warnings_in(caplog)) == warns
    assert toys.train(steps=30, **settings).agent.core.policy.mask_history.get_state() == history
