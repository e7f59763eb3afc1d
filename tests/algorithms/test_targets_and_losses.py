"""Targets and losses, worked by hand, with decoys wherever a wrong argmax could pass."""

from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax import F, chainer
from argmax.agents.heads.action_values import ActionValues
from argmax.agents.heads.categorical import CategoricalHead
from argmax.agents.learning.batch import Batch
from tests.toys import VECTORS, Sampled, small_agent


def batch(observations="now", next_observations="next", one_step=None, **given):
    """A hand-made batch whose observations are names, by which `compute_loss` looks up the networks' outputs."""
    plain = {"actions": [0], "rewards": [1.0], "discounts": [0.5], "weights": [1.0], "is_demo": [1.0]}
    kinds = {"actions": np.int32, "masks": bool, "next_masks": bool}
    variables = {name: chainer.as_variable(np.array(v, kinds.get(name, float))) for name, v in (plain | given).items()}
    return Batch(
        observations=observations, next_observations=next_observations, one_step=one_step, rows=None, **variables
    )


def compute_loss(steps, online, next_target=None, network=None, fractions=None, **more):
    """Run an agent's objective on a batch, with stand-ins for its networks that give these outputs.

    `more` has further outputs, such as `next_online`, and the agent's settings.
    """
    outputs = {
        ("online", "now"): online,
        ("target", "next"): np.zeros_like(online) if next_target is None else next_target,
        ("online", "next"): more.pop("next_online", None),
        ("target", "now"): more.pop("target", None),
        ("target", "after one"): more.pop("one_step_target", None),
    }
    outputs = {key: chainer.Variable(np.array(value, float)) for key, value in outputs.items() if value is not None}
    actions = spaces.Discrete(np.shape(online)[1])
    demos = argmax.record(lambda observation: 0, 1, env=Sampled(VECTORS, actions))
    agent = small_agent(actions=actions, network=network, demos=demos, double=("online", "next") in outputs, **more)
    objective = agent.core.builder.objective
    head = agent.core.policy.head
    head = head if fractions is None else head.at_fractions(chainer.as_variable(np.array(fractions)))
    nets = SimpleNamespace(
        online=lambda x: ActionValues(head, outputs["online", x], None, None),
        target=lambda x: ActionValues(head, outputs["target", x], None, None),
        logs={},
    )
    result = objective.compute_loss(nets, steps)
    result.loss.backward()
    return SimpleNamespace(
        targets=objective.target(nets, steps).array,
        measures={name: variable.array for name, variable in result.logs.items()},
        errors=result.errors.array,
        gradient=outputs["online", "now"].grad,
    )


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
    assert compute_loss(batch(**given), **NEXT, **more).targets.tolist() == [expected]


@pytest.mark.parametrize(
    ("settings", "q", "loss", "gradient"),
    [({}, 1.5, 0.125, 0.5), ({}, -2, 2.5, -1), ({"error_clip": 2}, -2, 4, -2), ({"loss": "mse"}, -2, 9, -6)],
)
def test_td_losses(settings, q, loss, gradient):
    result = compute_loss(batch(actions=[1]), [[9, q]], **settings)
    assert (result.measures["loss/td"].item(), result.errors.item()) == (loss, q - 1)
    assert result.gradient.tolist() == [[0, gradient]]


def test_the_older_clipped_error_has_the_huber_gradient_times_two_over_actions():
    q = chainer.Variable(np.array([[0.5, 7, 7], [7, 4, 7]]))
    actions = np.array([0, 1])
    target = q.array.copy()
    target[[0, 1], actions] += np.clip(1 - q.array[[0, 1], actions], -1, 1)
    F.mean_squared_error(q, target).backward()
    ours = compute_loss(batch(actions=actions, rewards=[1, 1], discounts=[0, 0], weights=[1, 1]), q.array)
    np.testing.assert_allclose(q.grad, ours.gradient * 2 / 3)


def test_a_row_of_weight_zero_gives_no_gradient():
    two = batch(actions=[0, 0], rewards=[1, 1], discounts=[0, 0], weights=[0, 0.5], is_demo=[1, 0])
    result = compute_loss(two, [[0, 5], [0, 5]], margin={})
    assert result.gradient.tolist() == [[0, 0], [-0.25, 0]]


def test_one_step_term_beside_the_n_step_one():
    steps = batch(rewards=[3], discounts=[0.25], one_step=batch(next_observations="after one"))
    result = compute_loss(
        steps, [[1, 0]], [[4, 0]], one_step_target=[[2, 0]], n_step=3, one_step_weight=0.5, loss="mse"
    )
    assert (result.measures["loss/td"].item(), result.measures["loss/td_one_step"].item()) == (9, 0.5)
    assert result.gradient.tolist() == [[-6 - 1, 0]]


def test_munchausen_target():
    """At temperature 1, the policy is (1/4, 3/4) now and next, where the soft value is logsumexp = ln 4."""
    q = [[0, np.log(3)]]
    for floor, log_policy in ((-10, np.log(1 / 4)), (-1, -1)):
        soft = compute_loss(batch(), q, q, target=q, munchausen={"alpha": 0.9, "temperature": 1, "floor": floor})
        assert soft.targets == pytest.approx([1 + 0.9 * log_policy + 0.5 * np.log(4)])


@pytest.mark.parametrize(("online_bonus", "chance"), [(False, 1 / 4), (True, 4 / 5)])
def test_the_munchausen_bonus_may_be_the_online_networks(online_bonus, chance):
    """The action has a chance of 4/5 by the online network and 1/4 by the target, which still values the next step."""
    q = [[0, np.log(3)]]
    settings = {"alpha": 0.9, "temperature": 1, "floor": -10, "online_bonus": online_bonus}
    soft = compute_loss(batch(), [[np.log(4), 0]], q, target=q, munchausen=settings)
    target = 1 + 0.9 * np.log(chance) + 0.5 * np.log(4)
    assert soft.targets == pytest.approx([target])
    np.testing.assert_allclose(soft.gradient, [[np.log(4) - target, 0]])  # none flows through the bonus


@pytest.mark.parametrize(("cross_entropy", "entropy"), [(False, 0), (True, np.log(2))])
def test_a_categorical_priority_may_be_the_cross_entropy(cross_entropy, entropy):
    """The target is (1/2, 1/2) and the prediction (1/4, 3/4), so the KL divergence is ln(4/3) / 2."""
    network = {"head": "categorical", "atoms": 2, "v_min": 0, "v_max": 2}
    replay = {"prioritized": True, "cross_entropy": cross_entropy}
    result = compute_loss(batch(discounts=[0]), [[[0, np.log(3)], [9, 0]]], network=network, replay=replay)
    assert result.errors == pytest.approx([np.log(4 / 3) / 2 + entropy])


def test_conservative_penalty():
    result = compute_loss(batch(rewards=[0], discounts=[0]), [[0, np.log(3)]], cql_weight=2)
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
    result = compute_loss(batch(**given), [[1, 0.5, 0.7, -1]], margin={"weight": 2, **margin})
    assert result.measures["loss/margin"] == pytest.approx([2 * expected])
    assert np.isfinite(result.gradient).all()
    assert result.measures["expert_agreement"].tolist() == given.get("is_demo", [1])


@pytest.mark.parametrize(
    ("support", "reward", "discount", "expected"),
    [
        ((-1, 1), 0, 1, [0.2, 0.3, 0.5]),
        ((-1, 1), 0.25, 0, [0, 0.75, 0.25]),
        ((-1, 1), 2, 7, [0.2, 0, 0.8]),
        ((10, 20), -10, 1.5, [0.35, 0.15, 0.5]),
    ],
    ids=["exact atoms", "terminal", "past the support", "support from 10 to 20"],
)
def test_categorical_projection(support, reward, discount, expected):
    arguments = np.log([[0.2, 0.3, 0.5]]), np.array([reward], float), np.array([discount], float)
    assert CategoricalHead(3, *support).backup(*map(chainer.Variable, arguments)).array[0] == pytest.approx(expected)


def test_categorical_loss():
    """The second action has the higher mean. Its returns 0, 1, 2 become 1, 1.5, 2."""
    network = {"head": "categorical", "atoms": 3, "v_min": 0, "v_max": 2}
    next_target = np.log([[[0.5, 0.4, 0.1], [0.2, 0.4, 0.4]]])
    result = compute_loss(batch(), np.log([[[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]]]), next_target, network)
    assert result.measures["loss/td"] == pytest.approx([np.log(4)])
    np.testing.assert_allclose(result.gradient, [[[0.5, 0.25 - 0.4, 0.25 - 0.6], [0, 0, 0]]], atol=1e-12)
    assert result.errors == pytest.approx([0.4 * np.log(0.4 / 0.25) + 0.6 * np.log(0.6 / 0.25)])


@pytest.mark.parametrize(("head", "fractions"), [("quantile", (0.25, 0.75)), ("implicit", (0.1, 0.6))])
def test_quantile_loss(head, fractions):
    """The targets are 1 and 4. The first quantile, 0.5, is below both; the second, 2, is between them."""
    more = {"fractions": [fractions]} if head == "implicit" else {}
    result = compute_loss(batch(), [[[0.5, 2], [9, 9]]], [[[-9, 7], [0, 6]]], {"head": head, "atoms": 2}, **more)
    low, high = fractions
    assert result.measures["loss/td"] == pytest.approx([(low * (0.125 + 3) + (1 - high) * 0.5 + high * 1.5) / 2])
