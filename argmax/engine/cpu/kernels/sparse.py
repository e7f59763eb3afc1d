"""Products that skip the zeros after a ReLU.

They compare 64 elements at a time into a word of bits, and visit the bits that are set.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from argmax.engine.cpu.kernels.codegen import I64, Emitter, Index, Value, as_value, ravel, unravel
from argmax.engine.cpu.kernels.product import (
    BIAS,
    FLOATS_IN_A_CACHE_LINE,
    OUT,
    A,
    Axis,
    B,
    moved,
    multiply_add,
    rectified,
)
from argmax.engine.cpu.processor import Processor
from argmax.engine.plan.views import Contents, View

WORD = 64
VECTORS = 8  # in a row: enough independent sums to hide the latency of a multiply-add
FEWEST_COLUMNS = 64  # for skipping a zero to save more than finding it costs
ROWS_AHEAD = 4  # how early a row is asked for
SHORTEST_SPARSE = 16  # rows to share the cost of a transposed copy, and terms to share that of storing a row


def skipping_zeros_pays(a: View, columns: int) -> bool:
    return a.buffer.contents is Contents.MANY_ZEROS and columns >= FEWEST_COLUMNS


@dataclass(frozen=True)
class SkipZerosKernel:
    """`out[row] = the sum over depth of a[row, depth] * b[depth]`, for the elements of `a` that are not 0.

    A piece of `out[row]` stays in registers, and the 64 rows of `b` that go with a word stay in the nearest cache while
    all rows of `a` pass.
    """

    tasks: tuple[Axis, ...]
    outer: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    depth: tuple[Axis, ...]  # the last is dense in a
    columns: Axis  # dense in the others
    bias: bool = False
    relu: bool = False
    accumulate: bool = False  # add to what `out` holds
    prefetch: bool = False  # b comes from far memory, and which of its rows are read cannot be foreseen
    prefetch_rows: bool = False  # a and out come from far memory, in rows too far apart for the hardware to foresee
    pairs: bool = False  # as `pairing.py` makes them

    def emit(self, code: Emitter, cpu: Processor) -> None:
        around, sizes = [*self.tasks, *self.outer], [axis.size for axis in self.depth]
        with code.loops([axis.size for axis in self.outer]) as positions:
            places = [*unravel(code.task, [axis.size for axis in self.tasks]), *positions]
            operands = moved(code, [code.pointer(number) for number in range(3 + self.bias)], around, places)
            for (depth, length), (column, width) in self._blocks(code, VECTORS * cpu.lanes):
                corner = moved(code, operands, [*self.depth, self.columns], [*depth, column])
                self._block(code, corner, ravel(depth, sizes), length, vectors_of(width, cpu))

    def _blocks(self, code: Emitter, width: int) -> Iterator[tuple[Any, Any]]:
        """Each word with each piece of the columns. The shorter of `a` and `out` is the one that is read again."""
        if self.columns.size > math.prod(axis.size for axis in self.depth) and self.prefetch_rows:
            return ((word, piece) for piece in code.pieces(self.columns.size, width) for word in self._words(code))
        return ((word, piece) for word in self._words(code) for piece in code.pieces(self.columns.size, width))

    def _words(self, code: Emitter) -> Iterator[tuple[list[Index | int], int]]:
        """The place of each word's first term, and its length."""
        *slow, fast = self.depth
        with code.loops([axis.size for axis in slow]) as places:
            for start, length in code.pieces(fast.size, WORD):
                yield [*places, start], length

    def _block(
        self, code: Emitter, corner: list[Value], before: Index | int, length: int, vectors: list[tuple[int, int]]
    ) -> None:
        """Every row of a few columns, for the `length` terms that come after `before` others."""
        terms, width = math.prod(axis.size for axis in self.depth), sum(width for _, width in vectors)
        is_first, is_last = (code.builder.icmp_signed("==", as_value(before), I64(n)) for n in (0, terms - length))
        b, pitch = corner[B], self.depth[-1].strides[B]
        if pitch > width and math.prod(axis.size for axis in self.rows) >= SHORTEST_SPARSE:
            b, pitch = _packed(code, b, length, pitch, vectors), width
        with code.loops([axis.size for axis in self.rows]) as rows:
            if self.prefetch:
                self._prefetch_next_word(code, corner[B], rows[-1], width)
            row, sums = moved(code, corner, self.rows, rows), {}
            if self.prefetch_rows:
                self._prefetch_later_row(code, row, length, width)
            for at, lanes in vectors:
                held = code.load(code.at(row[OUT], at), lanes)
                sums[at] = code.variable(held)
            if not self.accumulate:
                with code.builder.if_then(is_first):
                    for at, lanes in vectors:
                        code.builder.store(code.constant(0.0, lanes), sums[at])
            _add_terms(code, row[A], length, lambda term: code.at(b, term * pitch), sums, self.pairs)
            with code.builder.if_then(is_last):
                for at, slot in sums.items():
                    bias = code.at(row[BIAS], at) if self.bias else None
                    code.builder.store(self._finished(code, code.builder.load(slot), bias), slot)
            for at, slot in sums.items():
                code.store(code.at(row[OUT], at), code.builder.load(slot))

    def _finished(self, code: Emitter, total: Value, bias: Value | None) -> Value:
        if bias is not None:
            total = code.builder.fadd(total, code.load(bias, total.type.count))
        return rectified(code, total) if self.relu else total

    def _prefetch_later_row(self, code: Emitter, row: list[Value], length: int, width: int) -> None:
        for operand, count in ((A, length), (OUT, width)):
            for line in range(0, count, FLOATS_IN_A_CACHE_LINE):
                code.prefetch(code.at(row[operand], ROWS_AHEAD * self.rows[-1].strides[operand] + line))

    def _prefetch_next_word(self, code: Emitter, b: Value, row: Index | int, width: int) -> None:
        """Each row of `a` asks for its share of the rows of `b` that go with the next word."""
        share = math.ceil(WORD / self.rows[-1].size)
        with code.loop(share) as number:
            ahead = code.at(b, ((row * share + number) % WORD + WORD) * self.depth[-1].strides[B])
            for line in range(0, width, FLOATS_IN_A_CACHE_LINE):
                code.prefetch(code.at(ahead, line))


def _packed(code: Emitter, b: Value, length: int, pitch: int, vectors: list[tuple[int, int]]) -> Value:
    """A dense copy of a block. Rows that lie a power of two apart would push each other out of the nearest cache."""
    width = sum(lanes for _, lanes in vectors)
    copy = code.scratch(length * width)
    with code.loop(length) as row:
        for at, lanes in vectors:
            code.store(code.at(copy, row * width + at), code.load(code.at(b, row * pitch + at), lanes))
    return copy


@dataclass(frozen=True)
class ShortSumsKernel:
    """`out[row] = the sum over depth of a[row, depth] * b[depth]`, for the elements of `a` that are not 0.

    It suits a convolution's weight gradient, whose sums are short and whose result is large: each sum is finished
    before it is stored.
    """

    tasks: tuple[Axis, ...]
    outer: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    depth: tuple[Axis, ...]  # together, dense in a
    columns: Axis  # dense in the other two
    accumulate: bool = False  # add to what `out` holds
    pairs: bool = False  # as `pairing.py` makes them

    def emit(self, code: Emitter, cpu: Processor) -> None:
        inner = [*self.outer, *self.rows]
        with code.loops([axis.size for axis in inner]) as positions:
            places = [*unravel(code.task, [axis.size for axis in self.tasks]), *positions]
            operands = moved(code, [code.pointer(number) for number in range(3)], [*self.tasks, *inner], places)
            for column, width in code.pieces(self.columns.size, VECTORS * cpu.lanes):
                self._piece(code, moved(code, operands, [self.columns], [column]), vectors_of(width, cpu))

    def _piece(self, code: Emitter, operands: list[Value], vectors: list[tuple[int, int]]) -> None:
        sums = {at: code.variable(code.constant(0.0, width)) for at, width in vectors}
        sizes = [axis.size for axis in self.depth]
        for start, length in code.pieces(math.prod(sizes), WORD):

            def row_of_b(term: Index, start: Index | int = start) -> Value:
                return moved(code, operands, self.depth, unravel(term + start, sizes))[B]

            _add_terms(code, code.at(operands[A], start), length, row_of_b, sums, self.pairs)
        for at, width in vectors:
            out, total = code.at(operands[OUT], at), code.builder.load(sums[at])
            code.store(out, code.builder.fadd(total, code.load(out, width)) if self.accumulate else total)


def vectors_of(width: int, cpu: Processor) -> list[tuple[int, int]]:
    """The start and the length of each vector in a row of that width."""
    return [(start, min(cpu.lanes, width - start)) for start in range(0, width, cpu.lanes)]


def _add_terms(
    code: Emitter, word: Value, length: int, row_of_b: Callable[[Index], Value], sums: dict[int, Value], pairs: bool
) -> None:
    """Add the terms of one word of `a` to the variables `sums`, each of which is keyed by its first column."""
    with nonzero_lanes(code, code.load(word, length)) as term:
        b = row_of_b(term)
        for at, slot in sums.items():
            total = code.builder.load(slot)
            factors = code.load(code.at(word, term), total.type.count, 0), code.load(code.at(b, at), total.type.count)
            code.builder.store(multiply_add(code, *factors, total, pairs), slot)


@contextlib.contextmanager
def nonzero_lanes(code: Emitter, vector: Value) -> Iterator[Index]:
    """A loop over the lanes that are not 0, lowest first."""
    builder = code.builder
    left = code.variable(code.nonzero_bits(vector))
    body, after = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(builder.icmp_unsigned("!=", builder.load(left), I64(0)), body, after)
    builder.position_at_end(body)
    word = builder.load(left)
    yield Index(builder, builder.cttz(word, ir.IntType(1)(1)))
    builder.store(rest := builder.and_(word, builder.sub(word, I64(1))), left)
    builder.cbranch(builder.icmp_unsigned("!=", rest, I64(0)), body, after)
    builder.position_at_end(after)
