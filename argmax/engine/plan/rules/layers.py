"""Rules for matrix products, convolutions and pooling."""

import functools
import math
from typing import Any

import numpy as np

from argmax.engine.plan.builder import PlanBuilder
from argmax.engine.plan.formulas import Term, where
from argmax.engine.plan.operations import Convolution, ConvolutionInputGradient, ConvolutionWeightGradient
from argmax.engine.plan.rules.rule import Lowered, Rule
from argmax.engine.plan.views import CHANNELS_LAST, Shape, View

FILTER_ORDER = (2, 3, 1, 0)
"""Chainer's (out, in, y, x) filters lie in memory as (y, x, in, out), so that a vector spans output channels."""

LARGE_MATRIX = 100_000  # elements: a larger matrix does not stay in a core's cache from one update to the next
NARROWEST_TRANSPOSED = 16  # outputs of a matrix that lies as (in, out): fewer would not fill a vector
SMALLEST_STACKED = 16  # elements in each result of a batched product: with fewer, a map that sums is faster
LARGEST_POOL = 16  # elements in a pooling window, each of which is a term of one formula


def storage_order(shape: Shape, skips_zeros: bool) -> Shape:
    """The order in which the axes of a parameter of this shape lie in memory, outermost first.

    A matrix lies as (in, out), so that an input of 0 skips a whole row. On a device that skips no zeros, a large matrix
    stays (out, in), to be read in order.
    """
    if len(shape) == 2 and shape[0] >= NARROWEST_TRANSPOSED and (skips_zeros or math.prod(shape) <= LARGE_MATRIX):
        return (1, 0)
    return FILTER_ORDER if len(shape) == len(FILTER_ORDER) else tuple(range(len(shape)))


def _linear(
    plan: PlanBuilder, function: Any, shape: Shape, x: View, weights: View, bias: View | None = None
) -> Lowered:
    def backward(g: View) -> list[View | None]:
        g = plan.as_dense(g)
        g_weights = plan.matmul(g.transpose(), x) if weights.is_dense() else plan.matmul(x.transpose(), g).transpose()
        return [plan.matmul(g, weights), g_weights, bias and plan.sum_to(g, bias.shape)]

    return plan.matmul(x, weights.transpose(), bias and plan.as_dense(bias)), backward


def _matmul(plan: PlanBuilder, f: Any, shape: Shape, a: View, b: View) -> Lowered | None:
    if f.transc:
        return None

    def transposed(view: View, is_asked: bool = True) -> View:
        return view.rearranged(lambda array: array.swapaxes(-1, -2)) if is_asked and len(view.shape) > 1 else view

    def product(left: View, right: View, shape: Shape) -> View:
        """Emit `left @ right`, summed over each batch axis that `shape` lacks or has as 1."""
        axes = max(len(left.shape), len(right.shape))
        if axes == 2:
            return plan.matmul(left, right)
        if axes == 3 and left.shape[-2] * right.shape[-1] >= SMALLEST_STACKED:
            return plan.sum_to(plan.stacked_matmul(left, right), shape)
        terms = left[..., None] * right[..., None, :, :]
        return plan.reshape(plan.sum_to(terms, (*shape[:-1], 1, shape[-1])), shape)

    left = a[None] if len(a.shape) == 1 else transposed(a, f.transa)
    right = b[:, None] if len(b.shape) == 1 else transposed(b, f.transb)
    matrices = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])

    def backward(g: View) -> list[View | None]:
        g = plan.reshape(g, matrices)
        g_left = product(g, transposed(right), left.shape)
        g_right = product(transposed(left), g, right.shape)
        return [
            plan.reshape(transposed(g_left, f.transa), a.shape),
            plan.reshape(transposed(g_right, f.transb), b.shape),
        ]

    return plan.reshape(product(left, right, matrices), shape), backward


def _padded(
    plan: PlanBuilder, x: View, out_shape: Shape, span: Shape, stride: Shape, pad: Shape, fill: float
) -> tuple[View, tuple[slice, ...]]:
    """Pad the images `x` with as much `fill` as windows of size `span` need to give `out_shape`.

    `pad` rows and columns go above and to the left, and what the last windows need goes below and to the right. Returns
    the padded images, which are `x` itself if it needs no padding, and the index at which `x` lies in them.
    """
    sizes = [max(x.shape[2 + i] + pad[i], (out_shape[2 + i] - 1) * stride[i] + span[i]) for i in range(2)]
    inside = (slice(None), slice(None), *(slice(pad[i], pad[i] + x.shape[2 + i]) for i in range(2)))
    if tuple(sizes) == x.shape[2:]:
        return x, inside
    image = View.new((*x.shape[:2], *sizes), CHANNELS_LAST, fill=fill)
    plan.assign(image[inside], x)
    return image, inside


def _convolution(
    plan: PlanBuilder, f: Any, shape: Shape, x: View, weights: View, bias: View | None = None
) -> Lowered | None:
    if f.groups != 1:
        return None
    size = weights.shape[2:]
    stride = (f.sy, f.sx)
    dilation = (f.dy, f.dx)
    span = tuple((extent - 1) * gap + 1 for extent, gap in zip(size, dilation, strict=True))
    image, inside = _padded(plan, x, shape, span, stride, (f.ph, f.pw), fill=0.0)
    windows = image.windows(size, stride, dilation)
    filters = plan.as_dense(weights, FILTER_ORDER)
    y = View.new(shape, CHANNELS_LAST)
    plan.emit(Convolution(windows, filters, y, bias and plan.as_dense(bias)))

    def backward(g: View) -> list[View | None]:
        g = plan.as_dense(g, CHANNELS_LAST)
        g_image = View.new(image.shape, CHANNELS_LAST)
        g_filters = View.new(filters.shape, FILTER_ORDER)
        plan.emit(ConvolutionWeightGradient(windows, g, g_filters))
        g_bias = bias and plan.sum_to(g, (*bias.shape, 1, 1)).reshape(*bias.shape)
        plan.emit(ConvolutionInputGradient(g, filters, g_image, stride, dilation))
        return [g_image[inside], g_filters, g_bias]

    return y, backward


def _max_pooling(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered | None:
    if f.ndim != 2 or f.return_indices or np.prod(f.ksize) > LARGEST_POOL:
        return None
    image, inside = _padded(plan, x, shape, f.ksize, f.stride, f.pad, fill=-np.inf)

    def taps(view: View) -> list[View]:
        """For each position within the pooling window, a view of the element at that position in every window."""
        windows = view.windows(f.ksize, f.stride)
        return [windows[..., i, j] for i, j in np.ndindex(*f.ksize)]

    y = plan.compute(functools.reduce(np.maximum, taps(image)))  # type: ignore[arg-type,unused-ignore]

    def backward(g: View) -> list[View]:
        first: Term = 0  # as in Chainer, a tie goes to the first element of the window
        for number, tap in reversed(list(enumerate(taps(image)))):
            first = where(tap >= y, number, first)
        winner = plan.compute(first)
        g_image = plan.assign(View.new(image.shape, CHANNELS_LAST), 0)
        for number, tap in enumerate(taps(g_image)):
            plan.assign(tap, tap + where(np.absolute(winner - number) > 0, 0, g))
        return [g_image[inside]]

    return y, backward


def _average_pooling(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered | None:
    size = (f.kh, f.kw)
    stride = (f.sy, f.sx)
    overlaps = any(step < extent and count > 1 for step, extent, count in zip(stride, size, shape[2:], strict=True))
    if overlaps and math.prod(size) > LARGEST_POOL:
        return None
    image, inside = _padded(plan, x, shape, size, stride, (f.ph, f.pw), fill=0.0)
    share = 1 / math.prod(size)

    def windows_of(view: View) -> View:
        return view.windows(size, stride)[:, :, : shape[2], : shape[3]]

    def backward(g: View) -> list[View]:
        g_image = View.new(image.shape, CHANNELS_LAST)
        if overlaps:
            plan.assign(g_image, 0)
            for i, j in np.ndindex(*size):
                tap = windows_of(g_image)[..., i, j]
                plan.assign(tap, tap + g * share)
        else:
            plan.assign(windows_of(g_image), g[..., None, None] * share)
        return [g_image[inside]]

    y = View.new(shape, CHANNELS_LAST)
    plan.assign(y[..., None, None], windows_of(image) * share)
    return y, backward


RULES: dict[str, Rule] = {
    "LinearFunction": _linear,
    "Convolution2DFunction": _convolution,
    "MaxPoolingND": _max_pooling,
    "AveragePooling2D": _average_pooling,
    "MatMul": _matmul,
}
