"""`RunningMoments`: a running mean and variance, for plugs that are compiled into the update."""

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.engine.frontend.functions import greater, write
from argmax.networks.layers.normalization import RELATIVE_ROUNDING, VARIANCE_EPSILON


class RunningMoments(chainer.Link):
    """The mean and the variance of all the rows that `update` has been given. They are saved with the plug.

    Args:
        shape: The shape of one row.
        rate: The least share that a new batch has in the statistics. Above 0, they forget old batches.
    """

    mean: Array
    variance: Array
    count: Array  # (1,): the rows so far, by their weights
    mean_residual: Array  # what rounding to float32 has left out of `mean`. The other two are alike
    variance_residual: Array
    count_residual: Array

    def __init__(self, shape: int | tuple[int, ...] = 1, rate: float = 0.0) -> None:
        super().__init__()
        self.rate = float(rate)
        self.add_persistent("mean", np.zeros(shape, np.float32))
        self.add_persistent("variance", np.ones(shape, np.float32))
        self.add_persistent("count", np.zeros(1, np.float32))
        self.add_persistent("mean_residual", np.zeros(shape, np.float32))
        self.add_persistent("variance_residual", np.zeros(shape, np.float32))
        self.add_persistent("count_residual", np.zeros(1, np.float32))

    def update(self, x: Variable, weights: Variable | None = None) -> None:
        """Merge a batch into the statistics (Chan et al., 1979). A row whose weight is 0 is left out."""
        with chainer.no_backprop_mode():
            mean = chainer.as_variable(self.mean)
            weights = chainer.as_variable(self.xp.ones(len(x), np.float32) if weights is None else weights)
            rows = F.sum(weights, keepdims=True)
            count, count_residual = _compensated_sum(self.count, rows + self.count_residual)
            share = F.clip(rows / F.clip(count, VARIANCE_EPSILON, None), self.rate, None) * greater(rows, rows * 0)
            shares = F.reshape(weights / F.clip(rows, VARIANCE_EPSILON, None), (len(x), *[1] * mean.ndim))
            offsets = F.reshape(x, (len(x), *mean.shape)) - mean
            shift = F.sum(offsets * shares, axis=0)
            spread = F.sum(F.square(offsets - shift) * shares, axis=0)
            shift = shift - self.mean_residual
            mean, mean_residual = _compensated_sum(mean, share * shift + self.mean_residual)
            # The old share goes first, by itself, or it would swallow the variance of a batch that is far narrower.
            kept, lost = _compensated_sum(self.variance, (1 - share) * self.variance_residual - share * self.variance)
            variance, variance_residual = _compensated_sum(kept, share * ((1 - share) * shift * shift + spread) + lost)
            write(self.variance, variance)
            write(self.variance_residual, variance_residual)
            write(self.mean, mean)
            write(self.mean_residual, mean_residual)
            write(self.count, count)
            write(self.count_residual, count_residual)

    @property
    def deviation(self) -> Variable:
        """The standard deviation. It is above 0, and above what rounding alone gives to a constant."""
        rounding = chainer.as_variable(self.mean) * RELATIVE_ROUNDING
        return F.sqrt(rounding * rounding + self.variance + VARIANCE_EPSILON)

    def standardize(self, x: Variable) -> Variable:
        """`x` less the mean, over the deviation."""
        return (x - chainer.as_variable(self.mean)) / self.deviation


def _compensated_sum(total: Variable | Array, step: Variable) -> tuple[Variable, Variable]:
    """`total + step`, and the part of `step` that rounding left out of it, to add to the next step (Kahan, 1965)."""
    result = step + total
    return result, step - (result - total)
