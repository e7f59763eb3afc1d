"""The last stage of a torso: optional pooling and min-max scaling. Its output is the network's latent."""

from collections.abc import Callable

from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.engine.frontend.functions import equal
from argmax.networks.layers.pooling import adaptive_pooling_2d

SMALLEST_RANGE = 1e-5  # added to a sample's range, so that a constant sample is not divided by 0


def min_max_scaled(x: Variable) -> Variable:
    """Shift and scale each sample of a batch, so that its numbers span 0 to 1."""
    lowest = _extreme(F.min, x)
    highest = _extreme(F.max, x)
    # The ReLU changes no value. It tells the engine that many may be 0, which its products then skip.
    return F.relu(x - lowest) * (1 / (highest - lowest + SMALLEST_RANGE))


def _extreme(reduce: Callable[..., Variable], x: Variable) -> Variable:
    """Each sample's minimum or maximum, by `F.min` or `F.max`, with the gradient shared among equal extremes.

    Chainer gives each of them the whole gradient, and a screen's plain background can have hundreds.
    """
    axes = tuple(range(1, x.ndim))
    found = reduce(x, axis=axes, keepdims=True)
    if not chainer.config.enable_backprop:
        return found
    ties = F.sum(equal(x, found), axis=axes, keepdims=True)
    return (found - found.array) / ties + found.array


class TorsoEnd(chainer.Link):
    """Pools and scales the torso's output, where the settings ask for that. It has no weights."""

    def __init__(self, pool: int | None, min_max: bool) -> None:
        super().__init__()
        self.pool = pool
        self.min_max = min_max

    def forward(self, x: Variable) -> Variable:
        if self.pool:
            x = adaptive_pooling_2d(x, self.pool, "max")
        return min_max_scaled(x) if self.min_max else x
