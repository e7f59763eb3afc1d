"""What a network says about a batch of observations, whatever its head."""

from collections.abc import Callable
from typing import Any

import numpy as np

from argmax.agents.heads.head import Head, per_row
from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Variable
from argmax.engine.frontend.functions import equal

ILLEGAL = -1e30  # the Q-value of a masked action: finite, so that a probability of 0 times it is 0


class ActionValues:
    """The result of `nets.online(x)` or `nets.target(x)`. Its methods let one target serve every head.

    Attributes:
        output: The network's own: (batch, actions), or (batch, actions, atoms) for a distribution.
    """

    def __init__(
        self, head: Head, output: Variable, last_input: Variable, latent: Callable[[], Variable] = lambda: None
    ) -> None:
        self.output = output
        self._head = head
        self._last_input = last_input
        self._latent = latent

    @property
    def q(self) -> Variable:
        """(batch, actions), in the units of `batch.rewards`."""
        return self._head.q(self.output)

    @property
    def logits(self) -> Variable:
        """(batch, actions): a constrained head's model of the logged actions. For other heads, `q`."""
        return self._head.logits(self.output)

    @property
    def features(self) -> Variable:
        """(batch, features): what the last layer is fed. For an implicit head, their mean over the fractions."""
        batch, rows = len(self.output), len(self._last_input)
        if rows == batch:
            return F.reshape(self._last_input, (batch, -1))
        return F.mean(F.reshape(self._last_input, (batch, rows // batch, -1)), axis=1)

    @property
    def latent(self) -> Variable:
        """What the torso made of the observations: (batch, channels, rows, columns) after convolutions."""
        return self._latent()

    def legal(self, masks: Variable | None) -> Variable:
        """`q`, with illegal actions far below all others."""
        return legal(self.q, masks)

    def greedy(self, masks: Variable | None = None) -> Variable:
        """(batch,): the best legal action."""
        return F.argmax(self.legal(masks), axis=1)

    def backup(self, actions: Variable, rewards: Variable, discounts: Variable) -> Variable:
        """The Bellman target for taking these actions here, in the form that `td_loss` takes.

        `actions` may also be a policy: (batch, actions) probabilities.
        """
        outcome = self._of(actions) if actions.ndim == 1 else self._head.mix(self.output, actions)
        return self._head.backup(outcome, rewards, discounts)

    def td_loss(self, actions: Variable, targets: Variable) -> Variable:
        """(batch,): the head's own loss between the values of these actions and their targets."""
        return self._head.td_loss(self._of(actions), self._as_predicted(targets))

    def td_errors(self, actions: Variable, targets: Variable) -> Variable:
        """(batch,): how wrong those values are, which sets the priorities."""
        return self._head.td_errors(self._of(actions), self._as_predicted(targets))

    def _as_predicted(self, targets: Variable) -> Variable:
        return self._head._as_predicted(targets)

    def _of(self, actions: Variable) -> Variable:
        if self.output.ndim == 2:
            return F.select_item(self.output, actions)
        is_taken = one_hot(actions, self.output.shape[1], self.output)
        return F.sum(self.output * per_row(is_taken, self.output), axis=1)


def legal(q: Variable, masks: Variable | None) -> Variable:
    """Put the entries of illegal actions far below all others."""
    return q if masks is None else F.where(masks, q, q.xp.full((), ILLEGAL, q.dtype))


def one_hot(actions: Variable | Array, count: int, like: Any) -> Variable:
    """(batch, count), on the device and of the type of the variable `like`."""
    return equal(F.expand_dims(actions, 1), like.xp.arange(count, dtype=np.int32), like.dtype)
