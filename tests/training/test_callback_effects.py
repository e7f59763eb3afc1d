"""A callback's state goes back to that callback alone, and the scores are of the policy that callbacks leave."""

import dataclasses

import gymnasium
import numpy as np
import pytest

import argmax
from argmax import L, chainer
from tests import toys

QUICK = {"steps": 20, "log.every": 10, "eval.episodes": 0, "engine": "eager", "agent.learning_starts": 1000}
TOTALS = {}


class Sum:
    def __init__(self, weight):
        self.weight = weight
        self.total = 0

    def __call__(self, agent, line):
        self.total += self.weight
        TOTALS[self.weight] = self.total


class SumUnderAnotherName(Sum):
    def __init__(self, factor):
        super().__init__(factor)


@dataclasses.dataclass
class SumWithFields(Sum):
    weight: int
    total: int = 0


@pytest.mark.parametrize("kind", ["config", Sum, SumUnderAnotherName, SumWithFields])
def test_state_follows_a_callback_that_moves_and_skips_one_with_other_arguments(kind, caplog):
    def train(steps, weights):
        named = [{"name": f"{__name__}:Sum", "kwargs": {"weight": weight}} for weight in weights if kind == "config"]
        objects = [] if named else [kind(weight) for weight in weights]
        overrides = QUICK | {"steps": steps, "callbacks": named}
        argmax.train(toys.SMALL, overrides, "run", callbacks=objects, progress=False)

    train(20, [1, 10, 100])
    TOTALS.clear()
    train(30, [100, 1000, 10])
    assert TOTALS == {100: 300, 1000: 1000, 10: 30}
    assert sum("#2 starts afresh" in message for message in caplog.messages) == 1


def test_an_object_that_is_passed_again_keeps_its_state_for_a_later_new_one():
    first = SumWithFields(1)
    last = SumWithFields(1)
    for steps, callback in ((20, first), (30, first), (40, last)):
        argmax.train(toys.SMALL, QUICK | {"steps": steps}, "run", callbacks=callback, progress=False)
    assert last.total == 4


class PaysTheAction(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), float(action), True, False, {}


class PrefersOne(chainer.Chain):
    def __init__(self):
        super().__init__()
        self.gain = 1.0
        with self.init_scope():
            self.layer = L.Linear(1, 2, initialW=0, initial_bias=np.array([0, 1], np.float32))

    def forward(self, x):
        return self.layer(x) * self.gain


@pytest.mark.parametrize(("at", "part", "stops"), [(30, "gain", False), (20, "bias", False), (20, "bias", True)])
def test_each_score_is_that_of_its_file_after_a_callback_spoils_the_policy(at, part, stops):
    def spoil(agent, line):
        if line["step"] == at and part == "gain":
            agent.network.gain = -1.0
        elif line["step"] == at:
            agent.network.layer.b.array[0] = 5
        return stops and line["step"] == at

    overrides = QUICK | {"steps": 30, "eval.every": at if stops else 10, "eval.episodes": 2, "eval.epsilon": 0}
    overrides |= {"network.torso": f"{__name__}:PrefersOne", "network.whole": True, "checkpoint.every": 10}
    overrides |= {"checkpoint.keep_policies": True, "replay.capacity": 2000}
    run = argmax.train({"env": f"{__name__}:PaysTheAction"}, overrides, "run", callbacks=spoil, progress=False)
    pay = {
        name: argmax.load(run.path / f"{name}.npz", trust=True).act([1]) for name in ("best", "last", f"policies/{at}")
    }
    assert run.summary["best_mean_return"] == pay["best"] == 1
    assert run.summary["eval_mean_return"] == pay["last"] == 0
    assert [line["eval_mean_return"] for line in run.metrics if line["step"] == at] == [pay[f"policies/{at}"]]
