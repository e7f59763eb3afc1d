"""`argmax.testing.check` passes sound parts, and names the one that is not."""

import itertools

import numpy as np
import pytest

import argmax
from argmax import ArgmaxError, F, chainer
from tests import ideas, toys
from tests.plugs.test_plugs import EVERYTHING

CALLS = 0
COUNT = itertools.count()


def stopped_on_purpose(nets, batch):
    q = nets.online(batch.observations).q
    return F.sum(F.where(q.array == -999, q * 0, q) * q.array, axis=1)


@pytest.mark.parametrize(
    "overrides",
    [EVERYTHING, {"network.head": ideas.TwoEstimates, "agent.losses.a": stopped_on_purpose}, {"agent.name": "rainbow"}],
    ids=["every plug", "a head and a stopped gradient", "built in"],
)
def test_sound_parts_pass(overrides):
    assert argmax.testing.check(toys.SMALL, overrides) is None


def test_the_objects_are_left_as_they_were():
    loss, explorer = ideas.PredictReward(), ideas.Sticky()
    argmax.testing.check(toys.SMALL, {"agent.losses.reward": loss, "exploration": explorer})
    assert (loss.out.W.array, explorer.held) == (None, {})


class Cube(chainer.FunctionNode):
    def forward(self, inputs):
        self.retain_inputs((0,))
        return (inputs[0] ** 3,)

    def backward(self, indexes, gradients):
        return (gradients[0] * 2 * self.get_retained_inputs()[0] ** 2,)


def wrong_gradient(nets, batch):
    return Cube().apply((nets.online(batch.observations).q,))[0][:, 0]


def raw_target(nets, batch):
    return batch.rewards + np.median(nets.target(batch.next_observations).q.array, axis=1)


def rare_branch(nets, batch):
    return batch.rewards * (0 if (batch.rewards.array == -999).any() else 1)


class Jitter(chainer.FunctionNode):
    def forward(self, inputs):
        return (inputs[0] + np.float32(100 * next(COUNT)),)


def logs_a_jitter(nets, batch):
    nets.log("jitter", Jitter().apply((batch.rewards,))[0])
    return batch.rewards


def counting_hook(nets):
    global CALLS
    CALLS += 1
    nets.online.output.b.array += np.float32(CALLS / 100)


class Unseeded:
    def choose(self, q, masks, step, rng):
        return np.random.default_rng().integers(2, size=len(q))


class Scripted:
    def __init__(self):
        self.actions = (number % 3 % 2 for number in range(1000))

    def choose(self, q, masks, step, rng):
        return np.full(len(q), next(self.actions))


FAULTS = {
    "gradient": ({"agent.losses.cube": wrong_gradient}, r"^agent\.losses\.cube \(.*wrong_gradient\).*numerical.*Cube"),
    "raw arrays": ({"agent.target": raw_target}, r"^agent\.target \(.*raw_target\): it cannot be compiled.*line \d+"),
    "a rare branch": ({"agent.target": rare_branch}, r"rare_branch\): it cannot be compiled.*`if` at .*line \d+"),
    "a log": ({"agent.target": logs_a_jitter}, r"logs_a_jitter\): it cannot be compiled.*other results"),
    "explorer's state": ({"exploration": Scripted}, r"^exploration \(.*Scripted\).*get_state"),
    "hook's state": ({"agent.hooks.count": counting_hook}, r"^agent\.hooks\.count \(.*counting_hook\).*get_state"),
    "randomness": ({"exploration": Unseeded}, r"exploration \(.*Unseeded\).*seed does not fix"),
}


@pytest.mark.parametrize(("overrides", "message"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_part_is_named(overrides, message):
    with pytest.raises(ArgmaxError, match=message):
        argmax.testing.check(toys.SMALL, overrides)
