"""Copies a matrix to its transpose, in squares that are transposed in registers."""

from dataclasses import dataclass

from llvmlite import ir

from argmax.engine.cpu.kernels.codegen import I32, Emitter, IRValue
from argmax.engine.cpu.processor import Processor

SIDE = 8  # elements along a square's side


@dataclass(frozen=True)
class TransposeKernel:
    """Transposes a float32 matrix, `target[row, column] = source[column, row]`, in squares of `SIDE` x `SIDE`.

    A square is loaded and stored as whole vectors, and shuffled in registers between. Both matrices must have dense
    rows, and sizes that are multiples of `SIDE`.
    """

    rows: int  # in a task
    columns: int
    target_stride: int
    source_stride: int

    def emit(self, code: Emitter, cpu: Processor) -> None:
        target = code.at(code.pointer(0), code.task * (self.rows * self.target_stride))
        source = code.at(code.pointer(1), code.task * self.rows)
        transpose(code, target, source, (self.rows, self.columns), self.target_stride, self.source_stride)


def transpose(
    code: Emitter, target: IRValue, source: IRValue, shape: tuple[int, int], target_stride: int, source_stride: int
) -> None:
    """Emit `target[row, column] = source[column, row]`. `shape` is the target's, in multiples of `SIDE`."""
    with code.loops([size // SIDE for size in shape]) as (down, across):
        row = down * SIDE
        column = across * SIDE
        square = [code.load(code.at(source, (column + n) * source_stride + row), SIDE) for n in range(SIDE)]
        for n, vector in enumerate(_transposed(code, square)):
            code.store(code.at(target, (row + n) * target_stride + column), vector)


def _transposed(code: Emitter, square: list[IRValue]) -> list[IRValue]:
    """Transpose a square of row vectors, by swapping blocks across the diagonal: those of side 1, then 2, then 4."""
    for side in (1, 2, 4):
        upper = [lane + SIDE - side if lane & side else lane for lane in range(SIDE)]
        lower = [lane + SIDE if lane & side else lane + side for lane in range(SIDE)]
        square = [
            code.builder.shuffle_vector(
                square[n & ~side], square[n | side], ir.Constant(ir.VectorType(I32, SIDE), lower if n & side else upper)
            )
            for n in range(SIDE)
        ]
    return square
