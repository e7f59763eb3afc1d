"""Random network distillation, against its formula and against what public versions have got wrong."""

import importlib
import inspect
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

from argmax import chainer
from argmax.agents.algorithms.bonuses import rnd
from argmax.engine.frontend.links import get_weights
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.parts import parts_of
from tests.toys import VECTORS, X, assert_same, fed, small_agent, weights_of


def bonus_of(agent):
    return agent.core.networks.loss_links["bonus"]


def results(bonus, observations, weights=None):
    """The bonuses and the losses of steps that led to these observations."""
    x = chainer.Variable(np.asarray(observations, np.float32))
    batch = SimpleNamespace(next_observations=x, weights=np.ones(len(x), np.float32) if weights is None else weights)
    return [result.array for result in bonus(SimpleNamespace(log=lambda name, values: None), batch)]


def test_the_bonus_is_the_standardized_squared_error_on_standardized_inputs():
    bonus = bonus_of(small_agent(bonus="rnd"))
    x = X * [1, 1e4, 1e-3, 0] + [0, 7e4, 0, 0]
    x[0, 0] = 99  # beyond the clip
    x[-1] = 1e6  # padding, which no statistic counts
    bonuses, losses = results(bonus, x, np.float32([1] * 63 + [0]))

    def embedding(network, h):
        *hidden, last = list(network.layers)[::2]
        for layer in hidden:
            h = np.maximum(h @ layer.W.array.T + layer.b.array, 0)
        return h @ last.W.array.T + last.b.array

    real = x[:-1]
    inputs = np.clip((real - real.mean(axis=0)) / np.maximum(real.std(axis=0), 1e-9), -5, 5)
    errors = np.mean((embedding(bonus.predictor, inputs) - embedding(bonus.random, inputs)) ** 2, axis=1)
    np.testing.assert_allclose(losses[:-1], errors, rtol=1e-3)
    np.testing.assert_allclose(bonuses[:-1], 0.1 * np.clip((errors - errors.mean()) / errors.std(), -1, 1), atol=2e-3)


def test_familiar_observations_lose_their_bonus_and_the_random_network_never_moves():
    optimizer = {"name": "adamw", "lr": 1e-3, "weight_decay": 0.1, "l2": 1e-4}
    agent = small_agent(bonus="rnd", optimizer=optimizer, train_every=1, resets={"every_updates": 50})
    bonus = bonus_of(agent)
    before = get_weights(bonus.random)
    for at in range(300):
        agent.observe(X[8 + at % 8], 0, 0.0, X[at % 8], False, True)
    assert_same(get_weights(bonus.random), before)
    bonuses, errors = results(bonus, X[:16], np.zeros(16, np.float32))
    assert 10 * errors[:8].max() < errors[8:].min()  # only those that a step led to are learned
    assert bonuses[:8].max() < min(bonuses[8:].min(), 0.001)  # and staying among them does not pay


def test_only_the_newest_of_a_stack_of_large_frames_counts():
    encoding = ObservationEncoding(spaces.Box(0, 255, (2, 36, 36), np.uint8), history=2)
    bonus = rnd.RandomNetworkDistillation(parts_of(encoding), encoding.history)
    frames = np.random.default_rng(0).random((3, 36, 36))
    _, losses = results(bonus, frames[[[0, 1], [2, 1], [0, 2]]])
    assert abs(losses[0] - losses[1]) < 1e-5 < abs(losses[0] - losses[2])


@pytest.mark.slow
def test_large_images_among_other_parts_compile(device):
    space = spaces.Dict(image=spaces.Box(0, 255, (36, 36, 1), np.uint8), day=spaces.Discrete(3), at=VECTORS, seed=0)
    agent = small_agent(space, bonus="rnd", batch_size=2, learning_starts=4, engine="compiled", device=device)
    for _ in range(4):
        agent.observe(space.sample(), 0, 0.0, space.sample(), True)
    assert 0 < agent.metrics()["loss/bonus"] < 100


def test_a_users_copy_of_the_source_compiles_to_the_same_bits(monkeypatch):
    Path("my_rnd.py").write_text(inspect.getsource(rnd))
    monkeypatch.syspath_prepend(Path.cwd())
    parts = parts_of(ObservationEncoding(VECTORS))
    theirs = importlib.import_module("my_rnd").RandomNetworkDistillation
    agents = [small_agent(bonus=bonus, engine="compiled") for bonus in ("rnd", theirs(parts))]
    bonus_of(agents[1]).copyparams(bonus_of(agents[0]))
    assert_same(*(weights_of(fed(agent)) for agent in agents))
    del sys.modules["my_rnd"]
