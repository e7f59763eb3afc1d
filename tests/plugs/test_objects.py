"""Plugs that are passed as objects: how a run names them, and makes them again."""

import functools
from pathlib import Path

import numpy as np
import pytest
import yaml

import argmax
from argmax import ArgmaxError, L, chainer
from tests import ideas, toys
from tests.toys import X, assert_same, small_agent, weights_of


def test_objects_are_named_so_that_a_run_can_make_them_again():
    def objects():
        return {
            "agent.losses.reward": ideas.PredictReward(),
            "agent.hooks.shrink": {"name": functools.partial(ideas.shrink, factor=0.9), "every_updates": 5},
            "exploration": ideas.Sticky(repeats=5),
        }

    straight = toys.train("straight", **objects(), steps=160)
    toys.train("stopped", **objects(), steps=100)
    resumed = argmax.resume("stopped", {"steps": 160}, trust=True, progress=False)
    assert_same(weights_of(resumed.agent), weights_of(straight.agent))
    assert yaml.safe_load(Path("stopped/config.yaml").read_text())["exploration"]["kwargs"] == {"repeats": 5}


def test_an_object_that_its_name_does_not_describe_must_be_passed_again():
    toys.train(exploration=ideas.Sticky(repeats=np.int64(5)), steps=50)
    with pytest.raises(ArgmaxError, match=r"exploration.*Pass it again"):
        argmax.resume("run", {"steps": 60}, trust=True)
    again = argmax.resume("run", {"steps": 60, "exploration.name": ideas.Sticky(np.int64(5))}, progress=False)
    assert again.summary["steps"] == 60


class Scaled(chainer.Chain):
    """It does not keep its argument as it came."""

    def __init__(self, width=1.0, kept=1.0):
        super().__init__()
        self.width, self.kept = 1 / width, kept
        with self.init_scope():
            self.layer = L.Linear(None, 2)

    def forward(self, x):
        return self.layer(x * self.width * self.kept)


class ScaledHead(ideas.TwoEstimates):
    def __init__(self, scale=1.0):
        super().__init__()
        self.scale = 1 / scale

    def q(self, output):
        return super().q(output) * self.scale


@pytest.mark.parametrize(
    ("make", "can_be_made_again"),
    [
        (lambda: {"torso": Scaled()}, True),
        (lambda: {"torso": Scaled(kept=3.0)}, True),
        (lambda: {"torso": Scaled(width=4.0)}, False),
        (lambda: {"head": ScaledHead()}, True),
        (lambda: {"head": ScaledHead(4.0)}, False),
    ],
)
def test_a_policy_is_never_loaded_into_another_network_than_its_own(make, can_be_made_again):
    agent = small_agent(network=make())
    agent.save("policy.npz")
    if can_be_made_again:
        np.testing.assert_array_equal(argmax.load("policy.npz", trust=True).q_values(X), agent.q_values(X))
    else:
        with pytest.raises(ArgmaxError, match=r"Pass it again.*network="):
            argmax.load("policy.npz", trust=True)
    np.testing.assert_array_equal(argmax.load("policy.npz", network=make()).q_values(X), agent.q_values(X))


def test_the_same_objects_can_extend_their_run():
    objects = {"exploration": ideas.Sticky(), "network.torso": Scaled(width=4.0)}
    toys.train(**objects, steps=50)
    assert toys.train(**objects, steps=60).summary["steps"] == 60


def test_a_run_that_has_only_the_class_of_its_link_goes_on():
    toys.train(network__torso=Scaled(), steps=50)
    assert toys.train(network__torso=Scaled(kept=3.0), steps=60).summary["steps"] == 60
