"""`agent.loss` is called once for each update, with raw arrays, unless it could not tell that it is compiled."""

import collections
import itertools

import numpy as np
import pytest

from argmax import ArgmaxError, F
from argmax.agents.losses import large_margin_loss
from tests.toys import assert_same, fed, small_agent, weights_of

WEIGHT = 1.0
AGENT = None


def squared(q, actions, targets):
    return (F.select_item(q, actions) - targets) ** 2 * WEIGHT


def columns(q, actions, targets):
    return F.huber_loss(F.select_item(q, actions)[:, None], targets.reshape(-1, 1), delta=1.0)


def with_margin(q, actions, targets):
    return squared(q, actions, q.xp.asarray(targets) * (targets > 0)) + large_margin_loss(q, actions)


def by_the_agents_steps(q, actions, targets):
    return squared(q, actions, targets) * (3 if AGENT and AGENT.steps > 70 else 1)


def rare_branch(q, actions, targets):
    return squared(q, actions, targets) * (5 if 0.2 < abs(float(targets[0])) < 0.9 else 1)


def warming_up():
    calls = itertools.count()
    return lambda q, actions, targets: squared(q, actions, targets) * min(1, next(calls) / 10)


def own_noise():
    random = np.random.default_rng(0)
    return lambda q, actions, targets: squared(q, actions, targets) * random.uniform(0, 2)


@pytest.mark.parametrize(
    ("make", "is_compiled"),
    [
        (lambda: squared, True),
        (lambda: columns, True),
        (lambda: with_margin, True),
        (lambda: by_the_agents_steps, False),
        (lambda: rare_branch, False),
        (warming_up, False),
        (own_noise, False),
    ],
)
def test_both_engines_learn_the_same(make, is_compiled, device, monkeypatch, caplog):
    def trained(engine):
        monkeypatch.setitem(globals(), "AGENT", None)
        agent = small_agent(loss=make(), engine=engine, optimizer={"name": "sgd", "lr": 0.01}, device=device)
        monkeypatch.setitem(globals(), "AGENT", agent)
        return weights_of(fed(agent, 100))

    assert_same(trained("compiled"), trained("eager"), rtol=1e-4, atol=1e-6)
    assert ["agent.loss" in text for text in caplog.messages] == [True] * (not is_compiled)


def test_it_sees_each_update_once_and_nothing_else(device):
    seen = collections.deque()

    def loss(q, actions, targets):
        seen.append((agent.updates, type(targets).__name__))
        return squared(q, actions, targets)

    agent = small_agent(loss=loss, engine="compiled", device=device)
    fed(agent)
    assert list(seen) == [(update, "ndarray") for update in range(6)]


def test_a_global_that_changes_is_followed(monkeypatch):
    agent = fed(small_agent(loss=squared, engine="compiled"))
    assert agent.metrics()["loss"] > 0
    monkeypatch.setitem(globals(), "WEIGHT", 0.0)
    assert fed(agent).metrics()["loss"] == 0


def test_a_wrong_shape_is_refused_at_once():
    with pytest.raises(ArgmaxError, match=r"agent\.loss .* shape \(8,\)"):
        small_agent(loss=lambda q, actions, targets: F.mean(q))
