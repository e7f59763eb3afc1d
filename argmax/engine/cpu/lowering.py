"""Chooses the kernel launches for each operation of a plan."""

import math
from collections.abc import Iterator
from typing import Any

from argmax.engine.cpu.background import Background, has_background
from argmax.engine.cpu.launches import Launch, assign, cut, map_launches, product_launches
from argmax.engine.cpu.processor import processor
from argmax.engine.cpu.product_kernel import tile_shape
from argmax.engine.cpu.sparse_kernels import SkipZerosKernel
from argmax.engine.plan.formulas import relu
from argmax.engine.plan.operations import (
    Convolution,
    ConvolutionInputGradient,
    ConvolutionWeightGradient,
    Map,
    MatMul,
    Operation,
)
from argmax.engine.plan.rules.layers import LARGE_MATRIX
from argmax.engine.plan.views import CHANNELS_LAST, Contents, View

MULTIPLIES_IN_A_TASK = 2_000_000
FEW_ROWS = 2  # up to here, a product is faster as dot products than in register tiles
FEWEST_COLUMNS = 64  # for skipping a zero to save more than finding it costs
SHORTEST_SPARSE = 16  # rows to share the cost of a transposed copy, and terms to share that of storing a row
PARTIAL_SUMS = 8  # of a convolution's weight gradient: more would feed more threads, and cost more to add up


def launches(operation: Operation) -> Iterator[Launch]:
    match operation:
        case Map():
            return map_launches(operation)
        case MatMul():
            return _matmul(operation)
        case Convolution():
            return _convolution(operation)
        case ConvolutionWeightGradient():
            return _weight_gradient(operation)
        case ConvolutionInputGradient():
            return _input_gradient(operation)
    raise TypeError(f"no CPU kernel for {type(operation).__name__}")


def _matmul(op: MatMul) -> Iterator[Launch]:
    """The kernel's vectors run along the rows of `b`. Where those are not dense, the smaller matrix is transposed."""
    a, b, out, bias_axis = op.a, op.b, op.out, "n"
    is_small = max(b.size, out.size) <= LARGE_MATRIX  # so that transposing a side costs little
    if (
        _skips_zeros(a, b.shape[1])
        and a.shape[1] >= SHORTEST_SPARSE
        and ((a.is_dense() and b.is_dense()) or (is_small and a.shape[0] >= SHORTEST_SPARSE))
    ):
        yield from _sparse_matmul(op)
        return
    if not b.is_dense():
        if a.shape[0] <= FEW_ROWS:
            yield from _dot_products(op)
            return
        if a.size < b.size:  # outᵀ = bᵀ aᵀ, which also streams through a layer's weights once, in order
            a, b, out, bias_axis = b.transpose(), a.transpose(), out.transpose(), "m"
        if not b.is_dense():
            b, strided = View.new(b.shape), b
            yield from assign(b, strided)
    (m, k), n = a.shape, b.shape[1]
    height, vectors = tile_shape(n, processor())
    by_columns = b.size > max(a.size, out.size)  # each thread then reads only its part of the largest matrix
    unit, others = (vectors * processor().lanes, m * k) if by_columns else (2 * height, n * k)
    size = unit * math.ceil(MULTIPLIES_IN_A_TASK / (unit * others))
    roles, prefetch = f"{'n' if by_columns else 'm'}//m/k/n", by_columns and b.size > LARGE_MATRIX
    yield from product_launches(
        f"mk,kn,mn,{bias_axis}", [a, b, out, op.bias], roles, size, relu=op.relu, prefetch=prefetch
    )


def _skips_zeros(a: View, columns: int) -> bool:
    return a.buffer.contents is Contents.MANY_ZEROS and columns >= FEWEST_COLUMNS


def _sparse_matmul(op: MatMul) -> Iterator[Launch]:
    size = FEWEST_COLUMNS * math.ceil(MULTIPLIES_IN_A_TASK / (FEWEST_COLUMNS * op.a.size))
    a, b = (side if side.is_dense() else View.new(side.shape) for side in (op.a, op.b))
    for dense, given in ((a, op.a), (b, op.b)):
        yield from assign(dense, given) if dense is not given else ()
    yield from assign(op.out, op.bias or 0)
    yield from product_launches("mk,kn,mn", [a, b, op.out], "n//m/k/n", size, SkipZerosKernel)
    yield from _finish(op.out, None, op.relu)


def _dot_products(op: MatMul) -> Iterator[Launch]:
    yield from assign(op.out.transpose()[:, :, None], op.b.transpose()[:, None] * op.a)
    yield from _finish(op.out, op.bias, op.relu)


def _finish(out: View, bias: View | None, with_relu: bool) -> Iterator[Launch]:
    if bias or with_relu:
        biased = out + bias if bias else out
        yield from assign(out, relu(biased) if with_relu else biased)


# Axes below: b sample, c input channel, o output channel, y and x the window's place, i and j the place within it.


def _window_axes(windows: View) -> str:
    """c, i and j in the order in which they lie in memory."""
    return "ijc" if windows.strides[1] < windows.strides[5] else "cij"


def _samples_in_a_task(windows: View, channels: int) -> int:
    return math.ceil(MULTIPLIES_IN_A_TASK / (windows[0].size * channels))


def _skips_zeros_in(windows: View, outputs: int) -> bool:
    """A window's row must be one dense run of columns and channels."""
    return _skips_zeros(windows, outputs) and (windows.strides[1], windows.strides[5]) == (1, windows.shape[1])


def _convolution(op: Convolution) -> Iterator[Launch]:
    size, bias = _samples_in_a_task(op.windows, op.out.shape[1]), op.bias and op.bias[:, None, None]
    labels, axes = "bcyxij,ocij,boyx,o", _window_axes(op.windows)
    dense = product_launches(labels, [op.windows, op.weights, op.out, op.bias], f"b/b/yx/{axes}/o", size, relu=op.relu)
    if _skips_zeros_in(op.windows, op.out.shape[1]):
        yield from assign(op.out, bias or 0)
        yield from product_launches(
            labels, [op.windows, op.weights, op.out, None], "b/bi/yx/jc/o", size, SkipZerosKernel
        )
        yield from _finish(op.out, None, op.relu)
    elif has_background(op.windows):
        background, shared = Background(op.windows), View.new((1, *op.out.shape[1:]), CHANNELS_LAST)
        views = [background.windows, op.weights, shared, op.bias]
        yield from background.find()
        yield from background.if_it_pays(product_launches(labels, views, f"y/b/yx/{axes}/o", 5))
        yield from background.otherwise(dense)
        yield from background.if_it_pays(assign(op.out, shared))
        yield from background.if_it_pays(background.add_changes(op.weights[None], op.out, size, to_filters=False))
        yield from background.if_it_pays(_finish(op.out, None, op.relu))
    else:
        yield from dense


def _weight_gradient(op: ConvolutionWeightGradient) -> Iterator[Launch]:
    """Each task adds up a fixed share of the batch, a sample at a time so that its gradient stays in cache."""
    batch, outputs = op.gradient.shape[:2]
    size = max(math.ceil(batch / PARTIAL_SUMS), _samples_in_a_task(op.windows, outputs))
    tasks, background = math.ceil(batch / size), Background(op.windows) if has_background(op.windows) else None
    partial = View.new((tasks + bool(background), *op.out.shape), (0, *(axis + 1 for axis in op.out.order)))
    shares = partial[: batch // size], partial[batch // size : tasks]
    pieces = zip(cut(op.windows, 0, size), cut(op.gradient, 0, size), filter(lambda s: s.size, shares), strict=True)
    launches = [launch for views in pieces for launch in _add_to_filters(*views)]
    yield from assign(partial, 0)
    if background:
        total = View.new((1, *op.gradient.shape[1:]), CHANNELS_LAST)
        yield from background.find()
        yield from background.if_it_pays(assign(total, op.gradient))
        yield from background.otherwise(launches)
        yield from background.if_it_pays(background.add_changes(partial, op.gradient, size, to_filters=True))
        yield from background.if_it_pays(_add_to_filters(background.windows[None], total[None], partial[tasks:]))
    else:
        yield from launches
    yield from assign(op.out, partial)


def _add_to_filters(windows: View, gradient: View, filters: View) -> Iterator[Launch]:
    """Each has a first axis, t, of tasks."""
    roles = f"t/tb/{_window_axes(windows[0])}/yx/o"
    return product_launches("tbcyxij,tboyx,tocij", [windows, gradient, filters], roles, accumulate=True)


def _input_gradient(op: ConvolutionInputGradient) -> Iterator[Launch]:
    """Each output position adds its share to its window. Windows overlap, so a task takes whole samples."""
    # Undilated, a window's row is one dense run of columns and channels, which makes for wider tiles.
    order, roles = ((2, 0, 3, 1), "b/bi/yx/o/jc") if op.dilation[1] == 1 else ((2, 3, 0, 1), "b/bij/yx/o/c")
    filters = View.new(op.weights.shape, order)
    yield from assign(filters, op.weights)
    yield from assign(op.out, 0)
    windows = op.out.windows(op.weights.shape[2:], op.stride, op.dilation)
    size = _samples_in_a_task(windows, op.weights.shape[0])
    skips = op.dilation[1] == 1 and _skips_zeros(op.gradient, windows.shape[1] * windows.shape[5])
    options: dict[str, Any] = {"kind": SkipZerosKernel} if skips else {"accumulate": True}
    yield from product_launches("boyx,ocij,bcyxij", [op.gradient, filters, windows], roles, size, **options)
