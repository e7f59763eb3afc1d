"""The operators for convolution and pooling. A 1-D one runs as a 2-D one on images of one row."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from argmax.engine.chainer_loader import F, Variable
from argmax.engine.plan.rules.layers import LARGEST_POOL
from argmax.networks.graphs.operators.reductions import max_along
from argmax.networks.graphs.operators.tensors import constant, require
from argmax.networks.layers.pooling import adaptive_pooling_2d

Sizes = int | Sequence[int]


def _pair(sizes: Sizes, axes: int, of_rows: int) -> tuple[int, int]:
    """Sizes for the rows and the columns, from those for `axes` axes. With one axis, that of the rows is `of_rows`."""
    given = np.broadcast_to(sizes, axes).tolist()
    return (of_rows, given[0]) if axes == 1 else (given[0], given[1])


def _on_images(operator: Callable[..., Variable], axes: int, x: Variable, *arguments: Any, **options: Any) -> Variable:
    """Apply an operator of (batch, channel, y, x) images to a tensor that has `axes` axes after its channels."""
    leading = x.shape[:-axes]
    images = F.reshape(x, (*(1, *leading)[-2:], *(1, *x.shape[-axes:])[-2:]))
    y = operator(images, axes, *arguments, **options)
    return F.reshape(y, (*leading[:-1], y.shape[1], *y.shape[-axes:]))


def _convolution(
    x: Variable,
    axes: int,
    weight: Variable,
    bias: Variable | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Variable:
    weight = F.expand_dims(weight, 2) if axes == 1 else weight
    gaps = _pair(dilation, axes, 1)
    if isinstance(padding, str):  # "valid" or "same", for which an odd row or column goes after the image
        totals = [(size - 1) * gap * (padding == "same") for size, gap in zip(weight.shape[2:], gaps, strict=True)]
        pad = (totals[0] // 2, totals[1] // 2)
        if any(total % 2 for total in totals):
            x = F.pad(x, [(0, 0), (0, 0), *((0, total % 2) for total in totals)], "constant")
    else:
        pad = _pair(padding, axes, 0)
    convolve = functools.partial(F.convolution_2d, stride=_pair(stride, axes, 1), pad=pad, dilate=gaps)
    if groups == 1:
        return convolve(x, weight, bias)
    pairs = zip(F.split_axis(x, groups, 1), F.split_axis(weight, groups, 0), strict=True)
    y = F.concat([convolve(channels, filters) for channels, filters in pairs])
    return y if bias is None else y + F.reshape(bias, (-1, 1, 1))


class _Windows:
    """Where the windows of a pooling lie on (batch, channel, y, x) images.

    Attributes:
        counts: How many windows there are, down and across.
        extra: How many rows and columns the last windows reach beyond the padding, which takes `ceil_mode`.
    """

    def __init__(self, x: Variable, axes: int, size: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool) -> None:
        self.size = _pair(size, axes, 1)
        self.stride = _pair(stride or size, axes, 1)
        self.pad = _pair(padding, axes, 0)
        self.counts = []
        self.extra = []
        for length, extent, step, pad in zip(x.shape[2:], self.size, self.stride, self.pad, strict=True):
            require(0 <= 2 * pad <= extent <= 2 * length + 1, "such a window")
            last = (length + 2 * pad - extent + (step - 1) * ceil_mode) // step
            last -= last * step >= length + pad  # a window must not start in the padding after the image
            self.counts.append(last + 1)
            self.extra.append(max(last * step + extent - length - 2 * pad, 0))

    def cropped(self, y: Variable) -> Variable:
        """A pooling's result, without any windows beyond those that PyTorch has."""
        return y if list(y.shape[2:]) == self.counts else y[:, :, : self.counts[0], : self.counts[1]]


def _max_pool(
    x: Variable,
    axes: int,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Variable:
    require(_pair(dilation, axes, 1) == (1, 1), "a dilation")
    windows = _Windows(x, axes, kernel_size, stride, padding, ceil_mode)
    size, steps, pad = windows.size, windows.stride, windows.pad
    if size == x.shape[2:] and windows.counts == [1, 1] and not any(pad):
        return _adaptive_pool("max", x, 2, 1)
    if size[0] * size[1] <= LARGEST_POOL:
        return windows.cropped(F.max_pooling_2d(x, size, steps, pad, cover_all=ceil_mode))
    rows = F.max_pooling_2d(x, (1, size[1]), (1, steps[1]), (0, pad[1]), cover_all=ceil_mode)  # small enough to compile
    return windows.cropped(F.max_pooling_2d(rows, (size[0], 1), (steps[0], 1), (pad[0], 0), cover_all=ceil_mode))


def _average_pool(
    x: Variable,
    axes: int,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Variable:
    windows = _Windows(x, axes, kernel_size, stride, padding, ceil_mode)
    counted = []  # for each axis, how many of each window's rows or columns its mean is over
    for axis, (length, pad) in enumerate(zip(x.shape[2:], windows.pad, strict=True)):
        starts = np.arange(windows.counts[axis]) * windows.stride[axis] - pad
        margin = pad * count_include_pad
        counted.append(np.minimum(starts + windows.size[axis], length + margin) - np.maximum(starts, -margin))
    if any(windows.extra):
        x = F.pad(x, [(0, 0), (0, 0), *((0, extra) for extra in windows.extra)], "constant")
    y = windows.cropped(F.average_pooling_2d(x, windows.size, windows.stride, windows.pad))
    factors = np.prod(windows.size) / (divisor_override or np.outer(*counted))
    return y if np.all(factors == 1) else y * constant(factors, y)


def _adaptive_pool(kind: Literal["average", "max"], x: Variable, axes: int, output_size: Sizes) -> Variable:
    size = _pair(output_size, axes, 1)
    if size != (1, 1):
        require(max(size) <= 2 * max(x.shape[2:]), "so large a result")
        return adaptive_pooling_2d(x, size, kind)
    if kind == "average":
        return F.mean(x, axis=(2, 3), keepdims=True)
    return F.reshape(max_along(F.reshape(x, (*x.shape[:2], -1)), 2)[0], (*x.shape[:2], 1, 1))


def _adaptive_max_pool(axes: int, x: Variable, output_size: Sizes) -> list[Variable]:
    """The first of PyTorch's two results. The second, the maxima's indices, is not covered."""
    return [_on_images(functools.partial(_adaptive_pool, "max"), axes, x, output_size)]


_OF_IMAGES: dict[str, Callable[..., Variable]] = {
    "conv": _convolution,
    "max_pool": _max_pool,
    "avg_pool": _average_pool,
    "adaptive_avg_pool": functools.partial(_adaptive_pool, "average"),
}

OPERATORS: dict[str, Callable[..., Any]] = {
    **{f"{name}{n}d": functools.partial(_on_images, f, n) for name, f in _OF_IMAGES.items() for n in (1, 2)},
    **{f"adaptive_max_pool{axes}d": functools.partial(_adaptive_max_pool, axes) for axes in (1, 2)},
}
