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

from argmax.engine.cpu.kernels import bfloat16 as bfloat
from argmax.engine.cpu.kernels.codegen import Emitter, Index, Value, unravel
from argmax.engine.cpu.processor import Processor

A, B, OUT, BIAS = range(4)
FLOATS_IN_A_CACHE_LINE = 16
MOST_ROWS = 14  # of a tile
MOST_ADDRESSES = 12  # that fit in registers, for rows that are no fixed distance apart


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # in a, b, out and the bias


def tile_shape(columns: int, cpu: Processor) -> tuple[int, int]:
    """(rows, vectors) of the largest tile that leaves registers for one row of `b` and one element of `a`.

    That is 6 x 4 with 32 registers and 6 x 2 with 16: enough independent sums to hide the latency of a multiply-add,
    with fewer loads than multiplies. Narrow results get taller tiles, up to MOST_ROWS.
    """
    vectors = min(math.ceil(columns / cpu.lanes), cpu.registers // 8)
    return min((cpu.registers - vectors - 1) // vectors, MOST_ROWS), vectors


@dataclass(frozen=True)
class ProductKernel:
    tasks: tuple[Axis, ...]  # shared among threads
    outer: tuple[Axis, ...]  # looped over within a task
    rows: tuple[Axis, ...]
    depth: tuple[Axis, ...]
    columns: Axis  # dense in b
    bias: bool = False
    relu: bool = False
    accumulate: bool = False  # add to what `out` holds
    prefetch: bool = False  # b comes from far memory, in rows too short for the hardware to foresee
    pairs: bool = False  # as `pairing.py` makes them

    def emit(self, code: Emitter, cpu: Processor) -> None:
        operands = [code.pointer(number) for number in range(3 + self.bias)]
        operands = moved(code, operands, self.tasks, unravel(code.task, [axis.size for axis in self.tasks]))
        height, vectors = tile_shape(self.columns.size, cpu)
        with code.loops([axis.size for axis in self.outer]) as positions:
            operands = moved(code, operands, self.outer, positions)
            for column, width in code.pieces(self.columns.size, vectors * cpu.lanes):
                widths = [min(cpu.lanes, width - start) for start in range(0, width, cpu.lanes)]
                self._panel(code, moved(code, operands, [self.columns], [column]), height, widths)

    def _panel(self, code: Emitter, operands: list[Value], height: int, widths: list[int]) -> None:
        """Every row of a few columns, in tiles of nearly equal height."""
        sizes = [axis.size for axis in self.rows]
        total = math.prod(sizes)
        even = max(rows for rows in range(1, height + 1) if sizes[-1] % rows == 0)
        if even >= 0.65 * min(height, total, MOST_ADDRESSES):  # tiles within the last axis
            with code.loop(total // even) as tile:
                corner = moved(code, operands, self.rows, unravel(tile * even, sizes))
                self._tile(code, [moved(code, corner, self.rows[-1:], [row]) for row in range(even)], widths)
            return
        tiles = math.ceil(total / min(height, MOST_ADDRESSES))
        short, tall_tiles = divmod(total, tiles)
        for first, count, rows in ((0, tall_tiles, short + 1), (tall_tiles * (short + 1), tiles - tall_tiles, short)):
            if count:
                with code.loop(count) as tile:
                    positions = [unravel(tile * rows + (first + row), sizes) for row in range(rows)]
                    self._tile(code, [moved(code, operands, self.rows, at) for at in positions], widths)

    def _tile(self, code: Emitter, rows: list[list[Value]], widths: list[int]) -> None:
        builder = code.builder
        starts = [sum(widths[:vector]) for vector in range(len(widths))]
        sums = [[code.variable(code.constant(0.0, width)) for width in widths] for _ in rows]
        *slow, fast = self.depth
        unroll = fast.size if fast.size <= 8 else 4
        with code.loops([axis.size for axis in slow]) as positions:
            for start, count in code.pieces(fast.size, unroll):
                here = [moved(code, row[:OUT], self.depth, [*positions, start]) for row in rows]
                for step in range(count):
                    if self.rows[-1].strides[A] > fast.strides[A]:
                        # Or LLVM keeps an element that another row needs some steps later, and runs out of registers.
                        builder.fence("seq_cst", "singlethread")
                    b = code.at(here[0][B], step * fast.strides[B])
                    vectors = [code.load(code.at(b, at), width) for at, width in zip(starts, widths, strict=True)]
                    if self.prefetch:
                        for line in range(0, sum(widths), FLOATS_IN_A_CACHE_LINE):
                            code.prefetch(code.at(b, sum(widths) + line))
                    for row, slots in zip(here, sums, strict=True):
                        a = {width: code.load(code.at(row[A], step * fast.strides[A]), width, 0) for width in widths}
                        for slot, vector, width in zip(slots, vectors, widths, strict=True):
                            builder.store(multiply_add(code, a[width], vector, builder.load(slot), self.pairs), slot)
        for row, slots in zip(rows, sums, strict=True):
            for slot, start in zip(slots, starts, strict=True):
                self._finish(code, moved(code, row, [self.columns], [start]), builder.load(slot))

    def _finish(self, code: Emitter, operands: list[Value], result: Value) -> None:
        builder, width, strides = code.builder, result.type.count, self.columns.strides
        if self.bias:
            result = builder.fadd(result, code.load(operands[BIAS], width, strides[BIAS]))
        if self.accumulate:
            result = builder.fadd(result, code.load(operands[OUT], width, strides[OUT]))
        code.store(operands[OUT], rectified(code, result) if self.relu else result, strides[OUT])


def multiply_add(code: Emitter, a: Value, b: Value, total: Value, pairs: bool) -> Value:
    return bfloat.add_products(code, a, b, total) if pairs else code.math("fmuladd", a, b, total)


def rectified(code: Emitter, x: Value) -> Value:
    """A ReLU, in which a NaN stays a NaN."""
    zero = code.constant(0.0, x.type.count)
    return code.builder.select(code.builder.fcmp_ordered(">", zero, x), zero, x)


def moved(code: Emitter, operands: list[Value], axes: Sequence[Axis], positions: Sequence[Index | int]) -> list[Value]:
    """The operands' pointers, moved to `positions` along `axes`."""
    moves = list(zip(axes, positions, strict=True))
    return [
        code.at(pointer, sum((position * axis.strides[number] for axis, position in moves if axis.strides[number]), 0))
        for number, pointer in enumerate(operands)
    ]
