"""What a network's output means: for each action its value, or its distribution of returns."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from argmax.agents.heads.rescaling import NO_RESCALING, Rescaling
from argmax.agents.settings.config import AgentConfig
from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.engine.frontend.functions import greater
from argmax.networks.q_network import midpoints


class Head(ABC):
    """Reads a network's output. Write its methods with `chainer.functions`.

    An `output` is (batch, actions, atoms). An `outcome` or a `prediction` is one action's part of it: (batch, atoms).
    """

    atoms: int = 1
    """How many numbers the network gives for each action."""

    _rescaling = NO_RESCALING

    @abstractmethod
    def q(self, output: Variable) -> Variable:
        """(batch, actions): the Q-values."""

    @abstractmethod
    def td_loss(self, prediction: Variable, targets: Variable) -> Variable:
        """(batch,): the loss of a prediction, given what `backup` gave."""

    def backup(self, outcome: Variable, rewards: Variable, discounts: Variable) -> Variable:
        """The target, given the next action's outcome. Termination is a discount of 0."""
        return per_row(rewards, outcome) + per_row(discounts, outcome) * self._rescaling.expand(outcome)

    def td_errors(self, prediction: Variable, targets: Variable) -> Variable:
        """(batch,): numbers whose size sets the priorities."""
        return self.td_loss(prediction, targets)

    def mix(self, output: Variable, policy: Variable) -> Variable:
        """The outcome of choosing each action with the probability that `policy` gives it."""
        return self._rescaling.squash(F.sum(per_row(policy, output) * self._rescaling.expand(output), axis=1))

    def logits(self, output: Variable) -> Variable:
        """(batch, actions): what the imitation loss takes the softmax of."""
        return self.q(output)

    def _estimates(self, output: Variable) -> Variable:
        """As `q`, where no action is ruled out."""
        return self.q(output)

    def _as_predicted(self, targets: Variable) -> Variable:
        """Targets in the form that a prediction should come to have."""
        return self._rescaling.squash(targets)


class ScalarHead(Head):
    """One value for each action, so its arrays have no axis of atoms."""

    def __init__(self, squared: bool, error_clip: float, rescaling: Rescaling = NO_RESCALING) -> None:
        self._squared = squared
        self._error_clip = error_clip
        self._rescaling = rescaling

    def q(self, output: Variable) -> Variable:
        return self._rescaling.expand(output)

    def td_loss(self, prediction: Variable, targets: Variable) -> Variable:
        if self._squared:
            return F.squared_error(prediction, targets)
        return F.huber_loss(prediction, targets, self._error_clip, reduce="no")

    def td_errors(self, prediction: Variable, targets: Variable) -> Variable:
        return prediction - targets


class ConstrainedHead(ScalarHead):
    """For each action its value, and the logit of how often the data has it (Fujimoto et al., 2019).

    An action that the data makes unlikely is ruled out: its `q` is below all others, and lower the less likely it is.
    """

    atoms = 2

    def __init__(self, threshold: float, squared: bool, error_clip: float, rescaling: Rescaling) -> None:
        super().__init__(squared, error_clip, rescaling)
        self._lowest_lag = math.log(threshold) if threshold else -1e30

    def q(self, output: Variable) -> Variable:
        values, logits = self._estimates(output), self.logits(output)
        lag = logits - F.max(logits, axis=1, keepdims=True)
        is_allowed = greater(lag, lag * 0 + self._lowest_lag)
        return is_allowed * values + (1 - is_allowed) * (F.min(values, axis=1, keepdims=True) + lag)

    def logits(self, output: Variable) -> Variable:
        return output[:, :, 1]

    def backup(self, outcome: Variable, rewards: Variable, discounts: Variable) -> Variable:
        return super().backup(outcome[:, 0], rewards, discounts)

    def td_loss(self, prediction: Variable, targets: Variable) -> Variable:
        return super().td_loss(prediction[:, 0], targets)

    def td_errors(self, prediction: Variable, targets: Variable) -> Variable:
        return super().td_errors(prediction[:, 0], targets)

    def _estimates(self, output: Variable) -> Variable:
        return super().q(output[:, :, 0])


class EnsembleHead(ScalarHead):
    """For each action, one value of each member. The Q-value is their mean."""

    def __init__(self, members: int, share: float, squared: bool, error_clip: float, rescaling: Rescaling) -> None:
        """`share` is the chance that a member learns from a step."""
        super().__init__(squared, error_clip, rescaling)
        self.atoms = members
        self._share = share
        self._learns: Variable | float = 1.0

    def for_steps(self, chances: Variable) -> "EnsembleHead":
        """The head for a batch, given a random number for each step and member that is the same at each draw."""
        head = copy.copy(self)
        head._learns = greater(chances * 0 + self._share, chances)
        return head

    def members_q(self, output: Variable) -> Variable:
        """(batch, actions, members)."""
        return super().q(output)

    def q(self, output: Variable) -> Variable:
        return F.mean(self.members_q(output), axis=2)

    def td_loss(self, prediction: Variable, targets: Variable) -> Variable:
        return F.mean(super().td_loss(prediction, targets) * self._learns, axis=1)

    def td_errors(self, prediction: Variable, targets: Variable) -> Variable:
        return F.mean(abs(prediction - targets), axis=1)


class CategoricalHead(Head):
    """Logits over evenly spaced returns (Bellemare et al., 2017). Its targets are probabilities."""

    def __init__(self, atoms: int, lowest: float, highest: float, rescaling: Rescaling = NO_RESCALING) -> None:
        """Under value rescaling, the atoms are evenly spaced once they are squashed."""
        self.atoms = atoms
        self._support = rescaling.expand(chainer.Variable(np.linspace(lowest, highest, atoms))).array.astype(np.float32)
        self._lowest = lowest
        self._spacing = (highest - lowest) / (atoms - 1)
        self._rescaling = rescaling

    def q(self, output: Variable) -> Variable:
        return F.sum(F.softmax(output, axis=2) * output.xp.asarray(self._support), axis=2)

    def backup(self, outcome: Variable, rewards: Variable, discounts: Variable) -> Variable:
        """Move each atom by the Bellman equation, and share its probability between the two atoms nearest to that."""
        returns = self._rescaling.squash(rewards[:, None] + discounts[:, None] * outcome.xp.asarray(self._support))
        places = F.clip((returns - self._lowest) / self._spacing, 0.0, self.atoms - 1.0)
        distances = abs(places[:, :, None] - outcome.xp.arange(self.atoms, dtype=places.dtype))
        return F.sum(F.relu(1 - distances) * F.softmax(outcome)[:, :, None], axis=1)

    def td_loss(self, prediction: Variable, targets: Variable) -> Variable:
        """The cross-entropy."""
        return -F.sum(targets * F.log_softmax(prediction), axis=1)

    def td_errors(self, prediction: Variable, targets: Variable) -> Variable:
        """The Kullback-Leibler divergence, which unlike the loss is 0 once the target is learned."""
        return self.td_loss(prediction, targets) + F.sum(targets * F.log(F.clip(targets, 1e-30, None)), axis=1)

    def mix(self, output: Variable, policy: Variable) -> Variable:
        return F.log(F.sum(per_row(policy, output) * F.softmax(output, axis=2), axis=1))

    def _as_predicted(self, targets: Variable) -> Variable:
        return targets


class QuantileHead(Head):
    """Quantiles of the return (Dabney et al., 2017), at evenly spaced fractions unless others are given."""

    def __init__(
        self, atoms: int, error_clip: float, rescaling: Rescaling = NO_RESCALING, fractions: Variable | None = None
    ) -> None:
        self.atoms = atoms
        self._rescaling = rescaling
        self._error_clip = error_clip
        self._fractions = fractions

    def q(self, output: Variable) -> Variable:
        return F.mean(self._rescaling.expand(output), axis=2)

    def td_loss(self, prediction: Variable, targets: Variable) -> Variable:
        """The quantile Huber loss: averaged over the target's samples, and summed over the predicted quantiles."""
        fractions = prediction.xp.asarray(midpoints(self.atoms)) if self._fractions is None else self._fractions
        pairs = (*prediction.shape, targets.shape[1])
        quantiles, samples = F.broadcast_to(prediction[:, :, None], pairs), F.broadcast_to(targets[:, None, :], pairs)
        asymmetry = abs(greater(quantiles, samples) - fractions[..., None])
        losses = asymmetry * F.huber_loss(quantiles, samples, self._error_clip, reduce="no")
        return F.sum(F.sum(losses, axis=2), axis=1) / (self._error_clip * targets.shape[1])


class ImplicitHead(QuantileHead):
    """Quantiles at whichever fractions the network is given as its second input (Dabney et al., 2018)."""

    def at(self, fractions: Variable) -> QuantileHead:
        return QuantileHead(self.atoms, self._error_clip, self._rescaling, fractions)


def built_in_heads(config: AgentConfig) -> dict[str, Callable[[], Head]]:
    """How to make each head that `network.head` can name."""
    network, clip = config.network, config.agent.error_clip
    squared, rescaling = config.agent.loss == "mse", Rescaling(config.agent.value_rescale)
    return {
        "scalar": lambda: ScalarHead(squared, clip, rescaling),
        "categorical": lambda: CategoricalHead(network.outputs_per_action, network.v_min, network.v_max, rescaling),
        "quantile": lambda: QuantileHead(network.outputs_per_action, clip, rescaling),
        "implicit": lambda: ImplicitHead(network.outputs_per_action, clip, rescaling),
        "constrained": lambda: ConstrainedHead(network.threshold, squared, clip, rescaling),
        "ensemble": lambda: EnsembleHead(network.members, network.member_share, squared, clip, rescaling),
    }


def per_row(factors: Variable, like: Variable) -> Variable:
    """`factors` with as many more axes as it takes to broadcast along the leading axes of `like`."""
    return F.reshape(factors, factors.shape + (1,) * (like.ndim - factors.ndim))
