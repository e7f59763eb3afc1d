"""A policy of a release that saved no history of its action masks gets what its run folder shows."""

import dataclasses
import shutil

import numpy as np
import pytest
from gymnasium import spaces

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


class Table(toys.Sampled):
    """Its mask is a table that allows (0, 1) and (1, 0). As rows, it would allow only the second."""

    mask = np.array([[0, 1], [1, 0]], bool)

    def __init__(self):
        super().__init__(toys.VECTORS, spaces.MultiDiscrete([2, 2]))

    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": self.mask}

    def step(self, action):
        assert action.sum() == 1
        return *super().step(action)[:4], {"action_mask": self.mask}


def test_a_released_run_and_its_policy_go_on_reading_a_mask_as_a_table(monkeypatch):
    settings = {"env": f"{__name__}:Table", "engine": "eager", "eval.episodes": 1}
    get_state = AgentCore.get_state
    with monkeypatch.context() as patch:
        patch.setattr(Table, "mask", Table.mask.ravel())
        patch.setattr("argmax.storage.policy_file.VERSION", "0.2.0")
        patch.setattr(
            AgentCore, "get_state", lambda core: {k: v for k, v in get_state(core).items() if k != "prefers_tables"}
        )
        run = toys.train(steps=10, **settings)
    assert argmax.load(run.path).act(X[0], mask=Table.mask).sum() == 1
    for steps in (20, 30):
        toys.train(steps=steps, **settings)
    argmax.evaluate(argmax.load(run.path), 1, env=Table())
    with pytest.raises(argmax.ArgmaxError, match="or be a table"):
        toys.train("new", steps=10, **settings)
