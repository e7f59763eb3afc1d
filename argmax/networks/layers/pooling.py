"""Adaptive pooling, which Chainer lacks."""

import functools
import math
from typing import Literal

from argmax.engine.chainer_loader import F, Variable
from argmax.errors import ArgmaxError


def adaptive_pooling_2d(
    x: Variable, size: int | tuple[int, int], kind: Literal["average", "max"] = "average"
) -> Variable:
    """Pool images of any size, (batch, channel, y, x), to `size`, with the windows that PyTorch uses."""
    if kind not in ("average", "max"):
        raise ArgmaxError(f"kind should be 'average' or 'max', not {kind!r}.")
    reduce = F.mean if kind == "average" else _largest
    for axis, count in zip((2, 3), (size, size) if isinstance(size, int) else size, strict=True):
        length = x.shape[axis]
        windows = [slice(at * length // count, math.ceil((at + 1) * length / count)) for at in range(count)]
        x = F.stack([reduce(_index(x, axis, window), axis=axis) for window in windows], axis=axis)
    return x


def _largest(x: Variable, axis: int) -> Variable:
    """The maximum along an axis. The first of equal maxima gets the gradient, where `F.max` gives each all of it."""
    return functools.reduce(F.maximum, [_index(x, axis, at) for at in range(x.shape[axis])])


def _index(x: Variable, axis: int, index: int | slice) -> Variable:
    """Index a variable along one axis, and keep all of the other axes."""
    leading_axes = (slice(None),) * axis
    return x[(*leading_axes, index)]
