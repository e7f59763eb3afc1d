"""The kernel that convolves only those pixels of a game's frames that differ from a background."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from argmax.engine.cpu.kernels.codegen import FLOAT, I32, I64, Emitter, Index, IRValue, as_value, element_type, unravel
from argmax.engine.cpu.kernels.elementwise import Operand, convert, evaluate
from argmax.engine.cpu.kernels.sparse import ACCUMULATORS, nonzero_lanes, vector_spans
from argmax.engine.cpu.processor import Processor
from argmax.engine.plan.formulas import Formula

IMAGES, BACKGROUND, FILTERS, RESULTS = range(4)  # the operands' numbers


class _ResultVector(NamedTuple):
    """One SIMD vector of a convolution's output channels, for one of the windows that cover a tile of the image."""

    pointer: IRValue
    window: tuple[int, ...]  # how many cells above and to the left of this cell the window begins
    start: int  # the first output channel
    width: int


@dataclass(frozen=True)
class ChangedPixelsKernel:
    """Convolves each frame's difference from a background, and adds that to the result.

    It visits only the pixels that differ, which in a game are few. With `is_weight_gradient`, the results hold their
    gradient, and the kernel adds to the filters' gradient. The operands are the images, the background, the filters as
    (y, x, channel, output), and the results as (y, x, output). The images and the background both lie as
    (channel, y, x), or both as (y, x, channel).

    The tile is a cell: one stride's height and width, in every channel. All pixels of a cell lie in the same few
    windows, whose results stay in registers meanwhile, `ACCUMULATORS` vectors at a time. So a window must be a whole
    number of strides. A cell has at most 64 pixels, so that one word of bits tells which have changed.
    """

    samples: int  # in a task
    task_strides: tuple[int, ...]  # of each operand
    channels: int
    image_strides: tuple[int, ...]  # (sample, channel, y, x)
    background_strides: tuple[int, ...]
    background_repeats: bool  # whether it is one cell wide, and the same for all the cells of a row
    result: tuple[int, ...]  # (outputs, height, width)
    window: tuple[int, ...]  # (height, width)
    stride: tuple[int, ...]  # (down, across)
    is_weight_gradient: bool
    pixel: Formula  # converts a stored element of the images, which is its one operand, to the pixel's value

    def emit(self, code: Emitter, cpu: Processor) -> None:
        stored: Operand = next(iter(self.pixel.leaves()))
        pointers = [code.pointer(IMAGES, element_type(np.dtype(stored.dtype)))]
        pointers += [code.pointer(number) for number in (BACKGROUND, FILTERS, RESULTS)]
        operands = [code.at(at, code.task * stride) for at, stride in zip(pointers, self.task_strides, strict=True)]
        dummy = code.scratch(self.result[0])  # stands for the result of a window beyond the image's edge
        code.store(dummy, code.constant(0.0, self.result[0]))
        cells = [count + reach - 1 for count, reach in zip(self.result[1:], self._windows_per_cell, strict=True)]
        with code.loops([self.samples, cells[0]]) as (sample, y):
            image = self._row_of_cells(code, operands[IMAGES], self.image_strides, sample, y)
            background = self._row_of_cells(code, operands[BACKGROUND], self.background_strides, sample, y)
            result = code.at(operands[RESULTS], sample * math.prod(self.result))
            repeated = self._cell(code, background, self.background_strides, 0) if self.background_repeats else None
            with code.loop(cells[1]) as x:
                usual = self._cell(code, background, self.background_strides, x) if repeated is None else repeated
                changes = code.builder.fsub(self._pixels(code, image, x), usual)
                with code.builder.if_then(code.builder.icmp_unsigned("!=", code.nonzero_bits(changes), I64(0))):
                    stored_changes = code.scratch(changes.type.count)
                    code.store(stored_changes, changes)
                    for vectors in self._result_vectors(code, cpu, result, y, x, dummy):
                        self._add_changes(code, changes, stored_changes, operands[FILTERS], vectors)

    @property
    def _is_channels_last(self) -> bool:
        return self.image_strides[3] > 1

    @property
    def _windows_per_cell(self) -> list[int]:
        """How many of the convolution's windows cover a cell (a tile of one stride by one stride), along each axis."""
        return [size // step for size, step in zip(self.window, self.stride, strict=True)]

    def _row_of_cells(
        self, code: Emitter, images: IRValue, strides: tuple[int, ...], sample: Index | int, y: Index | int
    ) -> IRValue:
        """A pointer to the first pixel of one sample's row number `y` of cells (tiles of one stride by one stride)."""
        return code.at(images, sample * strides[0] + y * (self.stride[0] * strides[2]))

    def _pixels(self, code: Emitter, row: IRValue, x: Index | int) -> IRValue:
        """Load cell number `x` of an image's row of cells as floats. Spare vector lanes are 0."""
        stored = convert(code, self._cell(code, row, self.image_strides, x), FLOAT)
        (pixels,) = evaluate(code, [self.pixel], lambda _: stored, stored.type)
        count = self.channels * math.prod(self.stride)
        is_pixel = ir.Constant(
            ir.VectorType(ir.IntType(1), stored.type.count), [n < count for n in range(stored.type.count)]
        )
        return code.builder.select(is_pixel, pixels, code.constant(0.0, stored.type.count))

    def _cell(self, code: Emitter, row: IRValue, strides: tuple[int, ...], x: Index | int) -> IRValue:
        """Load cell number `x` of a row of cells as one vector, as stored. A cell is one stride by one stride.

        It has all the channels. The order is that in memory, and zeros pad the count of dense runs to a power of two.
        """
        down, across = self.stride
        corner = code.at(row, x * (across * strides[3]))
        planes = 1 if self._is_channels_last else self.channels
        starts = [plane * strides[1] + y * strides[2] for plane in range(planes) for y in range(down)]
        pieces = [code.load(code.at(corner, start), across * self.channels // planes) for start in starts]
        pieces += [ir.Constant(pieces[0].type, None)] * (2 ** (len(pieces) - 1).bit_length() - len(pieces))
        while len(pieces) > 1:
            count = 2 * pieces[0].type.count
            both = ir.Constant(ir.VectorType(I32, count), list(range(count)))
            pieces = [code.builder.shuffle_vector(a, b, both) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
        return pieces[0]

    def _result_vectors(
        self, code: Emitter, cpu: Processor, result: IRValue, y: Index | int, x: Index | int, dummy: IRValue
    ) -> Iterator[list[_ResultVector]]:
        """The outputs of all the windows that cover the image's cell (y, x), in groups that fit in the registers."""
        places = [
            (window, start, width)
            for window in itertools.product(*map(range, self._windows_per_cell))
            for start, width in vector_spans(self.result[0], cpu)
        ]
        for first in range(0, len(places), ACCUMULATORS):
            vectors = []
            for window, start, width in places[first : first + ACCUMULATORS]:
                pointer = self._result_pointer(code, result, y, x, window, dummy)
                vectors.append(_ResultVector(code.at(pointer, start), window, start, width))
            yield vectors

    def _result_pointer(
        self, code: Emitter, result: IRValue, y: Index | int, x: Index | int, window: tuple[int, ...], dummy: IRValue
    ) -> IRValue:
        """A pointer to the convolution's output for one of the windows that cover the image's cell (y, x).

        A cell is a tile of one stride by one stride, and the window begins `window` cells above and to the left of this
        one. The pointer is `dummy` where that window would reach beyond the image's edge.
        """
        builder = code.builder
        outputs, height, width = self.result
        row = y + -window[0]
        column = x + -window[1]
        row_exists = builder.icmp_unsigned("<", as_value(row), I64(height))
        column_exists = builder.icmp_unsigned("<", as_value(column), I64(width))
        place = builder.gep(result, [as_value((row * width + column) * outputs)])
        return builder.select(builder.and_(row_exists, column_exists), place, dummy)

    def _add_changes(
        self,
        code: Emitter,
        changes: IRValue,
        stored_changes: IRValue,
        filters: IRValue,
        vectors: list[_ResultVector],
    ) -> None:
        """Emit the loop over the pixels of one image tile that differ from the background.

        Each adds its share to the convolution's outputs in `vectors`, or to the filters' gradient. `changes` is the
        tile's difference from the background, and `stored_changes` points to a copy of it in memory.
        """
        builder = code.builder
        outputs = self.result[0]
        channels = self.channels
        slots = [code.variable(code.load(vector.pointer, vector.width)) for vector in vectors]
        with nonzero_lanes(code, changes) as lane:
            if self._is_channels_last:
                y, x, channel = unravel(lane, [*self.stride, channels])
            else:
                channel, y, x = unravel(lane, [channels, *self.stride])
            in_first_window = code.at(filters, ((y * self.window[1] + x) * channels + channel) * outputs)
            widths = {vector.width for vector in vectors}
            change = {width: code.load(code.at(stored_changes, lane), width, 0) for width in sorted(widths)}
            for slot, (_, window, start, width) in zip(slots, vectors, strict=True):
                further = window[0] * self.stride[0] * self.window[1] + window[1] * self.stride[1]
                weights = code.at(in_first_window, further * channels * outputs + start)
                held = builder.load(slot)
                if self.is_weight_gradient:
                    code.store(weights, code.math("fmuladd", change[width], held, code.load(weights, width)))
                else:
                    builder.store(code.math("fmuladd", change[width], code.load(weights, width), held), slot)
        if not self.is_weight_gradient:
            for slot, vector in zip(slots, vectors, strict=True):
                code.store(vector.pointer, builder.load(slot))
