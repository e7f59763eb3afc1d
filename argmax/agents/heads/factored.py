"""The heads of factored actions, whose cost grows with the sum of the dimensions' choices and not their product."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from argmax.agents.heads.categorical import CategoricalHead
from argmax.agents.heads.head import Head, StepRandom, legal, per_row
from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.factored import FactoredEncoding
from argmax.envs.encoding.spaces import Space
from argmax.networks.branches import Branches


class FactoredHead(Head):
    """DecQN's head (Seyde et al., 2023): Q(s, a) is the mean over the dimensions d of a utility U_d(s, a_d).

    So the best action is the best choice in each dimension, and one TD error trains them all. With a dimension for each
    agent of a team, this is VDN (Sunehag et al., 2017), whose sum differs from the mean only in the utilities' scale.

    Args:
        inner: The head that reads each dimension's columns, as it would read a whole list of actions.
    """

    action_branches: Branches

    def __init__(self, inner: Head, branches: Branches) -> None:
        self.inner = inner
        self.action_branches = branches
        self.atoms = inner.atoms
        self.takes_fractions = inner.takes_fractions
        self.value_atoms = inner.value_atoms

    # How the dimensions' values combine

    def mix(self, output: Variable, policy: Variable) -> Variable:
        """The mean over the dimensions of the output under `policy`, which has each dimension's own probabilities."""
        return self.inner.mix(output, policy / self.action_dimensions)

    def outcome_of(self, output: Variable, actions: Variable) -> Variable:
        return self.mix(output, self.one_hot_actions(actions, output.shape[1], output))

    def in_each_dimension(self, function: Callable[..., Variable], *arrays: Any) -> Variable:
        return self.action_branches.map(function, *arrays)

    def sum_over_dimensions(self, function: Callable[..., Variable], *arrays: Any) -> Variable:
        return F.sum(self.action_branches.map(function, *arrays), axis=1)

    # Actions

    def action_encoding(self, space: Space) -> ActionEncoding:
        return FactoredEncoding(space)

    def one_hot_actions(self, actions: Variable, count: int, like: Variable) -> Variable:
        return self.action_branches.one_hot(actions, like)

    def greedy_actions(self, output: Variable, masks: Variable | None) -> Variable:
        return self.action_branches.map(functools.partial(F.argmax, axis=1), legal(self.q(output), masks))

    def target_policy(self, output: Variable, masks: Variable | None) -> Variable:
        return self.action_branches.map(self.inner.target_policy, output, masks)

    def best_actions(self, q: np.ndarray) -> np.ndarray:
        return self.inner.best_actions(self.action_branches.as_rows(q, -np.inf)).reshape(len(q), self.action_dimensions)

    def random_action(self, count: int, mask: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
        rows = self.action_branches.as_rows(np.ones((1, count), bool) if mask is None else mask[None], False)
        return np.array([self.inner.random_action(len(row), row, rng) for row in rows])

    # What the inner head does

    @property
    def dimension_head(self) -> Head:
        return self.inner

    @property
    def target_shape(self) -> tuple[int, ...]:
        return self.inner.target_shape

    def q(self, output: Variable) -> Variable:
        return self.action_branches.map(self.inner.q, output)

    def unconstrained_q(self, output: Variable) -> Variable:
        return self.action_branches.map(self.inner.unconstrained_q, output)

    def logits(self, output: Variable) -> Variable:
        return self.action_branches.map(self.inner.logits, output)

    def member_q(self, output: Variable) -> Variable | None:
        return self.inner.member_q(output)

    def backup(self, outcome: Variable, rewards: Variable, discounts: Variable) -> Variable:
        return self.inner.backup(outcome, rewards, discounts)

    def td_loss(self, prediction: Variable, targets: Variable) -> Variable:
        return self.inner.td_loss(prediction, targets)

    def td_errors(self, prediction: Variable, targets: Variable) -> Variable:
        return self.inner.td_errors(prediction, targets)

    def to_prediction_space(self, targets: Variable) -> Variable:
        return self.inner.to_prediction_space(targets)

    def for_update(self, random: StepRandom) -> Head:
        return self._around(self.inner.for_update(random))

    def at_fractions(self, fractions: Variable) -> Head:
        return self._around(self.inner.at_fractions(fractions))

    def _around(self, inner: Head) -> Head:
        return self if inner is self.inner else type(self)(inner, self.action_branches)


class FactoredCategoricalHead(FactoredHead):
    """The factored head for histograms of returns, which cannot be averaged as values or quantiles can.

    Each dimension has a histogram of its own, whose mean is its utility. Its target is the common one, moved by how far
    that utility is from the mean of all. So every dimension's mean has DecQN's TD error, and has its fixed point.

    An outcome is (batch, dimensions, atoms).
    """

    inner: CategoricalHead

    def outcome_of(self, output: Variable, actions: Variable) -> Variable:
        taken = output * per_row(self.one_hot_actions(actions, output.shape[1], output), output)
        return self.action_branches.map(functools.partial(F.sum, axis=1, keepdims=True), taken)

    def mix(self, output: Variable, policy: Variable) -> Variable:
        return F.expand_dims(super().mix(output, policy), 1)

    def backup(self, outcome: Variable, rewards: Variable, discounts: Variable) -> Variable:
        shares = outcome.xp.full(outcome.shape[:2], 1 / outcome.shape[1], outcome.dtype)
        return self.inner.backup(self.inner.mix(outcome, chainer.as_variable(shares)), rewards, discounts)

    def td_loss(self, prediction: Variable, targets: Variable) -> Variable:
        return self._mean_over_dimensions(self.inner.td_loss, prediction, targets)

    def td_errors(self, prediction: Variable, targets: Variable) -> Variable:
        return self._mean_over_dimensions(self.inner.td_errors, prediction, targets)

    def _mean_over_dimensions(
        self, function: Callable[[Variable, Variable], Variable], prediction: Variable, targets: Variable
    ) -> Variable:
        with chainer.no_backprop_mode():
            utilities = self.inner.q(prediction)
            offsets = utilities - F.mean(utilities, axis=1, keepdims=True)
            repeated = F.reshape(F.broadcast_to(targets[:, None], prediction.shape), (-1, self.atoms))
            moved = self.inner.moved(repeated, F.reshape(offsets, (-1,))) if self.action_dimensions > 1 else targets
        return F.mean(F.reshape(function(F.reshape(prediction, (-1, self.atoms)), moved), offsets.shape), axis=1)
