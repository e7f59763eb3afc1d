"""`ActionValues`: a network's output for a batch of observations, with the same methods for every head."""

import functools
from collections.abc import Callable

from argmax.agents.heads.head import Head, legal
from argmax.engine.chainer_loader import F, Variable


class ActionValues:
    """The result of `nets.online(x)` or `nets.target(x)`. Its methods ask the head, so one target serves every head.

    Attributes:
        output: The network's raw output: (batch, actions), or (batch, actions, atoms) for a distribution.
        head: The head that reads the output.
    """

    def __init__(self, head: Head, output: Variable, last_input: Variable, latent: Callable[[], Variable]) -> None:
        self.output = output
        self.head = head
        self._last_input = last_input
        self._latent = latent

    @property
    def q(self) -> Variable:
        """The Q-values, as (batch, actions), in the units of `batch.rewards`.

        Factored actions have the choices of all dimensions end to end, and an action's value is the mean of its own.
        """
        return self.head.q(self.output)

    @property
    def shares(self) -> Variable:
        """What each column adds to an action's value: `q`, divided by the number of a factored action's dimensions."""
        return self.q if self.head.action_dimensions == 1 else self.q / self.head.action_dimensions

    @property
    def logits(self) -> Variable:
        """A constrained head's model of the logged actions, as (batch, actions). For other heads, the Q-values."""
        return self.head.logits(self.output)

    @property
    def features(self) -> Variable:
        """The input of the network's last layer, as (batch, features), averaged over any quantile fractions."""
        batch = len(self.output)
        rows = len(self._last_input)
        if rows == batch:
            return F.reshape(self._last_input, (batch, -1))
        return F.mean(F.reshape(self._last_input, (batch, rows // batch, -1)), axis=1)

    @property
    def latent(self) -> Variable:
        """The torso's output for the observations: (batch, channels, rows, columns) after convolutions."""
        return self._latent()

    def legal(self, masks: Variable | None) -> Variable:
        """The Q-values, with those of illegal actions set to -1e30. Use them for a maximum or a softmax, not a sum.

        `masks` is (batch, actions), and True for a legal action. None means that all are legal.
        """
        return legal(self.q, masks)

    def best_value(self, masks: Variable | None = None) -> Variable:
        """Each observation's highest Q-value among the legal actions, as (batch,). It serves factored actions too."""
        return self.head.sum_over_dimensions(functools.partial(F.max, axis=1), legal(self.shares, masks))

    def log_policy(self, temperature: float, masks: Variable | None = None) -> Variable:
        """The log of the softmax of the legal Q-values over `temperature`, as (batch, actions).

        Factored actions get each dimension's own, which add up to that of a whole action.
        """
        return self.head.in_each_dimension(F.log_softmax, legal(self.shares, masks) / temperature)

    def greedy(self, masks: Variable | None = None) -> Variable:
        """Each observation's best action, among those where the (batch, actions) `masks` is True, or all if None."""
        return self.head.greedy_actions(self.output, masks)

    def target_policy(self, masks: Variable | None = None) -> Variable:
        """The next actions for Q-learning's Bellman target: the greedy ones, unless the head has another rule."""
        return self.head.target_policy(self.output, masks)

    def backup(self, actions: Variable, rewards: Variable, discounts: Variable) -> Variable:
        """The Bellman target for taking `actions` at these observations, in the form that `td_loss` takes.

        `actions` may also be a policy: (batch, actions) probabilities.
        """
        is_policy = actions.ndim > 1 and actions.dtype.kind == "f"
        outcome = self.head.mix(self.output, actions) if is_policy else self.head.outcome_of(self.output, actions)
        return self.head.backup(self._combined(outcome), rewards, discounts)

    def td_loss(self, actions: Variable, targets: Variable) -> Variable:
        """The head's loss for each step in the batch, between the value of the step's action and its target."""
        return self.head.td_loss(self._prediction(actions), self.head.to_prediction_space(targets))

    def td_errors(self, actions: Variable, targets: Variable) -> Variable:
        """For each step in the batch, how far its action's value is from its target. This sets its replay priority."""
        return self.head.td_errors(self._prediction(actions), self.head.to_prediction_space(targets))

    def _prediction(self, actions: Variable) -> Variable:
        return self._combined(self.head.outcome_of(self.output, actions))

    def _combined(self, outcomes: Variable) -> Variable:
        """The outcome that each row's targets and losses are about: its own, unless a subclass ties rows together."""
        return outcomes
