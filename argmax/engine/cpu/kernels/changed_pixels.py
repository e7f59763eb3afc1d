"""The part of a first convolution that the pixels which differ from a game's background bring."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from argmax.engine.cpu.kernels.codegen import FLOAT, I32, I64, Emitter, Index, Value, as_value, element_type, unravel
from argmax.engine.cpu.kernels.elementwise import convert, evaluate
from argmax.engine.cpu.kernels.sparse import VECTORS, nonzero_lanes, vectors_of
from argmax.engine.cpu.processor import Processor
from argmax.engine.plan.formulas import Formula

IMAGES, BACKGROUND, FILTERS, RESULTS = range(4)


@dataclass(frozen=True)
class ChangedPixelsKernel:
    """Adds what each image's difference from a background brings to a convolution's result.

    With `to_filters`, `result` is a gradient, and it adds to the filters' gradient. The operands are the images as
    (channel, y, x), the background, the filters as (y, x, channel, output), and the results as (y, x, output).

    It takes an image in cells of one stride's height and width. All pixels of a cell lie in the same few windows, whose
    results stay in registers meanwhile. So a window must be a whole number of strides, and a cell at most a word.
    """

    samples: int  # in a task
    task_strides: tuple[int, ...]
    image: tuple[int, ...]  # (channels, height, width)
    result: tuple[int, ...]  # (outputs, height, width)
    window: tuple[int, ...]
    stride: tuple[int, ...]
    to_filters: bool
    pixel: Formula  # of an element of the images, which is its one operand

    def emit(self, code: Emitter, cpu: Processor) -> None:
        stored: Any = next(iter(self.pixel.leaves()))
        pointers = [code.pointer(IMAGES, element_type(np.dtype(stored.dtype))), *map(code.pointer, range(1, 4))]
        operands = [code.at(at, code.task * stride) for at, stride in zip(pointers, self.task_strides, strict=True)]
        nowhere = code.scratch(self.result[0])  # stands for the result of a window beyond the image's edge
        code.store(nowhere, code.constant(0.0, self.result[0]))
        cells = [count + reach - 1 for count, reach in zip(self.result[1:], self._reach, strict=True)]
        with code.loops([self.samples, *cells]) as (sample, y, x):
            image = code.at(operands[IMAGES], sample * math.prod(self.image))
            changes = code.builder.fsub(self._pixels(code, image, y, x), self._cell(code, operands[BACKGROUND], y, x))
            kept = code.scratch(changes.type.count)
            code.store(kept, changes)
            result = code.at(operands[RESULTS], sample * math.prod(self.result))
            places = [
                (window, start, width)
                for window in itertools.product(*map(range, self._reach))
                for start, width in vectors_of(self.result[0], cpu)
            ]
            for first in range(0, len(places), VECTORS):
                vectors = [
                    (code.at(self._result(code, result, y, x, window, nowhere), start), window, start, width)
                    for window, start, width in places[first : first + VECTORS]
                ]
                self._add_changes(code, changes, kept, operands[FILTERS], vectors)

    @property
    def _reach(self) -> list[int]:
        """How many windows lie over a cell, along each axis."""
        return [size // step for size, step in zip(self.window, self.stride, strict=True)]

    def _pixels(self, code: Emitter, image: Value, y: Index | int, x: Index | int) -> Value:
        """The values of a cell of an image."""
        stored = convert(code, self._cell(code, image, y, x), FLOAT)
        (pixels,) = evaluate(code, [self.pixel], lambda _: stored, stored.type)
        count = self.image[0] * math.prod(self.stride)
        is_pixel = ir.Constant(
            ir.VectorType(ir.IntType(1), stored.type.count), [n < count for n in range(stored.type.count)]
        )
        return code.builder.select(is_pixel, pixels, code.constant(0.0, stored.type.count))

    def _cell(self, code: Emitter, image: Value, y: Index | int, x: Index | int) -> Value:
        """Its pixels as one vector, in the order (channel, y, x), and then zeros."""
        (channels, height, width), (down, across) = self.image, self.stride
        corner = code.at(image, y * (down * width) + x * across)
        starts = [(channel * height + row) * width for channel in range(channels) for row in range(down)]
        pieces = [code.load(code.at(corner, start), across) for start in starts]
        pieces += [ir.Constant(pieces[0].type, None)] * (2 ** (len(pieces) - 1).bit_length() - len(pieces))
        while len(pieces) > 1:
            count = 2 * pieces[0].type.count
            both = ir.Constant(ir.VectorType(I32, count), list(range(count)))
            pieces = [code.builder.shuffle_vector(*pair, both) for pair in zip(pieces[::2], pieces[1::2], strict=True)]
        return pieces[0]

    def _result(
        self, code: Emitter, result: Value, y: Index | int, x: Index | int, window: tuple[int, ...], nowhere: Value
    ) -> Value:
        """That of the window which begins so many cells before this one."""
        builder, (outputs, height, width) = code.builder, self.result
        row, column = y + -window[0], x + -window[1]
        exists = [builder.icmp_unsigned("<", as_value(at), I64(size)) for at, size in ((row, height), (column, width))]
        place = builder.gep(result, [as_value((row * width + column) * outputs)])
        return builder.select(builder.and_(*exists), place, nowhere)

    def _add_changes(
        self,
        code: Emitter,
        changes: Value,
        kept: Value,
        filters: Value,
        vectors: list[tuple[Value, tuple[int, ...], int, int]],
    ) -> None:
        """Each of `vectors` is a pointer into the results, with its window, its first output and its width."""
        builder, outputs, channels = code.builder, self.result[0], self.image[0]
        with builder.if_then(builder.icmp_unsigned("!=", code.nonzero_bits(changes), I64(0))):
            slots = [code.variable(code.load(pointer, width)) for pointer, _, _, width in vectors]
            with nonzero_lanes(code, changes) as lane:
                channel, y, x = unravel(lane, [channels, *self.stride])
                in_first_window = code.at(filters, ((y * self.window[1] + x) * channels + channel) * outputs)
                for slot, (_, window, start, width) in zip(slots, vectors, strict=True):
                    further = window[0] * self.stride[0] * self.window[1] + window[1] * self.stride[1]
                    weights = code.at(in_first_window, further * channels * outputs + start)
                    change, held = code.load(code.at(kept, lane), width, 0), builder.load(slot)
                    if self.to_filters:
                        code.store(weights, code.math("fmuladd", change, held, code.load(weights, width)))
                    else:
                        builder.store(code.math("fmuladd", change, code.load(weights, width), held), slot)
            for slot, (pointer, *_) in zip(slots, vectors, strict=True) if not self.to_filters else ():
                code.store(pointer, builder.load(slot))
