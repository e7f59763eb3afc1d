"""Chooses the kernel launches for a matrix product."""

import math
from collections.abc import Iterator

from argmax.engine.cpu.kernels.product import tile_shape
from argmax.engine.cpu.kernels.sparse import (
    FEWEST_COLUMNS,
    SHORTEST_SPARSE,
    WORD,
    SkipZerosKernel,
    skipping_zeros_pays,
)
from argmax.engine.cpu.launches import MULTIPLIES_IN_A_TASK, Launch, assign, cut, finish, product_launches
from argmax.engine.cpu.pairing import in_pairs
from argmax.engine.cpu.processor import processor
from argmax.engine.plan.operations import MatMul, StackedMatMul, lies_by_rows
from argmax.engine.plan.rules.layers import LARGE_MATRIX
from argmax.engine.plan.views import View

MANY_ROWS = 256  # from here on, tasks share out the rows of a product that skips zeros
SLABS = 10  # of a tall matrix: more would feed more threads, and cost more to add up
FEW_ROWS = 2  # up to here, a product is faster as dot products than in register tiles


def matrix_product(op: MatMul) -> Iterator[Launch]:
    op, pairing = in_pairs(op)
    yield from pairing
    yield from _skipping_zeros(op) if _can_skip_zeros(op.a, op.b) else _dense(op)


def stacked_product(op: StackedMatMul) -> Iterator[Launch]:
    """The tasks share out whole matrices."""
    b = op.b
    if not lies_by_rows(b):
        b = View.new(b.shape)
        yield from assign(b, op.b)
    matrices = math.ceil(MULTIPLIES_IN_A_TASK / (op.a[0].size * b.shape[2]))
    yield from product_launches("smk,skn,smn", [op.a, b, op.out], "s/s/m/k/n", matrices)


def _can_skip_zeros(a: View, b: View) -> bool:
    """It takes dense rows on both sides, and a transposed copy must have enough rows of `a` to share its cost."""
    if not skipping_zeros_pays(a, b.shape[1]) or a.shape[1] < SHORTEST_SPARSE:
        return False
    if a.is_dense() and b.is_dense():
        return True
    return a.shape[0] >= (SHORTEST_SPARSE if b.is_dense() or b.size <= LARGE_MATRIX else MANY_ROWS)


def _dense(op: MatMul) -> Iterator[Launch]:
    """The kernel's vectors run along the rows of `b`. Where those are not dense, the smaller side is transposed."""
    a, b, out, bias_axis = op.a, op.b, op.out, "n"
    if not b.is_dense():
        if a.shape[0] <= FEW_ROWS and not op.in_bf16:
            yield from _dot_products(op)
            return
        if max(a.size, out.size) < b.size:  # outᵀ = bᵀ aᵀ, which also streams through a layer's weights once, in order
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
        f"mk,kn,mn,{bias_axis}", [a, b, out, op.bias], roles, size, relu=op.relu, prefetch=prefetch, pairs=op.in_bf16
    )


def _skipping_zeros(op: MatMul) -> Iterator[Launch]:
    a, b = (side if side.is_dense() else View.new(side.shape) for side in (op.a, op.b))
    for dense, given in ((a, op.a), (b, op.b)):
        yield from assign(dense, given) if dense is not given else ()
    has_many_rows, is_large = a.shape[0] >= MANY_ROWS, b.size > LARGE_MATRIX
    prefetch = is_large and a.shape[0] >= SHORTEST_SPARSE  # fewer rows use too little of `b`
    options = {"prefetch": prefetch, "prefetch_rows": has_many_rows and is_large, "pairs": op.in_bf16}
    if is_large and not has_many_rows and b.shape[0] >= max(b.shape[1], SLABS * WORD):
        yield from _in_slabs(a, b, op.out, options)
        yield from finish(op.out, op.bias, op.relu)
        return
    columns = FEWEST_COLUMNS * math.ceil(MULTIPLIES_IN_A_TASK / (FEWEST_COLUMNS * a.size))
    roles, size = ("m//m/k/n", MANY_ROWS // 2) if has_many_rows else ("n//m/k/n", columns)
    views = [a, b, op.out, op.bias]
    yield from product_launches("mk,kn,mn,n", views, roles, size, SkipZerosKernel, relu=op.relu, **options)


def _in_slabs(a: View, b: View, out: View, options: dict[str, bool]) -> Iterator[Launch]:
    """Each task takes some rows of `b`, which come from memory faster than columns. Their sums are then added up."""
    rows = WORD * math.ceil(b.shape[0] / (WORD * SLABS))
    partial, whole = View.new((math.ceil(b.shape[0] / rows), *out.shape)), b.shape[0] // rows
    sums = [share for share in (partial[:whole], partial[whole:]) if share.size]
    for views in zip(cut(a, 1, rows), cut(b, 0, rows), sums, strict=True):
        yield from product_launches("tmk,tkn,tmn", views, "t/t/m/k/n", 1, SkipZerosKernel, **options)
    yield from assign(out, partial)


def _dot_products(op: MatMul) -> Iterator[Launch]:
    yield from assign(op.out.transpose()[:, :, None], op.b.transpose()[:, None] * op.a)
    yield from finish(op.out, op.bias, op.relu)
