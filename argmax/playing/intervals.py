"""How sure the mean of a few scores is, by Student's t distribution."""

import functools
import math
import statistics
from collections.abc import Sequence

import numpy as np

_QUADRATURE_POINTS = 64
_BISECTIONS = 40
_LARGEST_QUANTILE = 13.0  # just above that of one degree of freedom


def margin_of_error(values: Sequence[float], count: int | None = None) -> float:
    """Half the width of a 95% Student's t interval for the mean of `values`. It is infinite for a single one.

    `count` is how many of the values count as independent. By default, all do.
    """
    freedom = (len(values) if count is None else count) - 1
    if freedom < 1:
        return math.inf
    return t_quantile(freedom) * statistics.pstdev(values) / math.sqrt(freedom)


def t_tails(t: float, freedom: float) -> float:
    """The chance that Student's t lies further from 0 than `t`. `freedom` is at least 1, and need not be whole."""
    # With t = sqrt(freedom) tan(angle), the density is a power of the angle's cosine, and its range is finite.
    start = math.atan(abs(t) / math.sqrt(freedom))
    width = min(math.pi / 2 - start, 10 / math.sqrt(freedom))  # further out, the density is as good as 0
    points, weights = _quadrature()
    area = width / 2 * weights @ np.cos(start + width / 2 * (points + 1)) ** (freedom - 1)
    scale = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(math.pi)
    return min(float(2 * scale * area), 1.0)


@functools.lru_cache(maxsize=256)
def t_quantile(freedom: float) -> float:
    """The number of standard errors on each side of a 95% interval, with this many degrees of freedom."""
    low = 0.0
    high = _LARGEST_QUANTILE
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        if t_tails(middle, freedom) > 0.05:
            low = middle
        else:
            high = middle
    return high


@functools.cache
def _quadrature() -> tuple[np.ndarray, np.ndarray]:
    """The points and weights of Gauss and Legendre's rule for an integral from -1 to 1."""
    return np.polynomial.legendre.leggauss(_QUADRATURE_POINTS)
