"""An agent that is deep-copied or pickled."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest

import argmax
from argmax.agents import DoubleDQN
from tests import ideas, toys
from tests.plugs.test_plugs import EVERYTHING
from tests.toys import X, assert_same, fed, small_agent, weights_of

WAYS = {"deepcopy": copy.deepcopy, "pickle": lambda agent: pickle.loads(pickle.dumps(agent))}


class Counting(DoubleDQN):
    __slots__ = ("before",)

    def __init__(self):
        self.before = []
        super().__init__(toys.VECTORS, toys.TWO_ACTIONS, network=toys.Mlp(), learning_starts=8, device="cpu")
        self.after = [self]


def edited():
    agent = fed(Counting(), 20)
    agent.network.first.disable_update()
    agent.network.last = argmax.L.Linear(16, 2, nobias=True)
    return fed(agent, 20)


AGENTS = {
    "new": small_agent,
    "rainbow": lambda: fed(small_agent(name="rainbow", replay={"capacity": 50}), 90),
    "plugs": lambda: toys.train(**EVERYTHING, steps=70).agent,
    "objects": lambda: fed(small_agent(losses={"reward": ideas.PredictReward()}, exploration=ideas.Sticky())),
    "demonstrations": lambda: fed(
        small_agent(
            name="dqfd", demos={"path": argmax.record(small_agent(), 2, env="CartPole-v1"), "pretrain_updates": 3}
        )
    ),
    "edited": edited,
    "a lambda for its environment": lambda: toys.train(env__id=lambda: gymnasium.make("CartPole-v1"), steps=50).agent,
}


@pytest.mark.parametrize("make", AGENTS.values(), ids=AGENTS)
def test_a_copy_is_independent_and_goes_on_learning_the_same(make):
    agent = make()
    before, twins = weights_of(agent), [clone(agent) for clone in WAYS.values()]
    for twin in twins:
        assert type(twin) is type(agent)
        fed(twin)
    assert_same(weights_of(agent), before)
    fed(agent)
    explored = [agent.act(x, explore=True) for x in X[:9]]
    for twin in twins:
        assert_same(weights_of(twin), weights_of(agent))
        assert [twin.act(x, explore=True) for x in X[:9]] == explored
        assert (twin.steps, twin.updates) == (agent.steps, agent.updates)


@pytest.mark.parametrize("clone", WAYS.values(), ids=WAYS)
def test_a_subclass_keeps_its_attributes(clone):
    twin = clone(agent := Counting())
    assert twin.after[0] is twin
    assert twin.before == []
    assert twin.before is not agent.before


def test_a_loaded_policy_is_copied_without_its_plugs_being_imported(device):
    toys.train(**{key: EVERYTHING[key] for key in ("agent.target", "exploration")}, steps=0)
    agent = argmax.load("run", device)
    twin = WAYS["pickle"](agent)
    np.testing.assert_array_equal(twin.q_values(X), agent.q_values(X))
    with pytest.raises(argmax.ArgmaxError, match="--trust"):
        twin.act(X[0], explore=True)


def test_a_worker_can_give_back_its_run():
    run = toys.train(steps=50)
    assert_same(weights_of(WAYS["pickle"](run).agent), weights_of(run.agent))
