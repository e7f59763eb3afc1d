"""The HL-Gauss head, which learns a value by classification."""

import numpy as np

from argmax.agents.heads.categorical import CategoricalHead
from argmax.agents.heads.head import per_row
from argmax.agents.heads.rescaling import NO_RESCALING, Rescaling
from argmax.engine.chainer_loader import F, Variable

SIGMA = 0.75  # the width of a target's Gaussian, in bins
SPARE_BINS = 2  # beyond each end of the range, so that a Gaussian there keeps its tails, and so its mean


class HLGaussHead(CategoricalHead):
    """Logits over bins of values, trained towards a Gaussian around the usual TD target (Farebrother et al., 2024).

    Unlike C51's, the histogram is not a distribution of returns: only its mean counts. A target is one number.
    """

    def __init__(self, atoms: int, lowest: float, highest: float, rescaling: Rescaling = NO_RESCALING) -> None:
        """Centre one bin on `lowest` and one on `highest`. With value rescaling, those are squashed values."""
        spare = SPARE_BINS * (highest - lowest) / (atoms - 1 - 2 * SPARE_BINS)
        super().__init__(atoms, lowest - spare, highest + spare, rescaling)
        self._centres = np.linspace(lowest - spare, highest + spare, atoms, dtype=np.float32)

    @property
    def target_shape(self) -> tuple[int, ...]:
        return ()

    def covers(self, lowest: float, highest: float) -> bool:
        return bool(self._support[SPARE_BINS] <= lowest and highest <= self._support[-1 - SPARE_BINS])

    def q(self, output: Variable) -> Variable:
        return self._value(F.softmax(output, axis=2))

    def backup(self, outcome: Variable, rewards: Variable, discounts: Variable) -> Variable:
        return rewards + discounts * self._value(F.softmax(outcome))

    def to_prediction_space(self, targets: Variable) -> Variable:
        """Each bin's share of a Gaussian around each target, which is first clipped to the head's range."""
        places = (self._rescaling.squash(targets) - self._lowest) / self._spacing
        places = F.clip(places, float(SPARE_BINS), self.atoms - 1.0 - SPARE_BINS)
        edges = targets.xp.asarray(np.arange(self.atoms + 1, dtype=np.float32) - 0.5)
        below = _normal_cdf((edges - places[:, None]) / SIGMA)
        return (below[:, 1:] - below[:, :-1]) / (below[:, -1:] - below[:, :1])

    def td_errors(self, prediction: Variable, targets: Variable) -> Variable:
        """Each step's TD error, between the two histograms' means."""
        return F.sum((F.softmax(prediction) - targets) * prediction.xp.asarray(self._centres), axis=1)

    def mix(self, output: Variable, policy: Variable) -> Variable:
        q = self.q(output)
        return F.log(F.clip(self.to_prediction_space(F.sum(per_row(policy, q) * q, axis=1)), 1e-30, None))

    def moved(self, probabilities: Variable, offsets: Variable) -> Variable:
        return self.to_prediction_space(self._value(probabilities) + offsets)

    def _value(self, probabilities: Variable) -> Variable:
        """The value that histograms in the last axis stand for. The mean comes before any rescaling, which bends it."""
        centres = probabilities.xp.asarray(self._centres)
        return self._rescaling.expand(F.sum(probabilities * centres, axis=probabilities.ndim - 1))


def _normal_cdf(x: Variable) -> Variable:
    """The normal distribution function to within 0.0002, in GELU's form, since `F.erf` is slow without SciPy."""
    return F.sigmoid(x * (1.5957691 + 0.0713548 * x * x))
