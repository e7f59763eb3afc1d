"""Chooses the kernel launches for a matrix product."""

import math
from collections.abc import Iterator

from argmax.engine.cpu.kernels.product import tile_shape
from argmax.engine.cpu.kernels.sparse import (
    MIN_SPARSE_COLUMNS,
    MIN_SPARSE_LENGTH,
    WORD_BITS,
    SkipZerosKernel,
    skipping_zeros_pays,
)
from argmax.engine.cpu.kernels.transpose import SIDE
from argmax.engine.cpu.launches import (
    MULTIPLIES_PER_TASK,
    CpuLaunch,
    assign,
    epilogue,
    product_launches,
    split_into_tasks,
)
from argmax.engine.cpu.pairing import pack_pairs
from argmax.engine.cpu.processor import processor
from argmax.engine.plan.operations import MatMul, StackedMatMul, lies_by_rows
from argmax.engine.plan.rules.layers import LARGE_MATRIX
from argmax.engine.plan.views import View

MANY_ROWS = 256  # with at least this many rows, a product that skips zeros is split into tasks by rows
SLABS = 10  # the most parts of a product that is split by depth: more would feed more threads, and cost more to add up
FEW_ROWS = 2  # with at most this many rows, a product is faster as dot products than in register tiles


def matrix_product(op: MatMul) -> Iterator[CpuLaunch]:
    """The launches of a matrix product, with its bias and ReLU. They skip the zeros of `op.a` where that pays."""
    op, packing = pack_pairs(op)
    yield from packing
    yield from _sparse_product(op) if _can_skip_zeros(op.a, op.b) else _dense_product(op)


def stacked_product(op: StackedMatMul) -> Iterator[CpuLaunch]:
    """The launches of a batched matrix product, in which each task takes whole matrices."""
    b = op.b
    if not lies_by_rows(b):
        b = View.new(b.shape)
        yield from assign(b, op.b)
    matrices = math.ceil(MULTIPLIES_PER_TASK / (op.a[0].size * b.shape[2]))
    yield from product_launches("smk,skn,smn", [op.a, b, op.out], "s/s/m/k/n", matrices)


def _can_skip_zeros(a: View, b: View) -> bool:
    """Whether `a @ b` is faster with the kernel that skips the zeros of `a`.

    That kernel needs dense rows on both sides. Where that takes a transposed copy, `a` must have enough rows to share
    the copy's cost.
    """
    if not skipping_zeros_pays(a, b.shape[1]) or a.shape[1] < MIN_SPARSE_LENGTH:
        return False
    if a.is_dense() and b.is_dense():
        return True
    return a.shape[0] >= (MIN_SPARSE_LENGTH if b.is_dense() or b.size <= LARGE_MATRIX else MANY_ROWS)


def _dense_product(op: MatMul) -> Iterator[CpuLaunch]:
    """The launches of a matrix product that skips no zeros.

    The kernel's vectors run along the rows of `op.b`. Where those are not dense, the smaller side is transposed.
    """
    a = op.a
    b = op.b
    out = op.out
    bias_axis = "n"
    if not b.is_dense():
        if a.shape[0] <= FEW_ROWS and not op.in_bf16:
            yield from _dot_products(op)
            return
        if max(a.size, out.size) < b.size:  # outᵀ = bᵀ aᵀ, which also streams through a layer's weights once, in order
            a = op.b.transpose()
            b = op.a.transpose()
            out = op.out.transpose()
            bias_axis = "m"
        if not b.is_dense():
            strided = b
            b = View.new(strided.shape)
            yield from assign(b, strided)
    m, k = a.shape
    n = b.shape[1]
    height, vectors = tile_shape(n, processor())
    by_columns = b.size > max(a.size, out.size)  # each thread then reads only its part of the largest matrix
    unit = vectors * processor().lanes if by_columns else 2 * height
    others = m * k if by_columns else n * k  # multiplies for each column, or for each row
    size = unit * math.ceil(MULTIPLIES_PER_TASK / (unit * others))
    roles = f"{'n' if by_columns else 'm'}//m/k/n"
    prefetch = by_columns and b.size > LARGE_MATRIX
    yield from product_launches(
        f"mk,kn,mn,{bias_axis}", [a, b, out, op.bias], roles, size, relu=op.relu, prefetch=prefetch, pairs=op.in_bf16
    )


def _sparse_product(op: MatMul) -> Iterator[CpuLaunch]:
    """The launches of a matrix product that skips the zeros of `op.a`. A factor that is not dense is copied first."""
    a = op.a if op.a.is_dense() else View.new(op.a.shape)
    b = op.b if op.b.is_dense() or _is_transposed_in_kernel(op) else View.new(op.b.shape)
    for dense, given in ((a, op.a), (b, op.b)):
        if dense is not given:
            yield from assign(dense, given)
    has_many_rows = a.shape[0] >= MANY_ROWS
    is_large = b.size > LARGE_MATRIX
    prefetch = is_large and a.shape[0] >= MIN_SPARSE_LENGTH  # fewer rows use too little of `b`
    options = {"prefetch": prefetch, "prefetch_rows": has_many_rows and is_large, "pairs": op.in_bf16}
    if is_large and not has_many_rows and b.shape[0] >= max(b.shape[1], SLABS * WORD_BITS):
        yield from _split_depth_product(a, b, op.out, options)
        yield from epilogue(op.out, op.bias, op.relu)
        return
    columns = MIN_SPARSE_COLUMNS * math.ceil(MULTIPLIES_PER_TASK / (MIN_SPARSE_COLUMNS * a.size))
    roles = "m//m/k/n" if has_many_rows else "n//m/k/n"
    size = MANY_ROWS // 2 if has_many_rows else columns
    views = [a, b, op.out, op.bias]
    yield from product_launches("mk,kn,mn,n", views, roles, size, SkipZerosKernel, relu=op.relu, **options)


def _is_transposed_in_kernel(op: MatMul) -> bool:
    """Whether the kernel that skips zeros should read a transposed `op.b` in place, as a layer's backward pass has it.

    The kernel copies each block of `op.b` anyway, and can transpose it on the way, in whole squares. That pays where
    each block is copied only once, and is not fetched from far memory.
    """
    is_in_squares = op.b.is_dense((1, 0)) and not any(size % SIDE for size in op.b.shape)
    return is_in_squares and op.a.shape[0] < MANY_ROWS and op.b.size <= LARGE_MATRIX


def _split_depth_product(a: View, b: View, out: View, options: dict[str, bool]) -> Iterator[CpuLaunch]:
    """The launches of `out = a @ b` that skip zeros, split into tasks along the summed axis.

    Each task takes a slab of the rows of `b`, which come from memory faster than columns. The tasks' partial sums are
    then added up. `options` are switches of `SkipZerosKernel`, such as `prefetch`.
    """
    rows = WORD_BITS * math.ceil(b.shape[0] / (WORD_BITS * SLABS))
    partial = View.new((math.ceil(b.shape[0] / rows), *out.shape))
    whole = b.shape[0] // rows
    sums = [share for share in (partial[:whole], partial[whole:]) if share.size]
    for views in zip(split_into_tasks(a, 1, rows), split_into_tasks(b, 0, rows), sums, strict=True):
        yield from product_launches("tmk,tkn,tmn", views, "t/t/m/k/n", 1, SkipZerosKernel, **options)
    yield from assign(out, partial)


def _dot_products(op: MatMul) -> Iterator[CpuLaunch]:
    """The launches of a matrix product as one elementwise multiplication with a sum, which needs no transposed copy."""
    yield from assign(op.out.transpose()[:, :, None], op.b.transpose()[:, None] * op.a)
    yield from epilogue(op.out, op.bias, op.relu)
