"""The head of C51 and Rainbow."""

import numpy as np

from argmax.agents.heads.head import Head, per_row
from argmax.agents.heads.rescaling import NO_RESCALING, Rescaling
from argmax.engine.chainer_loader import F, Variable, chainer


class CategoricalHead(Head):
    """C51's head: logits over evenly spaced returns (Bellemare et al., 2017). Its targets are probabilities."""

    def __init__(self, atoms: int, lowest: float, highest: float, rescaling: Rescaling = NO_RESCALING) -> None:
        """Space `atoms` returns evenly from `lowest` to `highest`. With value rescaling, those are squashed returns."""
        self.atoms = atoms
        self._support = rescaling.expand(chainer.Variable(np.linspace(lowest, highest, atoms))).array.astype(np.float32)
        self._lowest = lowest
        self._spacing = (highest - lowest) / (atoms - 1)
        self._rescaling = rescaling

    def covers(self, lowest: float, highest: float) -> bool:
        """Whether the support reaches from the value `lowest` to the value `highest`."""
        return bool(self._support[0] <= lowest and highest <= self._support[-1])

    def q(self, output: Variable) -> Variable:
        return F.sum(F.softmax(output, axis=2) * output.xp.asarray(self._support), axis=2)

    def backup(self, outcome: Variable, rewards: Variable, discounts: Variable) -> Variable:
        """C51's projection: move each atom by the Bellman equation, and split its mass between the nearest two."""
        returns = rewards[:, None] + discounts[:, None] * outcome.xp.asarray(self._support)
        return F.sum(self._projection(returns) * F.softmax(outcome)[:, :, None], axis=1)

    def moved(self, probabilities: Variable, offsets: Variable) -> Variable:
        """The histograms of the returns in `probabilities`, after each row's offset is added to them."""
        returns = offsets[:, None] + probabilities.xp.asarray(self._support)
        return F.sum(self._projection(returns) * probabilities[:, :, None], axis=1)

    def td_loss(self, prediction: Variable, targets: Variable) -> Variable:
        """Each step's cross-entropy between the target probabilities and the predicted logits."""
        return -F.sum(targets * F.log_softmax(prediction), axis=1)

    def td_errors(self, prediction: Variable, targets: Variable) -> Variable:
        """Each step's KL divergence of the prediction from the target, which unlike the loss is 0 once they match."""
        return self.td_loss(prediction, targets) + F.sum(targets * F.log(F.clip(targets, 1e-30, None)), axis=1)

    def mix(self, output: Variable, policy: Variable) -> Variable:
        return F.log(F.sum(per_row(policy, output) * F.softmax(output, axis=2), axis=1))

    def to_prediction_space(self, targets: Variable) -> Variable:
        return targets

    def _projection(self, returns: Variable) -> Variable:
        """For (batch, n) returns, the share of each that goes to each atom, as (batch, n, atoms)."""
        places = F.clip((self._rescaling.squash(returns) - self._lowest) / self._spacing, 0.0, self.atoms - 1.0)
        return F.relu(1 - abs(places[:, :, None] - returns.xp.arange(self.atoms, dtype=places.dtype)))
