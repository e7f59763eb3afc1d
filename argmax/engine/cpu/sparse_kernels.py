"""Products that skip what adds nothing: the zeros after a ReLU, and the pixels that equal a game's background.

All compare 64 elements at a time into a word of bits, and visit the bits that are set.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from llvmlite import ir

from argmax.engine.cpu.codegen import I64, Emitter, Index, Value, as_value, unravel
from argmax.engine.cpu.processor import Processor
from argmax.engine.cpu.product_kernel import FLOATS_IN_A_CACHE_LINE, OUT, A, Axis, B, moved
from argmax.engine.plan.views import Contents, View

WORD = 64
VECTORS = 8  # in a row: enough independent sums to hide the latency of a multiply-add
FEWEST_COLUMNS = 64  # for skipping a zero to save more than finding it costs
SHORTEST_SPARSE = 16  # rows to share the cost of a transposed copy, and terms to share that of storing a row


def skipping_zeros_pays(a: View, columns: int) -> bool:
    return a.buffer.contents is Contents.MANY_ZEROS and columns >= FEWEST_COLUMNS


@dataclass(frozen=True)
class SkipZerosKernel:
    """`out[row] += a[row, depth] * b[depth]`, for the elements of `a` that are not 0.

    A piece of `out[row]` stays in registers, and the 64 rows of `b` that go with a word stay in the nearest cache while
    all rows of `a` pass.
    """

    tasks: tuple[Axis, ...]
    outer: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    depth: tuple[Axis, ...]  # one axis, dense in a
    columns: Axis  # dense in the other two
    prefetch: bool = False  # b comes from far memory, and which of its rows are read cannot be foreseen

    def emit(self, code: Emitter, cpu: Processor) -> None:
        (depth,), around = self.depth, [*self.tasks, *self.outer]
        with code.loops([axis.size for axis in self.outer]) as positions:
            places = [*unravel(code.task, [axis.size for axis in self.tasks]), *positions]
            operands = moved(code, [code.pointer(number) for number in range(3)], around, places)
            for start, length in code.pieces(depth.size, WORD):
                for column, width in code.pieces(self.columns.size, VECTORS * cpu.lanes):
                    corner = moved(code, operands, [depth, self.columns], [start, column])
                    with code.loops([axis.size for axis in self.rows]) as rows:
                        if self.prefetch:
                            self._prefetch_next_word(code, corner[B], rows[-1], width)
                        self._row(code, moved(code, corner, self.rows, rows), length, _vectors(width, cpu))

    def _prefetch_next_word(self, code: Emitter, b: Value, row: Index | int, width: int) -> None:
        """Each row of `a` asks for its share of the rows of `b` that go with the next word."""
        share = math.ceil(WORD / self.rows[-1].size)
        with code.loop(share) as number:
            ahead = code.at(b, (row * share + number + WORD) * self.depth[0].strides[B])
            for line in range(0, width, FLOATS_IN_A_CACHE_LINE):
                code.prefetch(code.at(ahead, line))

    def _row(self, code: Emitter, operands: list[Value], length: int, vectors: list[tuple[int, int]]) -> None:
        sums = {at: code.variable(code.load(code.at(operands[OUT], at), width)) for at, width in vectors}
        _add_terms(code, operands, self.depth, 0, length, sums)
        for at, slot in sums.items():
            code.store(code.at(operands[OUT], at), code.builder.load(slot))


@dataclass(frozen=True)
class ShortSumsKernel:
    """`out[row] = the sum over depth of a[row, depth] * b[depth]`, for the elements of `a` that are not 0.

    It suits a weight gradient, whose sums are short and whose result is large: each is finished before it is stored.
    """

    tasks: tuple[Axis, ...]
    outer: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    depth: tuple[Axis, ...]  # together, dense in a
    columns: Axis  # dense in the other two
    accumulate: bool = False  # add to what `out` holds

    def emit(self, code: Emitter, cpu: Processor) -> None:
        inner = [*self.outer, *self.rows]
        with code.loops([axis.size for axis in inner]) as positions:
            places = [*unravel(code.task, [axis.size for axis in self.tasks]), *positions]
            operands = moved(code, [code.pointer(number) for number in range(3)], [*self.tasks, *inner], places)
            for column, width in code.pieces(self.columns.size, VECTORS * cpu.lanes):
                self._piece(code, moved(code, operands, [self.columns], [column]), _vectors(width, cpu))

    def _piece(self, code: Emitter, operands: list[Value], vectors: list[tuple[int, int]]) -> None:
        sums = {at: code.variable(code.constant(0.0, width)) for at, width in vectors}
        for start, length in code.pieces(math.prod(axis.size for axis in self.depth), WORD):
            _add_terms(code, operands, self.depth, start, length, sums)
        for at, width in vectors:
            out, total = code.at(operands[OUT], at), code.builder.load(sums[at])
            code.store(out, code.builder.fadd(total, code.load(out, width)) if self.accumulate else total)


@dataclass(frozen=True)
class ChangedPixelsKernel:
    """Adds what each image's difference from a background brings to a convolution's result.

    With `to_filters`, `result` is a gradient, and it adds to the filters' gradient. The operands are the images as
    (channel, y, x), the background, the filters as (y, x, channel, output), and the results as (y, x, output).
    """

    samples: int  # in a task
    task_strides: tuple[int, ...]
    image: tuple[int, ...]  # (channels, height, width)
    result: tuple[int, ...]  # (outputs, height, width)
    window: tuple[int, ...]
    stride: tuple[int, ...]
    to_filters: bool

    def emit(self, code: Emitter, cpu: Processor) -> None:
        images, background, filters, results = (
            code.at(code.pointer(number), code.task * stride) for number, stride in enumerate(self.task_strides)
        )
        with code.loop(self.samples) as sample:
            image = code.at(images, sample * math.prod(self.image))
            result = code.at(results, sample * math.prod(self.result))
            for start, length in code.pieces(math.prod(self.image), WORD):
                with _differences(code, *(code.load(code.at(x, start), length) for x in (image, background))) as bit:
                    self._pixel(code, cpu, bit + start, image, background, filters, result)

    def _pixel(
        self,
        code: Emitter,
        cpu: Processor,
        pixel: Index,
        image: Value,
        background: Value,
        filters: Value,
        result: Value,
    ) -> None:
        builder, outputs = code.builder, self.result[0]
        channel, y, x = unravel(pixel, self.image)
        for row, i in self._windows_over(code, y, 0):
            for column, j in self._windows_over(code, x, 1):
                in_filters = code.at(filters, ((i * self.window[1] + j) * self.image[0] + channel) * outputs)
                in_result = code.at(result, (row * self.result[2] + column) * outputs)
                target, source = (in_filters, in_result) if self.to_filters else (in_result, in_filters)
                changes = {
                    width: builder.fsub(*(code.load(code.at(one, pixel), width, 0) for one in (image, background)))
                    for _, width in _vectors(outputs, cpu)
                }
                for at, width in _vectors(outputs, cpu):
                    terms = (code.load(code.at(pointer, at), width) for pointer in (source, target))
                    code.store(code.at(target, at), code.math("fmuladd", changes[width], *terms))

    def _windows_over(self, code: Emitter, place: Index | int, axis: int) -> Iterator[tuple[Index, Index]]:
        """Along one axis, emit the caller's body for each window over a place. Gives its number and the place in it."""
        builder, stride = code.builder, self.stride[axis]
        place = Index(builder, as_value(place))
        with code.loop(math.ceil(self.window[axis] / stride)) as back:
            number, within = place // stride + back * -1, place % stride + back * stride
            exists = builder.icmp_unsigned("<", number.value, I64(self.result[1 + axis]))
            with builder.if_then(
                builder.and_(exists, builder.icmp_unsigned("<", within.value, I64(self.window[axis])))
            ):
                yield number, within


def _vectors(width: int, cpu: Processor) -> list[tuple[int, int]]:
    return [(start, min(cpu.lanes, width - start)) for start in range(0, width, cpu.lanes)]


def _add_terms(
    code: Emitter, operands: list[Value], depth: Sequence[Axis], start: Index | int, length: int, sums: dict[int, Value]
) -> None:
    """Add the terms of one word of `a` to the variables `sums`, each of which is keyed by its first column."""
    builder, word = code.builder, code.at(operands[A], start)
    with _differences(code, code.load(word, length), code.constant(0.0, length)) as bit:
        b = moved(code, operands, depth, unravel(bit + start, [axis.size for axis in depth]))[B]
        for at, slot in sums.items():
            total = builder.load(slot)
            factors = code.load(code.at(word, bit), total.type.count, 0), code.load(code.at(b, at), total.type.count)
            builder.store(code.math("fmuladd", *factors, total), slot)


@contextlib.contextmanager
def _differences(code: Emitter, ours: Value, theirs: Value) -> Iterator[Index]:
    """A loop over the lanes in which two vectors differ, lowest first. A NaN differs from everything."""
    builder, lanes = code.builder, ours.type.count
    bits = builder.bitcast(builder.fcmp_unordered("!=", ours, theirs), ir.IntType(lanes))
    left = code.variable(builder.zext(bits, I64) if lanes < WORD else bits)
    body, after = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(builder.icmp_unsigned("!=", builder.load(left), I64(0)), body, after)
    builder.position_at_end(body)
    word = builder.load(left)
    yield Index(builder, builder.cttz(word, ir.IntType(1)(1)))
    builder.store(rest := builder.and_(word, builder.sub(word, I64(1))), left)
    builder.cbranch(builder.icmp_unsigned("!=", rest, I64(0)), body, after)
    builder.position_at_end(after)
