"""Factored actions against naive versions that go through every combination of choices."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

from argmax import chainer
from argmax.agents.algorithms.cql import conservative_penalty
from argmax.agents.algorithms.dqfd import MarginLoss
from argmax.agents.algorithms.dqn import double_q_target, dqn_target
from argmax.agents.algorithms.imitation import imitation_loss
from argmax.agents.algorithms.munchausen import MunchausenTarget
from argmax.agents.heads.action_values import ActionValues
from argmax.agents.heads.categorical import CategoricalHead
from argmax.agents.heads.constrained import ConstrainedHead
from argmax.agents.heads.ensemble import EnsembleHead
from argmax.agents.heads.factored import FactoredCategoricalHead, FactoredHead
from argmax.agents.heads.hl_gauss import HLGaussHead
from argmax.agents.heads.quantile import QuantileHead
from argmax.agents.heads.rescaling import NO_RESCALING, Rescaling
from argmax.agents.heads.scalar import ScalarHead
from argmax.agents.settings.sections import MarginSettings, MunchausenSettings
from argmax.networks.branches import Branches
from tests.toys import X, small_agent

SIZES = st.lists(st.integers(1, 4), min_size=1, max_size=4)
SEEDS = st.integers(0, 999)
ROWS = 3
SCALAR = ScalarHead(squared=True, error_clip=1.0)


class Case:
    """A random batch with random outputs for it, and every combination of its choices as a list of columns."""

    def __init__(self, sizes, seed, inner=SCALAR, atoms=()):
        random = np.random.default_rng(seed)
        starts = np.cumsum([0, *sizes[:-1]])
        kind = FactoredCategoricalHead if isinstance(inner, CategoricalHead) else FactoredHead
        self.head = kind(inner, Branches(tuple(sizes)))
        self.combinations = np.array(list(itertools.product(*map(range, sizes)))) + starts
        actions, others = random.integers(sizes, size=(2, ROWS, len(sizes)))
        self.taken = actions + starts
        self.masks, self.next_masks = random.random((2, ROWS, sum(sizes))) < 0.6
        np.put_along_axis(self.masks, self.taken, True, axis=1)
        np.put_along_axis(self.next_masks, others + starts, True, axis=1)
        self.rewards, self.discounts = random.random((2, ROWS))
        passes = itertools.product(("online", "target"), ("now", "next"))
        self.outputs = {key: chainer.Variable(random.normal(size=(ROWS, sum(sizes), *atoms))) for key in passes}
        columns = {name: getattr(self, name) for name in ("masks", "next_masks", "rewards", "discounts")}
        columns |= {"actions": actions.astype(np.int32), "is_demo": np.ones(ROWS)}
        variables = {name: chainer.as_variable(array) for name, array in columns.items()}
        self.batch = SimpleNamespace(observations="now", next_observations="next", **variables)
        self.nets = SimpleNamespace(
            online=lambda x: ActionValues(self.head, self.outputs["online", x], None, None),
            target=lambda x: ActionValues(self.head, self.outputs["target", x], None, None),
        )

    def joint(self, utilities, masks=None):
        """The value of every combination, as (rows, combinations, ...). An illegal one has -inf."""
        values = utilities[:, self.combinations].mean(axis=2)
        return values if masks is None else np.where(masks[:, self.combinations].all(axis=2), values, -np.inf)

    def of_taken(self, joint):
        return joint[range(ROWS), [(self.combinations == row).all(axis=1).argmax() for row in self.taken]]

    def utilities(self, network, when):
        """Each choice's value, as the head that is factored reads it."""
        return self.head.inner.q(self.outputs[network, when]).array


@settings(max_examples=20)
@given(SIZES, SEEDS, st.booleans(), st.booleans())
def test_the_target_is_that_of_the_best_legal_combination(sizes, seed, is_double, is_rescaled):
    case = Case(sizes, seed, ScalarHead(True, 1.0, Rescaling(is_rescaled)))
    chooser = case.joint(case.utilities("online" if is_double else "target", "next"), case.next_masks)
    later = case.joint(case.utilities("target", "next"))[range(ROWS), chooser.argmax(axis=1)]
    target = (double_q_target if is_double else dqn_target)(case.nets, case.batch)
    np.testing.assert_allclose(target.array, case.rewards + case.discounts * later, atol=1e-9)


@settings(max_examples=10)
@given(SIZES, SEEDS)
def test_one_td_error_trains_each_choice_that_was_made_and_no_other(sizes, seed):
    case = Case(sizes, seed)
    values = case.nets.online("now")
    errors = case.of_taken(case.joint(values.q.array)) - case.rewards
    np.testing.assert_allclose(values.td_errors(case.batch.actions, case.batch.rewards).array, errors)
    expected = np.zeros_like(values.q.array)
    np.put_along_axis(expected, case.taken, 2 * errors[:, None] / len(sizes), axis=1)
    loss = chainer.functions.sum(values.td_loss(case.batch.actions, case.batch.rewards))
    np.testing.assert_allclose(chainer.grad([loss], [values.output])[0].array, expected)


@settings(max_examples=10)
@given(SIZES, SEEDS)
def test_the_losses_on_logged_actions_are_those_over_all_combinations(sizes, seed):
    case = Case(sizes, seed)
    utilities = case.utilities("online", "now")
    q = case.joint(utilities, case.masks)
    penalty = logsumexp(q, axis=1) - case.of_taken(q)
    np.testing.assert_allclose(conservative_penalty(case.nets, case.batch).array, penalty, atol=1e-9)
    differences = (case.combinations != case.taken[:, None]).mean(axis=2)
    margin = (q + 0.8 * differences).max(axis=1) - case.of_taken(q)
    np.testing.assert_allclose(MarginLoss(MarginSettings(size=0.8))(case.nets, case.batch).array, margin, atol=1e-9)
    chances = softmax(case.joint(utilities) * len(sizes), axis=1)
    np.testing.assert_allclose(imitation_loss(case.nets, case.batch).array, -np.log(case.of_taken(chances)), atol=1e-9)


@settings(max_examples=10)
@given(SIZES, SEEDS)
def test_the_munchausen_target_is_that_of_a_softmax_over_all_combinations(sizes, seed):
    case = Case(sizes, seed)
    now = case.joint(case.utilities("target", "now"), case.masks)
    later = case.joint(case.utilities("target", "next"), case.next_masks)
    bonus = np.maximum(case.of_taken(now) - 0.5 * logsumexp(now / 0.5, axis=1), -1)
    expected = case.rewards + 0.9 * bonus + case.discounts * 0.5 * logsumexp(later / 0.5, axis=1)
    target = MunchausenTarget(MunchausenSettings(temperature=0.5, alpha=0.9, floor=-1), double=False)
    np.testing.assert_allclose(target(case.nets, case.batch).array, expected, atol=1e-9)


@settings(max_examples=10)
@given(SIZES, SEEDS)
def test_quantiles_are_averaged_and_each_member_of_an_ensemble_chooses_for_itself(sizes, seed):
    case = Case(sizes, seed, QuantileHead(2, 1.0), atoms=(2,))
    joint = case.joint(case.outputs["target", "next"].array)
    best = case.joint(case.utilities("target", "next"), case.next_masks).argmax(axis=1)
    expected = case.rewards[:, None] + case.discounts[:, None] * joint[range(ROWS), best]
    np.testing.assert_allclose(dqn_target(case.nets, case.batch).array, expected)
    case = Case(sizes, seed, EnsembleHead(2, 1.0, True, 1.0, NO_RESCALING), atoms=(2,))
    members = case.outputs["target", "next"].array.transpose(2, 0, 1)
    highest = np.transpose([case.joint(member, case.next_masks).max(axis=1) for member in members])
    expected = case.rewards[:, None] + case.discounts[:, None] * highest
    np.testing.assert_allclose(dqn_target(case.nets, case.batch).array, expected)


@settings(max_examples=10)
@given(SIZES, SEEDS)
def test_a_histograms_target_has_the_mean_of_the_best_combination(sizes, seed):
    case = Case(sizes, seed, CategoricalHead(9, -4, 4), atoms=(9,))
    case.batch.discounts = case.batch.discounts / 2  # so that no atom leaves the support
    highest = case.joint(case.utilities("target", "next"), case.next_masks).max(axis=1)
    mean = dqn_target(case.nets, case.batch).array @ np.linspace(-4, 4, 9)
    np.testing.assert_allclose(mean, case.rewards + case.discounts / 2 * highest, atol=1e-6)


@pytest.mark.parametrize("inner", [CategoricalHead(21, -10, 10), HLGaussHead(25, -10, 10)], ids=["c51", "hl_gauss"])
def test_histograms_are_at_rest_when_their_mean_is_right_though_each_is_off(inner):
    """The utilities are 5 and -1, and the target is 2. Training each towards 2 would lose what each choice adds."""
    head = FactoredCategoricalHead(inner, Branches((1, 1)))

    def histograms(*values):
        certain = chainer.Variable(np.zeros((len(values), inner.atoms), np.float32))
        rewards = chainer.Variable(np.array(values, np.float32))
        return inner.to_prediction_space(inner.backup(certain, rewards, rewards * 0))

    prediction = chainer.Variable(np.log(histograms(5, -1).array[None] + 1e-12))
    gradients = [chainer.grad([head.td_loss(prediction, histograms(y))], [prediction])[0].array for y in (2, 3)]
    assert abs(gradients[0]).max() < 1e-3
    np.testing.assert_allclose(gradients[1][0] @ np.arange(inner.atoms), [-0.5, -0.5], atol=1e-3)


def test_bcq_rules_out_the_rare_choices_of_each_dimension():
    head = FactoredHead(ConstrainedHead(0.3, True, 1.0, NO_RESCALING), Branches((2, 2)))
    values = [0, 9, 0, 9]
    logits = [5, 0, -5, -5]  # the second dimension's are both far below the first's highest
    output = chainer.Variable(np.array([[*zip(values, logits, strict=True)]], np.float32))
    assert head.greedy_actions(output, None).array.tolist() == [[0, 1]]


@pytest.mark.parametrize("head", ["scalar", "ensemble"])
def test_dueling_centres_each_dimension_on_the_states_value(head):
    network = {"hidden": [8], "dueling": True, "actions": "factored", "head": head}
    agent = small_agent(actions=spaces.MultiDiscrete([2, 3, 3]), network=network)
    parts = agent.q_values(X)
    assert [part.shape for part in parts] == [(64, 2), (64, 3), (64, 3)]
    for part in parts[1:]:
        np.testing.assert_allclose(part.mean(axis=1), parts[0].mean(axis=1), atol=1e-5)
    assert agent.act(X[5]).tolist() == [part[5].argmax() for part in parts]


def test_each_dimension_explores_by_itself_and_only_among_its_legal_choices():
    space = spaces.MultiDiscrete([4, 2] * 10)
    agent = small_agent(actions=space, exploration={"start": 0.3, "end": 0.3})
    mask = (np.array([1, 0, 1, 1]), None) * 10
    best = agent.act(X[0], mask=mask)
    tried = np.array([agent.act(X[0], explore=True, mask=mask) for _ in range(100)])
    assert (tried[:, ::2] != 1).all()
    assert (tried != best)[:, ::2].mean() == pytest.approx(0.3 * 2 / 3, abs=0.04)
    assert (tried != best).any(axis=1).mean() > 0.9  # one draw for the whole action would give 0.3


class Last:
    """Takes each row's last legal choice, and notes whose episodes end."""

    def __init__(self):
        self.ended = []

    def choose(self, q, masks, step, rng):
        return q.shape[1] - 1 - np.isfinite(q)[:, ::-1].argmax(axis=1)

    def end_episode(self, row):
        self.ended.append(row)


def test_a_users_explorer_gets_a_row_for_each_dimension():
    agent = small_agent(actions=spaces.Tuple([spaces.Discrete(2), spaces.Discrete(4)]), exploration={"name": Last()})
    action = agent.act(X[0], explore=True)
    agent.observe(X[0], action, 0, X[1], True)
    assert action == (1, 3)
    assert agent.core.exploration().explorer.ended == [0, 1]
