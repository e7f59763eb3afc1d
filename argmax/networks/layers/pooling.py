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
        x = F.stack([reduce(x[(*[slice(None)] * axis, window)], axis=axis) for window in windows], axis=axis)
    return x


def _largest(x: Variable, axis: int) -> Variable:
    """Of equal numbers, the first gets the gradient. `F.max` would give each of them all of it."""
    return functools.reduce(F.maximum, [x[(*[slice(None)] * axis, at)] for at in range(x.shape[axis])])
