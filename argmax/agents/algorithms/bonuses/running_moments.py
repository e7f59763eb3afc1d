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

    # Each is a pair: a statistic, and the residual that rounding to float32 has left out of it. They share an array so
    # that a compiled update's check measures the residual, which is rounding noise, against the statistic's size.
    mean_pair: Array
    variance_pair: Array
    count_pair: Array

    def __init__(self, shape: int | tuple[int, ...] = 1, rate: float = 0.0) -> None:
        super().__init__()
        self.rate = float(rate)
        zeros = np.zeros(shape, np.float32)
        self.add_persistent("mean_pair", np.stack([zeros, zeros]))
        self.add_persistent("variance_pair", np.stack([zeros + 1, zeros]))
        self.add_persistent("count_pair", np.zeros((2, 1), np.float32))

    @property
    def mean(self) -> Array:
        """The mean, in the shape of a row."""
        return self.mean_pair[0, ...]

    @property
    def variance(self) -> Array:
        """The variance, in the shape of a row."""
        return self.variance_pair[0, ...]

    @property
    def count(self) -> Array:
        """The number of rows so far, by their weights, as (1,)."""
        return self.count_pair[0, ...]

    def update(self, x: Variable, weights: Variable | None = None) -> None:
        """Merge a batch into the statistics (Chan et al., 1979). A row whose weight is 0 is left out."""
        with chainer.no_backprop_mode():
            mean = chainer.as_variable(self.mean)
            weights = chainer.as_variable(self.xp.ones(len(x), np.float32) if weights is None else weights)
            rows = F.sum(weights, keepdims=True)
            count, count_residual = _compensated_sum(self.count, rows + self.count_pair[1])
            share = F.clip(rows / F.clip(count, VARIANCE_EPSILON, None), self.rate, None) * greater(rows, rows * 0)
            shares = F.reshape(weights / F.clip(rows, VARIANCE_EPSILON, None), (len(x), *[1] * mean.ndim))
            offsets = F.reshape(x, (len(x), *mean.shape)) - mean
            shift = F.sum(offsets * shares, axis=0)
            spread = F.sum(F.square(offsets - shift) * shares, axis=0)
            residual = self.mean_pair[1, ...]
            shift = shift - residual
            means = _compensated_sum(mean, share * shift + residual)
            # The old share goes first, by itself, or it would swallow the variance of a batch that is far narrower.
            fading = (1 - share) * self.variance_pair[1, ...] - share * self.variance
            kept, lost = _compensated_sum(self.variance, fading)
            variances = _compensated_sum(kept, share * ((1 - share) * shift * shift + spread) + lost)
            write(self.variance_pair, F.stack(variances))
            write(self.mean_pair, F.stack(means))
            write(self.count_pair, F.stack([count, count_residual]))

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
