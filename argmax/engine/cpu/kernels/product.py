"""The kernel behind matrix products and all three directions of a convolution.

It computes `out[row, column] = sum over depth of a[row, depth] * b[depth, column]`, where rows and depth may each be
several axes with any strides, so a convolution reads its windows in place, with no im2col. A tile of results stays in
vector registers through the whole sum: each step loads a few vectors of `b`, and multiplies them by one element of `a`
for each row.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from argmax.engine.cpu.kernels import bfloat16
from argmax.engine.cpu.kernels.codegen import Emitter, Index, IRValue, unravel
from argmax.engine.cpu.processor import Processor

A, B, OUT, BIAS = range(4)  # the operands' numbers
FLOATS_PER_CACHE_LINE = 16
MAX_TILE_ROWS = 14
MAX_ROW_POINTERS = 12  # as many as fit in registers, for a tile whose rows are no fixed distance apart


class Axis(NamedTuple):
    """One loop of a product: its length, and how many elements each operand advances at each step."""

    size: int
    strides: tuple[int, ...]  # in a, b, out and the bias


def tile_shape(columns: int, cpu: Processor) -> tuple[int, int]:
    """The (rows, vectors) of the tile of results that `ProductKernel` keeps in registers.

    It is the largest tile that leaves registers for one row of the right factor and one element of the left. That is
    6 x 4 with 32 registers and 6 x 2 with 16: enough independent sums to hide the latency of a multiply-add, with fewer
    loads than multiplies. Results with few `columns` get taller tiles, up to MAX_TILE_ROWS.
    """
    vectors = min(math.ceil(columns / cpu.lanes), cpu.registers // 8)
    return min((cpu.registers - vectors - 1) // vectors, MAX_TILE_ROWS), vectors


@dataclass(frozen=True)
class ProductKernel:
    """Computes the dense product `out[row, column] = sum over depth of a[row, depth] * b[depth, column]`.

    A tile of results stays in registers through the whole sum. It is as large as the registers allow, up to 6 rows of 4
    vectors for wide results, so that there are fewer loads than multiplies and enough independent sums to hide the
    latency of a multiply-add.
    """

    tasks: tuple[Axis, ...]  # shared among threads
    outer: tuple[Axis, ...]  # looped over within a task
    rows: tuple[Axis, ...]
    depth: tuple[Axis, ...]  # summed over
    columns: Axis  # dense in b
    bias: bool = False
    relu: bool = False
    accumulate: bool = False  # add to what `out` holds
    prefetch: bool = False  # b comes from far memory, in rows too short for the hardware to foresee
    pairs: bool = False  # a and b hold packed bfloat16 pairs, as `pairing.py` makes them

    def emit(self, code: Emitter, cpu: Processor) -> None:
        operands = [code.pointer(number) for number in range(4 if self.bias else 3)]
        operands = offset_pointers(code, operands, self.tasks, unravel(code.task, [axis.size for axis in self.tasks]))
        height, vectors = tile_shape(self.columns.size, cpu)
        with code.loops([axis.size for axis in self.outer]) as positions:
            operands = offset_pointers(code, operands, self.outer, positions)
            for column, width in code.pieces(self.columns.size, vectors * cpu.lanes):
                widths = [min(cpu.lanes, width - start) for start in range(0, width, cpu.lanes)]
                self._panel(code, offset_pointers(code, operands, [self.columns], [column]), height, widths)

    def _panel(self, code: Emitter, operands: list[IRValue], height: int, widths: list[int]) -> None:
        """Emit the product for all rows of one tile's width of columns, in tiles of nearly equal height.

        `height` is the most rows in a tile, and `widths` has the lanes of each vector in a row.
        """
        sizes = [axis.size for axis in self.rows]
        total = math.prod(sizes)
        even = max(rows for rows in range(1, height + 1) if sizes[-1] % rows == 0)
        if even >= 0.65 * min(height, total, MAX_ROW_POINTERS):  # no tile then crosses the end of the last row axis
            with code.loop(total // even) as tile:
                corner = offset_pointers(code, operands, self.rows, unravel(tile * even, sizes))
                self._tile(code, [offset_pointers(code, corner, self.rows[-1:], [row]) for row in range(even)], widths)
            return
        tiles = math.ceil(total / min(height, MAX_ROW_POINTERS))
        short, tall_tiles = divmod(total, tiles)
        for first, count, rows in ((0, tall_tiles, short + 1), (tall_tiles * (short + 1), tiles - tall_tiles, short)):
            if count:
                with code.loop(count) as tile:
                    positions = [unravel(tile * rows + (first + row), sizes) for row in range(rows)]
                    self._tile(code, [offset_pointers(code, operands, self.rows, at) for at in positions], widths)

    def _tile(self, code: Emitter, rows: list[list[IRValue]], widths: list[int]) -> None:
        """Emit the whole sum for one tile of results. `rows` has the operands' pointers for each of its rows."""
        builder = code.builder
        starts = [sum(widths[:vector]) for vector in range(len(widths))]
        sums = [[code.variable(code.constant(0.0, width)) for width in widths] for _ in rows]
        *slow, fast = self.depth
        unroll = fast.size if fast.size <= 8 else 4
        with code.loops([axis.size for axis in slow]) as positions:
            for start, count in code.pieces(fast.size, unroll):
                here = [offset_pointers(code, row[:OUT], self.depth, [*positions, start]) for row in rows]
                for step in range(count):
                    if self.rows[-1].strides[A] > fast.strides[A]:
                        # Without the fence, LLVM keeps an element that another row needs some steps later, and runs
                        # out of registers.
                        builder.fence("seq_cst", "singlethread")
                    b = code.at(here[0][B], step * fast.strides[B])
                    vectors = [code.load(code.at(b, at), width) for at, width in zip(starts, widths, strict=True)]
                    if self.prefetch:
                        for line in range(0, sum(widths), FLOATS_PER_CACHE_LINE):
                            code.prefetch(code.at(b, sum(widths) + line))
                    for row, slots in zip(here, sums, strict=True):
                        a = {width: code.load(code.at(row[A], step * fast.strides[A]), width, 0) for width in widths}
                        for slot, vector, width in zip(slots, vectors, widths, strict=True):
                            builder.store(multiply_add(code, a[width], vector, builder.load(slot), self.pairs), slot)
        for row, slots in zip(rows, sums, strict=True):
            for slot, start in zip(slots, starts, strict=True):
                self._epilogue(code, offset_pointers(code, row, [self.columns], [start]), builder.load(slot))

    def _epilogue(self, code: Emitter, operands: list[IRValue], result: IRValue) -> None:
        """Store one vector of a product's sums, after whichever of the bias, accumulation and ReLU are asked for.

        `result` is the vector of sums, and `operands` has the operands' pointers at its first element.
        """
        builder = code.builder
        width = result.type.count
        strides = self.columns.strides
        if self.bias:
            result = builder.fadd(result, code.load(operands[BIAS], width, strides[BIAS]))
        if self.accumulate:
            result = builder.fadd(result, code.load(operands[OUT], width, strides[OUT]))
        code.store(operands[OUT], apply_relu(code, result) if self.relu else result, strides[OUT])


def multiply_add(code: Emitter, a: IRValue, b: IRValue, total: IRValue, pairs: bool) -> IRValue:
    """Emit `a * b + total` on vectors, and return the result.

    With `pairs`, each lane of `a` and `b` holds two bfloat16, and the lane's result is `total + a0 * b0 + a1 * b1`.
    """
    return bfloat16.add_products(code, a, b, total) if pairs else code.math("fmuladd", a, b, total)


def apply_relu(code: Emitter, x: IRValue) -> IRValue:
    """Emit the ReLU of a vector, in which a NaN stays a NaN."""
    zero = code.constant(0.0, x.type.count)
    return code.builder.select(code.builder.fcmp_ordered(">", zero, x), zero, x)


def offset_pointers(
    code: Emitter, operands: list[IRValue], axes: Sequence[Axis], positions: Sequence[Index | int]
) -> list[IRValue]:
    """The operands' pointers, moved to `positions` along `axes`."""
    moves = list(zip(axes, positions, strict=True))
    return [
        code.at(pointer, sum((position * axis.strides[number] for axis, position in moves if axis.strides[number]), 0))
        for number, pointer in enumerate(operands)
    ]
