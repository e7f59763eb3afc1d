"""`Head`: the base class that says what a network's output means, and what an action is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from argmax.agents.heads.rescaling import NO_RESCALING
from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Variable
from argmax.engine.frontend.functions import equal
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.spaces import Space
from argmax.networks.branches import Branches

ILLEGAL = -1e30  # the Q-value of a masked action: finite, so that a probability of 0 times it is 0


class StepRandom(Protocol):
    """A source of the random numbers that a head may use in an update. The `nets` argument of a loss is one."""

    def uniform_for_steps(self, count: int) -> Variable:
        """(batch, count) uniform random numbers, which are the same for a stored step whenever it is sampled."""


class Head(ABC):
    """The base class of heads, which turn a network's output into Q-values, a TD loss and a choice of actions.

    A subclass needs only `atoms`, `q` and `td_loss`, written with `chainer.functions`. An `output` is (batch, actions,
    atoms). An `outcome` or a `prediction` is one action's part of it: (batch, atoms).

    By default an action is one number that picks a column of `q`. No code outside a head and its `ActionEncoding`
    assumes that, so a head can have actions of another shape by overriding the methods under "Actions".
    """

    atoms: int = 1
    """How many numbers the network gives for each action."""
    takes_fractions: bool = False
    """Whether the network takes (batch, atoms) quantile fractions as a second input. See `at_fractions`."""

    value_atoms = slice(None)
    """Which of an action's atoms stand for its value, and so follow a change in the rewards' scale."""

    action_branches: Branches | None = None
    """Which columns belong to each dimension of a factored action. None if an action is one choice from a list."""

    _rescaling = NO_RESCALING

    # Values and their loss

    @abstractmethod
    def q(self, output: Variable) -> Variable:
        """The Q-values that a network's output stands for, as (batch, actions)."""

    @abstractmethod
    def td_loss(self, prediction: Variable, targets: Variable) -> Variable:
        """The loss of each step's prediction, as (batch,), against the Bellman targets that `backup` gave."""

    def backup(self, outcome: Variable, rewards: Variable, discounts: Variable) -> Variable:
        """The Bellman target, from the network's output for the next action. A terminal step has a discount of 0."""
        return per_row(rewards, outcome) + per_row(discounts, outcome) * self._rescaling.expand(outcome)

    def td_errors(self, prediction: Variable, targets: Variable) -> Variable:
        """A number for each step, as (batch,), whose size sets the step's priority in the replay."""
        return self.td_loss(prediction, targets)

    def mix(self, output: Variable, policy: Variable) -> Variable:
        """The network's output, mixed over the actions by the probabilities in `policy` into one action's shape."""
        return self._rescaling.squash(F.sum(per_row(policy, output) * self._rescaling.expand(output), axis=1))

    def logits(self, output: Variable) -> Variable:
        """The action preferences, as (batch, actions), whose softmax the imitation loss trains. By default, `q`."""
        return self.q(output)

    def unconstrained_q(self, output: Variable) -> Variable:
        """The estimated value of every action, even of one that `q` rules out by giving it a low value."""
        return self.q(output)

    def member_q(self, output: Variable) -> Variable | None:
        """Several estimates of the Q-values, as (batch, actions, members), or None if the head has only one.

        While the agent explores, one member is drawn for each episode, and its estimate takes the place of `q`.
        """
        return None

    def to_prediction_space(self, targets: Variable) -> Variable:
        """Apply any value rescaling to Bellman targets, so that predictions can be compared with them."""
        return self._rescaling.squash(targets)

    @property
    def target_shape(self) -> tuple[int, ...]:
        """The shape of one step's Bellman target, as `backup` gives it."""
        return (self.atoms,)

    def for_update(self, random: StepRandom) -> "Head":
        """The head to use within one update: this one, or a copy that holds the random numbers which its loss needs."""
        return self

    def at_fractions(self, fractions: Variable) -> "Head":
        """The head that reads the network's output at these quantile fractions, if this head `takes_fractions`."""
        return self

    # Actions

    def action_encoding(self, space: Space) -> ActionEncoding:
        """The encoding of an environment's actions as arrays for this head, which fixes their shape and their type."""
        return ActionEncoding(space)

    def greedy_actions(self, output: Variable, masks: Variable | None) -> Variable:
        """The best legal action for each observation in the batch, within an update.

        `masks` is (batch, actions), and True for a legal action. None means that all are legal.
        """
        return F.argmax(legal(self.q(output), masks), axis=1)

    def target_policy(self, output: Variable, masks: Variable | None) -> Variable:
        """The choice that Q-learning's Bellman target makes in the next state: actions, or probabilities for `mix`.

        By default it is the greedy actions.
        """
        return self.greedy_actions(output, masks)

    def outcome_of(self, output: Variable, actions: Variable) -> Variable:
        """For each step in the batch, the part of a network's output that belongs to the step's action."""
        if output.ndim == 2:
            return F.select_item(output, actions)
        is_taken = one_hot(actions, output.shape[1], output)
        return F.sum(output * per_row(is_taken, output), axis=1)

    def one_hot_actions(self, actions: Variable, count: int, like: Variable) -> Variable:
        """Each action as a row of `count` numbers, with 1 in the columns that it picks, in the type of `like`."""
        return one_hot(actions, count, like)

    def in_each_dimension(self, function: Callable[..., Variable], *arrays: Any) -> Variable:
        """`function(*arrays)`, which gives (batch, actions). Factored actions apply it to each dimension's columns.

        Each of the `arrays` is a batch of actions, or has a column for each action, or is None.
        """
        return function(*arrays)

    def sum_over_dimensions(self, function: Callable[..., Variable], *arrays: Any) -> Variable:
        """`function(*arrays)`, which gives (batch,). Factored actions add up its results for each dimension."""
        return function(*arrays)

    @property
    def action_dimensions(self) -> int:
        """How many choices make up an action, each from columns of its own: 1 unless the actions are factored."""
        return len(self.action_branches.sizes) if self.action_branches else 1

    @property
    def dimension_head(self) -> "Head":
        """The head that `network.head` names: this one, or that which a factored head has for each dimension."""
        return self

    def best_actions(self, q: np.ndarray) -> np.ndarray:
        """Each observation's best action while acting, from Q-values in NumPy in which illegal actions have -inf."""
        best: np.ndarray = q.argmax(axis=1)
        return best

    def random_action(self, count: int, mask: np.ndarray | None, rng: np.random.Generator) -> np.ndarray | int:
        """One action, drawn uniformly from all `count` actions, or from those that `mask` allows."""
        if mask is None:
            return int(rng.integers(count))
        allowed = np.flatnonzero(mask)
        return int(allowed[rng.integers(len(allowed))])


def picks_columns(head: Head) -> bool:
    """Whether a head acts as the base class does: an action is one column of `q`, and the highest is the best."""
    methods = ("best_actions", "random_action")
    return all(getattr(getattr(head, name), "__func__", None) is getattr(Head, name) for name in methods)


def legal(q: Variable, masks: Variable | None) -> Variable:
    """The (batch, actions) Q-values, with those of illegal actions set to `ILLEGAL`, a finite number below all others.

    `masks` has the same shape, and is True for a legal action. If it is None, `q` is returned as it is.
    """
    return q if masks is None else F.where(masks, q, q.xp.full((), ILLEGAL, q.dtype))


def one_hot(actions: Variable | Array, count: int, like: Variable) -> Variable:
    """Each action as a one-hot row of `count` numbers, with the device and the type of `like`."""
    return equal(F.expand_dims(actions, 1), like.xp.arange(count, dtype=np.int32), like.dtype)


def per_row(factors: Variable, like: Variable) -> Variable:
    """Reshape `factors` with trailing axes of size 1, so that it broadcasts along the leading axes of `like`."""
    return F.reshape(factors, factors.shape + (1,) * (like.ndim - factors.ndim))
