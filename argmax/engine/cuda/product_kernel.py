"""Sizes a matrix product for the kernels of `product.cu`, and writes its operands' indexing as C++."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from argmax.engine.arrays import Array
from argmax.engine.cuda.kernels import Kernel, Step, blocks_for, index_type, offset
from argmax.engine.plan.views import View

SOURCE = Path(__file__).with_name("product.cu")
TILE = 32  # as in that file
# A product of few tiles has its sum split into parts, to give a large card about two blocks for each processor.
# These are the same on every card, and so is the rounding.
FEW_TILES, BLOCKS, MOST_PARTS = 64, 264, 32


class Matrix(NamedTuple):
    """A view whose first `outer_axes` number the rows of a left operand, or the columns of a right one."""

    view: View
    outer_axes: int = 1

    @property
    def length(self) -> int:
        return math.prod(self.view.shape[: self.outer_axes])

    @property
    def depth(self) -> int:
        return math.prod(self.view.shape[self.outer_axes :])

    def struct(self, name: str) -> str:
        view, split = self.view, self.outer_axes
        outer, inner = (view.shape[:split], view.strides[:split]), (view.shape[split:], view.strides[split:])
        along_depth = _shortest_stride(*inner) <= _shortest_stride(*outer)
        return (
            f"  struct {name} {{\n"
            f"    static constexpr bool ALONG_DEPTH = {str(along_depth).lower()};\n"
            f"    static __device__ Index outer(Index n) {{ return {offset('n', *outer)}; }}\n"
            f"    static __device__ Index inner(Index n) {{ return {offset('n', *inner)}; }}\n"
            "  };\n"
        )


def product_steps(
    a: Matrix, b: Matrix, out: View, array_of: Callable[[View], Array], bias: View | None = None, relu: bool = False
) -> Iterator[Step]:
    """`out` is dense by rows."""
    tiles = math.ceil(a.length / TILE) * math.ceil(b.length / TILE)
    slice_depth = next((depth for depth in (16, 32) if a.depth <= depth), 64)
    slices = math.ceil(a.depth / slice_depth)
    wanted = min(BLOCKS // tiles, MOST_PARTS) if tiles < FEW_TILES and slices >= 4 else 1
    slices_in_a_part = math.ceil(slices / wanted)
    parts = math.ceil(slices / slices_in_a_part)
    constants = {
        **{"ROWS": a.length, "COLUMNS": b.length, "DEPTH": a.depth, "SLICE": slice_depth},
        **{"PARTS": parts, "PART_DEPTH": slices_in_a_part * slice_depth, "BIAS": bool(bias), "RELU": relu},
    }
    first = View.new((parts, *out.shape)) if parts > 1 else out
    index = index_type(max(a.view.size, *(view.buffer.size for view in (a.view, b.view, first))))

    def step(function: str, reads: list[View], target: View, blocks: int, members: str = "") -> Step:
        reads = [*reads, bias or reads[0]]  # with no bias, a pointer that is never read
        arrays = [*map(array_of, (*reads, target))]
        return Step(Kernel(SOURCE, function, constants, arrays, blocks, index + members), reads, [target])

    yield step("multiply", [a.view, b.view], first, tiles * parts, a.struct("A") + b.struct("B"))
    if parts > 1:
        yield step("add_up_parts", [first], out, blocks_for(out.size))


def _shortest_stride(shape: tuple[int, ...], strides: tuple[int, ...]) -> float:
    return min((abs(stride) for size, stride in zip(shape, strides, strict=True) if size > 1), default=math.inf)
