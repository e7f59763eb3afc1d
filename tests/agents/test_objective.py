"""Targets and losses, worked by hand, with decoys wherever a wrong argmax could pass."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from argmax import F, chainer
from argmax.agents.heads import HEADS
from argmax.agents.objective import Objective, Outputs
from argmax.agents.settings import AgentConfig
from argmax.agents.targets import categorical_projection
from argmax.engine.devices import Cpu
from argmax.validation import validate
from tests.toys import own_loss

NO_MASKS = np.zeros((1, 0), bool)


def objective(network=None, own=None, **agent):
    config = validate(AgentConfig, {"agent": agent, "network": network})
    return Objective(config.agent, HEADS[config.network.head](config, Cpu()), np, True, True, own)


def batch(**given):
    plain = {"actions": [0], "rewards": [1.0], "discounts": [0.5], "weights": [1.0], "is_demo": [1.0]}
    return SimpleNamespace(
        **{k: np.array(v) for k, v in {**plain, "masks": NO_MASKS, "next_masks": NO_MASKS, **given}.items()}
    )


def outputs(online, next_target=None, **more):
    given = {"online": online, "next_target": np.zeros_like(online) if next_target is None else next_target, **more}
    return Outputs(**{name: np.array(value, float) for name, value in given.items()})


NEXT = {"online": [[0, 0, 0]], "next_target": [[2, 8, 4]]}


@pytest.mark.parametrize(
    ("more", "given", "expected"),
    [
        ({}, {}, 1 + 0.5 * 8),
        ({"next_online": [[20, 10, 30]]}, {}, 1 + 0.5 * 4),
        ({}, {"discounts": [0.0]}, 1),
        ({}, {"next_masks": [[True, False, True]]}, 1 + 0.5 * 4),
        ({"next_online": [[20, 10, 30]]}, {"next_masks": [[True, True, False]]}, 1 + 0.5 * 2),
    ],
    ids=["dqn", "double", "terminal", "masked", "masked double"],
)
def test_scalar_targets(more, given, expected):
    assert objective().targets(outputs(**NEXT, **more), batch(**given)).tolist() == [expected]


@pytest.mark.parametrize(
    ("settings", "q", "loss", "gradient"),
    [({}, 1.5, 0.125, 0.5), ({}, -2, 2.5, -1), ({"error_clip": 2}, -2, 4, -2), ({"loss": "mse"}, -2, 9, -6)],
)
def test_td_losses(settings, q, loss, gradient):
    result = objective(**settings)(outputs([[9, q]]), batch(actions=[1]))
    assert (result.measures["loss/td"].item(), result.errors.item()) == (loss, q - 1)
    assert result.gradient.tolist() == [[0, gradient]]


def test_the_older_clipped_error_has_the_huber_gradient_times_two_over_actions():
    q, actions = chainer.Variable(np.array([[0.5, 7, 7], [7, 4, 7]])), np.array([0, 1])
    target = q.array.copy()
    target[[0, 1], actions] += np.clip(1 - q.array[[0, 1], actions], -1, 1)
    F.mean_squared_error(q, target).backward()
    ours = objective()(outputs(q.array), batch(actions=actions, rewards=[1, 1], discounts=[0, 0], weights=[1, 1]))
    np.testing.assert_allclose(q.grad, ours.gradient * 2 / 3)


def test_a_row_of_weight_zero_gives_no_gradient():
    two = batch(actions=[0, 0], rewards=[1, 1], discounts=[0, 0], weights=[0, 0.5], is_demo=[1, 0])
    result = objective(margin={})(outputs([[0, 5], [0, 5]]), two, margin_weight=1.0)
    assert result.gradient.tolist() == [[0, 0], [-0.25, 0]]


def test_one_step_term_beside_the_n_step_one():
    result = objective(n_step=3, one_step_weight=0.5, loss="mse")(
        outputs([[1, 0]], [[4, 0], [2, 0]]), batch(rewards=[3, 1], discounts=[0.25, 0.5])
    )
    assert (result.measures["loss/td"].item(), result.measures["loss/td_one_step"].item()) == (9, 0.5)
    assert result.gradient.tolist() == [[-6 - 1, 0]]


def test_munchausen_target():
    """At temperature 1, the policy is (1/4, 3/4) now and next, where the soft value is logsumexp = ln 4."""
    q = [[0, np.log(3)]]
    for floor, log_policy in ((-10, np.log(1 / 4)), (-1, -1)):
        soft = objective(munchausen={"alpha": 0.9, "temperature": 1, "floor": floor})
        assert soft.targets(outputs(q, q, target=q), batch()) == pytest.approx([1 + 0.9 * log_policy + 0.5 * np.log(4)])


def test_conservative_penalty():
    result = objective(cql_weight=2)(outputs([[0, np.log(3)]]), batch(rewards=[0], discounts=[0]))
    assert result.measures["loss/cql"] == pytest.approx([2 * np.log(4)])
    np.testing.assert_allclose(result.gradient, [[2 * (1 / 4 - 1), 2 * 3 / 4]])


@pytest.mark.parametrize(
    ("margin", "given", "expected"),
    [
        ({}, {}, 0.5),
        ({"kind": "squared"}, {}, 0.25),
        ({"kind": "sum"}, {}, 0.3 + 0.5),
        ({"kind": "soft", "temperature": 0.5}, {}, 0.5 * np.log(1 + np.exp(0.6) + np.exp(1) + np.exp(-2.4))),
        ({"size": [[9, 2, 0, 0], *[[5] * 4] * 3]}, {}, 1.5),
        ({}, {"masks": [[True, True, False, True]]}, 0.3),
        ({}, {"is_demo": [0.0]}, 0),
    ],
)
def test_margins(margin, given, expected):
    result = objective(margin=margin)(outputs([[1, 0.5, 0.7, -1]]), batch(**given), margin_weight=2.0)
    assert result.measures["loss/margin"] == pytest.approx([2 * expected])
    assert np.isfinite(result.gradient).all()
    assert result.measures["expert_agreement"].tolist() == given.get("is_demo", [1])


@pytest.mark.parametrize(
    ("support", "returns", "expected"),
    [
        ([-1, 0, 1], [-1, 0, 1], [0.2, 0.3, 0.5]),
        ([-1, 0, 1], [0.25] * 3, [0, 0.75, 0.25]),
        ([-1, 0, 1], [-7, 5, 9], [0.2, 0, 0.8]),
        ([10, 15, 20], [0, 12.5, 20], [0.35, 0.15, 0.5]),
    ],
    ids=["exact atoms", "terminal", "past the support", "support from 10 to 20"],
)
def test_categorical_projection(support, returns, expected):
    found = categorical_projection(
        np.array([returns], float), np.array([[0.2, 0.3, 0.5]]), np.array(support), support[1] - support[0]
    )
    assert found[0] == pytest.approx(expected)


def test_categorical_loss():
    """The second action has the higher mean. Its returns 0, 1, 2 become 1, 1.5, 2."""
    next_target = np.log([[[0.5, 0.4, 0.1], [0.2, 0.4, 0.4]]])
    result = objective({"head": "categorical", "atoms": 3, "v_min": 0, "v_max": 2})(
        outputs(np.log([[[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]]]), next_target), batch()
    )
    assert result.measures["loss/td"] == pytest.approx([np.log(4)])
    np.testing.assert_allclose(result.gradient, [[[0.5, 0.25 - 0.4, 0.25 - 0.6], [0, 0, 0]]], atol=1e-12)
    assert result.errors == pytest.approx([0.4 * np.log(0.4 / 0.25) + 0.6 * np.log(0.6 / 0.25)])


@pytest.mark.parametrize(("head", "fractions"), [("quantile", (0.25, 0.75)), ("implicit", (0.1, 0.6))])
def test_quantile_loss(head, fractions):
    """The targets are 1 and 4. The first quantile, 0.5, is below both; the second, 2, is between them."""
    more = {"fractions": [fractions]} if head == "implicit" else {}
    result = objective({"head": head, "atoms": 2})(outputs([[[0.5, 2], [9, 9]]], [[[-9, 7], [0, 6]]], **more), batch())
    low, high = fractions
    assert result.measures["loss/td"] == pytest.approx([(low * (0.125 + 3) + (1 - high) * 0.5 + high * 1.5) / 2])


TERMS = {
    "huber": {},
    "one step": {"one_step_weight": 0.5},
    "cql": {"cql_weight": 0.7},
    "munchausen": {"munchausen": {"temperature": 0.5}},
    **{kind: {"margin": {"kind": kind}} for kind in ("hard", "soft", "squared", "sum")},
}


@pytest.mark.parametrize(("head", "term"), [*itertools.product(HEADS, TERMS), ("scalar", "mse"), ("scalar", "own")])
def test_gradients_numerically(head, term):
    random, settings = np.random.default_rng(0), {**TERMS, "mse": {"loss": "mse"}, "own": {"own": own_loss}}[term]
    shape, blocks = (3,) if head == "scalar" else (3, 4), 2 if term == "one step" else 1
    assess = objective({"head": head, "atoms": 4}, **settings)
    given = outputs(
        *(random.normal(0, 2, (size, *shape)) for size in (5, 5 * blocks)), target=random.normal(size=(5, *shape))
    )
    given.fractions = random.random((5, 4)) if head == "implicit" else None
    actions, masks = np.array([0, 1, 2, 1, 0]), np.ones((5, 3), bool)
    masks[0, 1] = False
    steps = batch(
        **{"actions": actions, "masks": masks, "weights": random.random(5), "is_demo": [1, 1, 0, 1, 1]},
        **{"rewards": random.normal(size=5 * blocks), "discounts": random.random(5 * blocks)},
    )

    def total():
        measures = assess(given, steps, margin_weight=0.6).measures
        return np.mean(steps.weights * sum(values for name, values in measures.items() if name.startswith("loss")))

    numerical = np.zeros_like(given.online)
    for index in np.ndindex(numerical.shape):
        for sign in (1, -1):
            given.online[index] += sign * 1e-6
            numerical[index] += sign * total() / 2e-6
            given.online[index] -= sign * 1e-6
    np.testing.assert_allclose(assess(given, steps, margin_weight=0.6).gradient, numerical, atol=1e-6)
