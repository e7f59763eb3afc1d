"""Chooses the kernel launches for each operation of a plan."""

import math
from collections.abc import Iterator

from argmax.engine.cpu.launches import Launch, cut, map_launches, product_launches
from argmax.engine.cpu.processor import processor
from argmax.engine.cpu.product_kernel import tile_shape
from argmax.engine.plan.formulas import Term, relu
from argmax.engine.plan.operations import (
    Convolution,
    ConvolutionInputGradient,
    ConvolutionWeightGradient,
    Map,
    MatMul,
    Operation,
)
from argmax.engine.plan.views import View

MULTIPLIES_IN_A_TASK = 2_000_000
FEW_ROWS = 2  # up to here, a product is faster as dot products than in register tiles
LARGE_MATRIX = 100_000  # elements: more than stays in a core's own cache from one update to the next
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


def _assign(target: View, term: Term) -> Iterator[Launch]:
    return map_launches(Map.of((target, term)))


def _matmul(op: MatMul) -> Iterator[Launch]:
    """The kernel's vectors run along the rows of `b`. Where those are not dense, the smaller matrix is transposed."""
    a, b, out, bias_axis = op.a, op.b, op.out, "n"
    if not b.is_dense():
        if a.shape[0] <= FEW_ROWS:
            yield from _dot_products(op)
            return
        if a.size < b.size:  # outᵀ = bᵀ aᵀ, which also streams through a layer's weights once, in order
            a, b, out, bias_axis = b.transpose(), a.transpose(), out.transpose(), "m"
        if not b.is_dense():
            b, strided = View.new(b.shape), b
            yield from _assign(b, strided)
    (m, k), n = a.shape, b.shape[1]
    height, vectors = tile_shape(n, processor())
    by_columns = b.size > max(a.size, out.size)  # each thread then reads only its part of the largest matrix
    unit, others = (vectors * processor().lanes, m * k) if by_columns else (2 * height, n * k)
    size = unit * math.ceil(MULTIPLIES_IN_A_TASK / (unit * others))
    roles, prefetch = f"{'n' if by_columns else 'm'}//m/k/n", by_columns and b.size > LARGE_MATRIX
    yield from product_launches(
        f"mk,kn,mn,{bias_axis}", [a, b, out, op.bias], roles, size, relu=op.relu, prefetch=prefetch
    )


def _dot_products(op: MatMul) -> Iterator[Launch]:
    yield from _assign(op.out.transpose()[:, :, None], op.b.transpose()[:, None] * op.a)
    if op.bias or op.relu:
        biased = op.out + op.bias if op.bias else op.out
        yield from _assign(op.out, relu(biased) if op.relu else biased)


# Axes below: b sample, c input channel, o output channel, y and x the window's place, i and j the place within it.


def _window_axes(windows: View) -> str:
    """c, i and j in the order in which they lie in memory."""
    return "ijc" if windows.strides[1] < windows.strides[5] else "cij"


def _samples_in_a_task(windows: View, channels: int) -> int:
    return math.ceil(MULTIPLIES_IN_A_TASK / (windows[0].size * channels))


def _convolution(op: Convolution) -> Iterator[Launch]:
    views, size = [op.windows, op.weights, op.out, op.bias], _samples_in_a_task(op.windows, op.out.shape[1])
    return product_launches("bcyxij,ocij,boyx,o", views, f"b/b/yx/{_window_axes(op.windows)}/o", size, relu=op.relu)


def _weight_gradient(op: ConvolutionWeightGradient) -> Iterator[Launch]:
    """Each task adds up a fixed share of the batch, a sample at a time so that its gradient stays in cache."""
    batch = op.gradient.shape[0]
    size = max(math.ceil(batch / PARTIAL_SUMS), _samples_in_a_task(op.windows, op.out.shape[0]))
    partial = View.new((math.ceil(batch / size), *op.out.shape), (0, *(axis + 1 for axis in op.out.order)))
    yield from _assign(partial, 0)
    shares = partial[: batch // size], partial[batch // size :]
    pieces = zip(cut(op.windows, 0, size), cut(op.gradient, 0, size), filter(lambda s: s.size, shares), strict=True)
    roles = f"t/tb/{_window_axes(op.windows)}/yx/o"
    for views in pieces:
        yield from product_launches("tbcyxij,tboyx,tocij", views, roles, accumulate=True)
    yield from _assign(op.out, partial)


def _input_gradient(op: ConvolutionInputGradient) -> Iterator[Launch]:
    """Each output position adds its share to its window. Windows overlap, so a task takes whole samples."""
    # Undilated, a window's row is one dense run of columns and channels, which makes for wider tiles.
    order, roles = ((2, 0, 3, 1), "b/bi/yx/o/jc") if op.dilation[1] == 1 else ((2, 3, 0, 1), "b/bij/yx/o/c")
    filters = View.new(op.weights.shape, order)
    yield from _assign(filters, op.weights)
    yield from _assign(op.out, 0)
    windows = op.out.windows(op.weights.shape[2:], op.stride, op.dilation)
    size = _samples_in_a_task(windows, op.weights.shape[0])
    yield from product_launches("boyx,ocij,bcyxij", [op.gradient, filters, windows], roles, size, accumulate=True)
