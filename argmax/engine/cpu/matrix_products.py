"""Chooses the kernel launches for a matrix product."""

import math
from collections.abc import Iterator

from argmax.engine.cpu.launches import MULTIPLIES_IN_A_TASK, Launch, assign, finish, product_launches
from argmax.engine.cpu.processor import processor
from argmax.engine.cpu.product_kernel import tile_shape
from argmax.engine.cpu.sparse_kernels import (
    FEWEST_COLUMNS,
    SHORTEST_SPARSE,
    ShortSumsKernel,
    SkipZerosKernel,
    skipping_zeros_pays,
)
from argmax.engine.plan.operations import MatMul
from argmax.engine.plan.rules.layers import LARGE_MATRIX
from argmax.engine.plan.views import View

FEW_ROWS = 2  # up to here, a product is faster as dot products than in register tiles


def matrix_product(op: MatMul) -> Iterator[Launch]:
    a, b = op.a, op.b
    if skipping_zeros_pays(a, b.shape[1]) and a.shape[1] >= SHORTEST_SPARSE:
        is_small = max(b.size, op.out.size) <= LARGE_MATRIX  # so that transposing a side costs little
        if (a.is_dense() and b.is_dense()) or (is_small and a.shape[0] >= SHORTEST_SPARSE):
            return _skipping_zeros(op)
        if b.is_dense() and b.size <= LARGE_MATRIX < op.out.size:  # a large layer's weight gradient
            return _short_sums(op)
    return _dense(op)


def _dense(op: MatMul) -> Iterator[Launch]:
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


def _skipping_zeros(op: MatMul) -> Iterator[Launch]:
    """Starting from the bias saves a small product a pass. A large one adds it last, and so rounds as `_dense` does."""
    size, is_large = (
        FEWEST_COLUMNS * math.ceil(MULTIPLIES_IN_A_TASK / (FEWEST_COLUMNS * op.a.size)),
        op.b.size > LARGE_MATRIX,
    )
    a, b = (side if side.is_dense() else View.new(side.shape) for side in (op.a, op.b))
    for dense, given in ((a, op.a), (b, op.b)):
        yield from assign(dense, given) if dense is not given else ()
    bias_first, bias_last = (None, op.bias) if is_large else (op.bias, None)
    yield from assign(op.out, bias_first or 0)
    prefetch = is_large and a.shape[0] >= SHORTEST_SPARSE  # fewer rows use too little of `b`
    yield from product_launches("mk,kn,mn", [a, b, op.out], "n//m/k/n", size, SkipZerosKernel, prefetch=prefetch)
    yield from finish(op.out, bias_last, op.relu)


def _short_sums(op: MatMul) -> Iterator[Launch]:
    a, size = View.new(op.a.shape), math.ceil(MULTIPLIES_IN_A_TASK / op.b.size)
    yield from assign(a, op.a)
    yield from product_launches("mk,kn,mn", [a, op.b, op.out], "m//m/k/n", size, ShortSumsKernel)
    yield from finish(op.out, op.bias, op.relu)


def _dot_products(op: MatMul) -> Iterator[Launch]:
    yield from assign(op.out.transpose()[:, :, None], op.b.transpose()[:, None] * op.a)
    yield from finish(op.out, op.bias, op.relu)
