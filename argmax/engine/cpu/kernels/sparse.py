"""Product kernels that skip the zeros in one factor, such as those after a ReLU.

They compare 64 elements at a time with zero, into a word of bits, and visit the bits that are set. "A word" of a factor
means those 64 elements.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from llvmlite import ir

from argmax.engine.cpu.kernels.codegen import I64, Emitter, Index, IRValue, as_value, ravel, unravel
from argmax.engine.cpu.kernels.product import (
    BIAS,
    FLOATS_PER_CACHE_LINE,
    OUT,
    A,
    Axis,
    B,
    apply_relu,
    multiply_add,
    offset_pointers,
)
from argmax.engine.cpu.kernels.transpose import SIDE, transpose
from argmax.engine.cpu.processor import Processor
from argmax.engine.plan.views import ContentHint, View

WORD_BITS = 64
ACCUMULATORS = 8  # vectors of results in registers: enough independent sums to hide the latency of a multiply-add
MAX_ACCUMULATORS = 12  # leaves registers for a factor
MAX_BLOCK_COLUMNS = 96  # 64 rows of so many columns still fit the nearest cache
MAX_LISTED_MASKS = 1024  # they lie on the stack
MIN_SPARSE_COLUMNS = 64  # with fewer columns, skipping a zero saves less than finding it costs
PREFETCH_DISTANCE = 4  # how many rows early a row is prefetched
MIN_SPARSE_LENGTH = 16  # the fewest rows that repay a copy of a factor, and the fewest terms that repay storing a row

_Word: TypeAlias = tuple[list[Index | int], int]
"""Up to 64 consecutive terms of a sum: the first one's position along each depth axis, and their count."""

_Piece: TypeAlias = tuple[Index | int, int]
"""Consecutive columns of a product: the first one's position, and their count."""


def skipping_zeros_pays(a: View, columns: int) -> bool:
    """Whether a product's factor `a` is likely to hold many zeros, and the result is wide enough to gain by them."""
    return a.buffer.contents is ContentHint.MANY_ZEROS and columns >= MIN_SPARSE_COLUMNS


@dataclass(frozen=True)
class SkipZerosKernel:
    """Computes the product `out[row] = sum over depth of a[row, depth] * b[depth]`, skipping the zeros of `a`.

    The tile is one row high, since each row has its zeros elsewhere, and `ACCUMULATORS` vectors wide, to hide the
    latency of a multiply-add. It takes 64 terms at a time, one for each bit of a mask. Their 64 rows of `b` stay in the
    nearest cache while all rows of `a` pass.
    """

    tasks: tuple[Axis, ...]
    outer: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    depth: tuple[Axis, ...]  # summed over; the last is dense in a
    columns: Axis  # dense in out and the bias, and in b unless the depth is
    bias: bool = False
    relu: bool = False
    accumulate: bool = False  # add to what `out` holds
    prefetch: bool = False  # b comes from far memory, and which of its rows are read cannot be foreseen
    prefetch_rows: bool = False  # a and out come from far memory, in rows too far apart for the hardware to foresee
    pairs: bool = False  # a and b hold packed bfloat16 pairs, as `pairing.py` makes them

    def emit(self, code: Emitter, cpu: Processor) -> None:
        around = [*self.tasks, *self.outer]
        sizes = [axis.size for axis in self.depth]
        with code.loops([axis.size for axis in self.outer]) as positions:
            places = [*unravel(code.task, [axis.size for axis in self.tasks]), *positions]
            pointers = [code.pointer(number) for number in range(4 if self.bias else 3)]
            operands = offset_pointers(code, pointers, around, places)
            for (depth, length), (column, width), masks in self._blocks(code, operands, self._width(cpu)):
                corner = offset_pointers(code, operands, [*self.depth, self.columns], [*depth, column])
                self._block(code, corner, ravel(depth, sizes), length, vector_spans(width, cpu), masks)

    @property
    def _row_count(self) -> int:
        return math.prod(axis.size for axis in self.rows)

    def _width(self, cpu: Processor) -> int:
        """The columns in a tile. A few more than usual are taken along, since they would cost a whole further pass."""
        widest = min(MAX_ACCUMULATORS * cpu.lanes, MAX_BLOCK_COLUMNS)
        return self.columns.size if self.columns.size <= widest else ACCUMULATORS * cpu.lanes

    def _blocks(self, code: Emitter, operands: list[IRValue], width: int) -> Iterator[tuple[_Word, _Piece, IRValue]]:
        """Emit the loops over blocks of 64 terms by `width` columns, and yield each one's terms, columns and masks.

        With `prefetch_rows`, the loops are nested so that the smaller of `a` and `out` is the one that is read again.
        """
        if self.columns.size > math.prod(axis.size for axis in self.depth) and self.prefetch_rows:
            for piece in code.pieces(self.columns.size, width):
                yield from ((word, piece, None) for word in self._words(code))
            return
        for word in self._words(code):
            masks = self._find_masks(code, operands, word)
            yield from ((word, piece, masks) for piece in code.pieces(self.columns.size, width))

    def _find_masks(self, code: Emitter, operands: list[IRValue], word: _Word) -> IRValue:
        """Emit a pass that lists each row's mask of nonzero terms in one word, and return a pointer to the list.

        A row's sum then starts without waiting for the vector unit to finish the row before. The result is None where
        the rows are too many, or come from far memory, and each is then compared with zero in its turn.
        """
        if self.prefetch_rows or self._row_count > MAX_LISTED_MASKS:
            return None
        depth, length = word
        sizes = [axis.size for axis in self.rows]
        masks = code.builder.bitcast(code.scratch(2 * self._row_count), I64.as_pointer())
        with code.loops(sizes) as rows:
            terms = offset_pointers(code, operands, [*self.depth, *self.rows], [*depth, *rows])[A]
            code.builder.store(code.nonzero_bits(code.load(terms, length)), code.at(masks, ravel(rows, sizes)))
        return masks

    def _words(self, code: Emitter) -> Iterator[_Word]:
        """Emit the loops over the summed axes, 64 terms at a time, and yield each group's position and length."""
        *slow, fast = self.depth
        with code.loops([axis.size for axis in slow]) as places:
            for start, length in code.pieces(fast.size, WORD_BITS):
                yield [*places, start], length

    def _block(
        self,
        code: Emitter,
        corner: list[IRValue],
        before: Index | int,
        length: int,
        vectors: list[tuple[int, int]],
        masks: IRValue,
    ) -> None:
        """Emit the loop over all rows that adds one block of terms to one piece of the result's columns.

        Args:
            code: The kernel being written.
            corner: The operands' pointers at the block's first term and first column.
            before: How many terms of the sum come before the block.
            length: How many terms the block has.
            vectors: The start and the lanes of each vector of columns.
            masks: What `_find_masks` gave for the block's terms.
        """
        terms = math.prod(axis.size for axis in self.depth)
        width = sum(width for _, width in vectors)
        is_first = code.builder.icmp_signed("==", as_value(before), I64(0))
        is_last = code.builder.icmp_signed("==", as_value(before), I64(terms - length))
        b = corner[B]
        pitch = self.depth[-1].strides[B]
        _, lanes = vectors[0]
        if self.columns.strides[B] > 1:
            b = _pack_transposed_block(code, b, length, width, self.columns.strides[B])
            pitch = width
        elif (pitch > width or pitch % lanes) and self._row_count >= MIN_SPARSE_LENGTH:
            b = _pack_block(code, b, length, pitch, vectors)
            pitch = lanes * len(vectors)
        with code.loops([axis.size for axis in self.rows]) as rows:
            if self.prefetch:
                self._prefetch_next_word(code, corner[B], rows[-1], width)
            row = offset_pointers(code, corner, self.rows, rows)
            sums: dict[int, IRValue] = {}
            if self.prefetch_rows:
                self._prefetch_later_row(code, row, length, width)
            for at, lanes in vectors:
                held = code.load(code.at(row[OUT], at), lanes)
                sums[at] = code.variable(held)
            if not self.accumulate:
                with code.builder.if_then(is_first):
                    for at, lanes in vectors:
                        code.builder.store(code.constant(0.0, lanes), sums[at])
            if masks is None:
                mask = code.nonzero_bits(code.load(row[A], length))
            else:
                mask = code.builder.load(code.at(masks, ravel(rows, [axis.size for axis in self.rows])))
            _add_terms(code, row[A], mask, lambda term: code.at(b, term * pitch), sums, self.pairs)
            with code.builder.if_then(is_last):
                for at, slot in sums.items():
                    bias = code.at(row[BIAS], at) if self.bias else None
                    code.builder.store(self._epilogue(code, code.builder.load(slot), bias), slot)
            for at, slot in sums.items():
                code.store(code.at(row[OUT], at), code.builder.load(slot))

    def _epilogue(self, code: Emitter, total: IRValue, bias: IRValue | None) -> IRValue:
        if bias is not None:
            total = code.builder.fadd(total, code.load(bias, total.type.count))
        return apply_relu(code, total) if self.relu else total

    def _prefetch_later_row(self, code: Emitter, row: list[IRValue], length: int, width: int) -> None:
        for operand, count in ((A, length), (OUT, width)):
            for line in range(0, count, FLOATS_PER_CACHE_LINE):
                code.prefetch(code.at(row[operand], PREFETCH_DISTANCE * self.rows[-1].strides[operand] + line))

    def _prefetch_next_word(self, code: Emitter, b: IRValue, row: Index | int, width: int) -> None:
        """Prefetch some of the 64 rows of `b` that the next block of terms needs. Each `row` of `a` takes a share."""
        share = math.ceil(WORD_BITS / self.rows[-1].size)
        with code.loop(share) as number:
            ahead = code.at(b, ((row * share + number) % WORD_BITS + WORD_BITS) * self.depth[-1].strides[B])
            for line in range(0, width, FLOATS_PER_CACHE_LINE):
                code.prefetch(code.at(ahead, line))


def _pack_block(code: Emitter, b: IRValue, length: int, pitch: int, vectors: list[tuple[int, int]]) -> IRValue:
    """Copy `length` rows of the factor `b`, which lie `pitch` elements apart, to rows of whole vectors on the stack.

    Rows that lie a power of two apart would push each other out of the nearest cache, and the vectors of rows that lie
    no whole number of vectors apart would straddle cache lines. `vectors` has the first column and the lanes of each
    vector to copy from a row. Returns a pointer to the block.
    """
    width = vectors[0][1] * len(vectors)
    copy = code.scratch(length * width)
    with code.loop(length) as row:
        for at, lanes in vectors:
            code.store(code.at(copy, row * width + at), code.load(code.at(b, row * pitch + at), lanes))
    return copy


def _pack_transposed_block(code: Emitter, b: IRValue, length: int, width: int, pitch: int) -> IRValue:
    """Like `_pack_block`, for a `b` with dense columns that lie `pitch` apart. Both sizes are multiples of `SIDE`."""
    copy = code.scratch(length * width)
    with code.loop(width // SIDE) as strip:  # so that each cache line of `b` is used up at once
        column = strip * SIDE
        transpose(code, code.at(copy, column), code.at(b, column * pitch), (length, SIDE), width, pitch)
    return copy


@dataclass(frozen=True)
class ShortSumsKernel:
    """Computes `out[row] = sum over depth of a[row, depth] * b[depth]` for short sums, skipping the zeros of `a`.

    It suits a convolution's weight gradient, whose sums are short and whose result is large: each sum is finished
    before it is stored. The tile is one row high, since each row has its zeros elsewhere, and `ACCUMULATORS` vectors
    wide, to hide the latency of a multiply-add.
    """

    tasks: tuple[Axis, ...]
    outer: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    depth: tuple[Axis, ...]  # summed over; taken together, they are dense in a
    columns: Axis  # dense in b and out
    accumulate: bool = False  # add to what `out` holds
    pairs: bool = False  # a and b hold packed bfloat16 pairs, as `pairing.py` makes them

    def emit(self, code: Emitter, cpu: Processor) -> None:
        inner = [*self.outer, *self.rows]
        with code.loops([axis.size for axis in inner]) as positions:
            places = [*unravel(code.task, [axis.size for axis in self.tasks]), *positions]
            operands = offset_pointers(
                code, [code.pointer(number) for number in range(3)], [*self.tasks, *inner], places
            )
            for column, width in code.pieces(self.columns.size, ACCUMULATORS * cpu.lanes):
                self._piece(code, offset_pointers(code, operands, [self.columns], [column]), vector_spans(width, cpu))

    def _piece(self, code: Emitter, operands: list[IRValue], vectors: list[tuple[int, int]]) -> None:
        """Emit the whole sum for some vectors of one row of the result, and store them.

        `operands` has the operands' pointers for that row, and `vectors` the first column and the lanes of each vector.
        """
        sums = {at: code.variable(code.constant(0.0, width)) for at, width in vectors}
        sizes = [axis.size for axis in self.depth]
        for start, length in code.pieces(math.prod(sizes), WORD_BITS):

            def row_of_b(term: Index, start: Index | int = start) -> IRValue:
                return offset_pointers(code, operands, self.depth, unravel(term + start, sizes))[B]

            word = code.at(operands[A], start)
            _add_terms(code, word, code.nonzero_bits(code.load(word, length)), row_of_b, sums, self.pairs)
        for at, width in vectors:
            out = code.at(operands[OUT], at)
            total = code.builder.load(sums[at])
            code.store(out, code.builder.fadd(total, code.load(out, width)) if self.accumulate else total)


def vector_spans(width: int, cpu: Processor) -> list[tuple[int, int]]:
    """The start and the length of each vector that it takes to cover a row of `width` floats."""
    return [(start, min(cpu.lanes, width - start)) for start in range(0, width, cpu.lanes)]


def _add_terms(
    code: Emitter,
    word: IRValue,
    mask: IRValue,
    row_of_b: Callable[[Index], IRValue],
    sums: dict[int, IRValue],
    pairs: bool,
) -> None:
    """Emit the loop that adds `word[term] * row_of_b(term)` to `sums`, for each term whose bit is set in `mask`.

    `word` points into the sparse factor. `sums` has a variable for each vector of results, keyed by its first column.
    With `pairs`, each element of both factors is a packed pair of bfloat16.
    """
    with _set_bits(code, mask) as term:
        b = row_of_b(term)
        for at, slot in sums.items():
            total = code.builder.load(slot)
            a_element = code.load(code.at(word, term), total.type.count, 0)
            b_vector = code.load(code.at(b, at), total.type.count)
            code.builder.store(multiply_add(code, a_element, b_vector, total, pairs), slot)


def nonzero_lanes(code: Emitter, vector: IRValue) -> contextlib.AbstractContextManager[Index]:
    """Emit a loop around the `with` block's code that gives the index of each nonzero lane, lowest first."""
    return _set_bits(code, code.nonzero_bits(vector))


@contextlib.contextmanager
def _set_bits(code: Emitter, mask: IRValue) -> Iterator[Index]:
    """Emit a loop around the `with` block's code that gives the index of each set bit of a word, lowest first."""
    builder = code.builder
    left = code.variable(mask)
    body = builder.append_basic_block()
    after = builder.append_basic_block()
    builder.cbranch(builder.icmp_unsigned("!=", builder.load(left), I64(0)), body, after)
    builder.position_at_end(body)
    word = builder.load(left)
    yield Index(builder, builder.cttz(word, ir.IntType(1)(1)))
    rest = builder.and_(word, builder.sub(word, I64(1)))  # clears the lowest bit that is set
    builder.store(rest, left)
    builder.cbranch(builder.icmp_unsigned("!=", rest, I64(0)), body, after)
    builder.position_at_end(after)
