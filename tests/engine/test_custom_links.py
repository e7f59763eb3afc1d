"""Links that the engine cannot, or must not, compile as they are."""

import re

import gymnasium
import numpy as np
import pytest

import argmax
from argmax import ArgmaxError, F, L, chainer
from argmax.engine.frontend.links import global_random
from tests.engine.zoo import Net
from tests.toys import Mlp, assert_same, small_agent, weights_of

X = np.random.default_rng(0).standard_normal((5, 4), np.float32)

UNCOMPILABLE = {
    "raw array code": lambda x, a: a(np.sort(x.array)),
    "a number from the input": lambda x, a: a(x) * float(x.array.max()),
    "a branch on the input": lambda x, a: a(x) if x.array.std() > 0.9 and x.array[0, 0] > 0 else F.tanh(a(x.array + 1)),
    "a detached weight": lambda x, a: a(x) + float(a.W.array.sum()),
}


@pytest.mark.parametrize("function", UNCOMPILABLE.values(), ids=UNCOMPILABLE)
def test_raw_array_code_is_never_frozen(function, caplog):
    link = Net(function, L.Linear(4, 2))
    agent = small_agent(network=link)
    np.testing.assert_allclose(agent.q_values(X[:4]), link(chainer.Variable(X[:4])).array, rtol=1e-5)
    assert agent.engine == "eager"
    assert caplog.text.count("runs in eager Chainer") == 1
    with pytest.raises(ArgmaxError, match="cannot be compiled"):
        small_agent(network=Net(function, L.Linear(4, 2)), engine="compiled").q_values(X)


def trained(build, **settings):
    with global_random(np.random.PCG64(0)):
        agent = small_agent(network=build(), optimizer={"name": "sgd", "lr": 0.05}, target_sync_every=30, **settings)
    argmax.Trainer(agent, gymnasium.make("CartPole-v1"), progress=False).run(90)
    return agent


def normalized():
    return Net(
        lambda x, a, norm, b: b(F.dropout(F.arctan(norm(a(x))), 0.3)),
        L.Linear(4, 8),
        L.BatchNormalization(8),
        L.Linear(8, 2),
    )


def test_unknown_functions_run_through_chainer_and_are_named_once(caplog):
    ours = trained(normalized)
    plain = trained(normalized, engine="eager")
    assert ours.engine == "compiled"
    assert caplog.text.count("No compiled kernel") == 1
    assert re.search(r"for Arctan: .* takes about [\d.]+ ms a call", caplog.text)
    assert_same(weights_of(ours), weights_of(plain), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_batch_statistics_move_only_in_the_trained_pass_and_are_synced_and_saved(engine):
    agent = trained(normalized, engine=engine)
    before = weights_of(agent)
    assert before["1/avg_mean"].any()
    np.testing.assert_array_equal(agent.q_values(X), agent.q_values(X))  # no dropout
    assert_same(weights_of(agent), before)
    np.testing.assert_array_equal(agent.core.networks.target[1].avg_mean, before["1/avg_mean"])
    agent.save("policy.npz")
    np.testing.assert_allclose(
        argmax.load("policy.npz", network=normalized()).q_values(X), agent.q_values(X), rtol=1e-5
    )


def test_a_passed_link_keeps_its_weights_and_writes_to_it_take_effect():
    link = Mlp()
    expected = link(X).array
    agent = small_agent(network=link)
    assert agent.network is link
    np.testing.assert_allclose(agent.q_values(X), expected, atol=1e-6)
    link.last.b.array += 1
    np.testing.assert_allclose(agent.q_values(X), expected + 1, atol=1e-6)
    link.last.W.array = np.zeros((2, 16), np.float32)
    np.testing.assert_array_equal(agent.q_values(X), np.ones((5, 2)))


def test_numpy_is_left_as_it_was():
    np.random.seed(3)  # noqa: NPY002
    expected = np.random.RandomState(3).rand(2)
    first = np.random.rand()  # noqa: NPY002
    small_agent().q_values(X)
    assert [first, np.random.rand()] == expected.tolist()  # noqa: NPY002
    assert not hasattr(np, "sctypes")
