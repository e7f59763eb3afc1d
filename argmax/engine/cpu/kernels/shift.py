"""The kernel that moves each sample's images by its own number of rows and columns."""

import math
from dataclasses import dataclass

import numpy as np

from argmax.engine.cpu.kernels.codegen import I32, I64, Emitter, Index, IRValue, as_value, element_type
from argmax.engine.cpu.processor import Processor

OUT, SOURCE, TOP, LEFT = range(4)  # the operands' numbers
BYTES_AT_ONCE = 32
ROWS_AT_ONCE = 16  # a load that follows the stores to its bytes too closely has to wait for them
MAX_STACK_BYTES = 16_384  # for those rows, unless a single one is longer


@dataclass(frozen=True)
class ShiftKernel:
    """Carries out a `ShiftImages` for one sample in each task.

    It pads a few rows at a time on the stack, with `most` copies of their first and last pixel, and crops them there.
    """

    shape: tuple[int, ...]  # (planes, height, width, elements in a pixel)
    most: int
    dtype: str

    def emit(self, code: Emitter, cpu: Processor) -> None:
        planes, height, width, pixel = self.shape
        dtype = np.dtype(self.dtype)
        element = element_type(dtype)
        out, source = (code.at(code.pointer(n, element), code.task * math.prod(self.shape)) for n in (OUT, SOURCE))
        top, left = (self._corner(code, number) for number in (TOP, LEFT))
        length = width * pixel
        pitch = length + 2 * self.most * pixel
        rows = max(min(ROWS_AT_ONCE, MAX_STACK_BYTES // (pitch * dtype.itemsize)), 1)
        padded = code.builder.bitcast(code.scratch(math.ceil(rows * pitch * dtype.itemsize / 4)), element.as_pointer())
        with code.loop(planes) as plane:
            for first, count in code.pieces(height, rows):
                with code.loop(count) as row:
                    y = _clipped(code, top + first + row + -self.most, height - 1)
                    self._pad(code, code.at(padded, row * pitch), code.at(source, (plane * height + y) * length))
                with code.loop(count) as row:
                    target = code.at(out, (plane * height + first + row) * length)
                    self._copy(code, target, code.at(padded, row * pitch + left * pixel), length)

    def _corner(self, code: Emitter, operand: int) -> Index:
        """This task's top row or left column in the padded image, kept in its range so that no read leaves the row."""
        stored = code.builder.load(code.at(code.pointer(operand, I32), code.task))
        return _clipped(code, Index(code.builder, code.builder.sext(stored, I64)), 2 * self.most)

    def _pad(self, code: Emitter, padded: IRValue, row: IRValue) -> None:
        """Emit the copy of an image's row to `padded`, between `most` copies of its first and of its last pixel."""
        _, _, width, pixel = self.shape
        self._copy(code, code.at(padded, self.most * pixel), row, width * pixel)
        with code.loop(self.most) as step:
            self._copy(code, code.at(padded, step * pixel), row, pixel)
            last = code.at(row, (width - 1) * pixel)
            self._copy(code, code.at(padded, (step + self.most + width) * pixel), last, pixel)

    def _copy(self, code: Emitter, target: IRValue, source: IRValue, length: int) -> None:
        for start, count in code.pieces(length, BYTES_AT_ONCE // np.dtype(self.dtype).itemsize):
            code.store(code.at(target, start), code.load(code.at(source, start), count))


def _clipped(code: Emitter, index: Index, highest: int) -> Index:
    """The signed `index`, limited to the range from 0 to `highest`."""
    at_least_zero = code.call("llvm.smax.i64", I64, as_value(index), I64(0))
    return Index(code.builder, code.call("llvm.smin.i64", I64, at_least_zero, I64(highest)))
