"""The kernel of a `Map`: any elementwise formula, vectorized along one axis and perhaps reduced over others."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from argmax.engine.cpu.kernels import bfloat16, vector_math
from argmax.engine.cpu.kernels.codegen import DOUBLE, FLOAT, I32, Emitter, Index, IRType, IRValue, element_type, unravel
from argmax.engine.cpu.processor import Processor
from argmax.engine.plan.formulas import Call, Constant, Formula
from argmax.engine.plan.operations import STARTING_VALUES, Reduction

REDUCTION_VECTORS = 4  # a sum needs several registers at once, to hide the latency of an addition
_INSTRUCTIONS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_COMPARISONS = {"greater": ">", "greater_equal": ">=", "equal": "=="}
_INTRINSICS = {"absolute": "fabs", "power": "pow"}
_EXTREMES = {"maximum": "<", "minimum": ">"}


@dataclass(frozen=True)
class Operand(Formula):
    """A formula's leaf that stands for a kernel's operand. Unlike a view, it names no buffer, so kernels are shared."""

    number: int  # its position among the kernel's operands
    dtype: str
    strides: tuple[int, ...]


@dataclass(frozen=True)
class MapKernel:
    """Computes `target = formula` for each assignment at every index of `shape`, reducing over any summed axes.

    Without a reduction it takes one vector at a time along the last axis. A reduction takes four at a time, so that
    independent sums hide the latency of an addition. Its vectors run along the last summed axis if more operands are
    dense there than along the last kept one.
    """

    shape: tuple[int, ...]  # the axes of the tasks, then those that are kept, then those that are summed
    task_axes: int  # how many
    summed_axes: int  # how many
    operands: tuple[Operand, ...]
    assignments: tuple[tuple[Operand, Formula], ...]
    double: bool  # whether it computes in float64
    reduction: Reduction  # what is called a sum here may be a maximum

    def emit(self, code: Emitter, cpu: Processor) -> None:
        pointers = [code.pointer(o.number, element_type(np.dtype(o.dtype))) for o in self.operands]
        pointers = self._offset_pointers(code, pointers, 0, unravel(code.task, self.shape[: self.task_axes]))
        last_kept = len(self.shape) - self.summed_axes - 1
        last = len(self.shape) - 1
        if self.summed_axes and self._dense_operands(last) > self._dense_operands(last_kept):
            with code.loops(self.shape[self.task_axes : last_kept + 1]) as positions:
                self._reduce_horizontally(code, self._offset_pointers(code, pointers, self.task_axes, positions), cpu)
            return
        width = cpu.lanes * (REDUCTION_VECTORS if self.summed_axes else 1)
        with code.loops(self.shape[self.task_axes : last_kept]) as positions:
            for start, count in code.pieces(self.shape[last_kept], width):
                here = self._offset_pointers(code, pointers, self.task_axes, [*positions, start])
                compute = self._reduce_vertically if self.summed_axes else self._evaluate
                self._store(code, here, last_kept, compute(code, here, last_kept, count))

    def _dense_operands(self, axis: int) -> int:
        """How many of the operands that the formulas read are contiguous along `axis`."""
        sources = {operand for _, formula in self.assignments for operand in formula.leaves()}
        return sum(operand.strides[axis] == 1 and self.shape[axis] > 1 for operand in sources)

    def _reduce_vertically(self, code: Emitter, pointers: list[IRValue], axis: int, width: int) -> list[IRValue]:
        """Emit `width` reductions at once, one in each lane, for neighbouring positions along the kept `axis`."""
        total = code.variable(self._identity(code, width))
        with code.loops(self.shape[axis + 1 :]) as positions:
            (term,) = self._evaluate(code, self._offset_pointers(code, pointers, axis + 1, positions), axis, width)
            code.builder.store(_apply(code, self.reduction, code.builder.load(total), term), total)
        return [code.builder.load(total)]

    def _reduce_horizontally(self, code: Emitter, pointers: list[IRValue], cpu: Processor) -> None:
        """Emit one reduction whose terms are spread over the lanes, along the last axis, and store its result."""
        builder = code.builder
        first = len(self.shape) - self.summed_axes
        last = len(self.shape) - 1
        width = REDUCTION_VECTORS * cpu.lanes
        counts = sorted({min(width, self.shape[last]), self.shape[last] % width} - {0})
        totals = {count: code.variable(self._identity(code, count)) for count in counts}
        with code.loops(self.shape[first:last]) as positions:
            for start, count in code.pieces(self.shape[last], width):
                (term,) = self._evaluate(
                    code, self._offset_pointers(code, pointers, first, [*positions, start]), last, count
                )
                builder.store(_apply(code, self.reduction, builder.load(totals[count]), term), totals[count])
        sums = [self._reduce_lanes(code, builder.load(total)) for total in totals.values()]
        self._store(code, pointers, last, [functools.reduce(functools.partial(_apply, code, self.reduction), sums)])

    def _reduce_lanes(self, code: Emitter, vector: IRValue) -> IRValue:
        """Reduce a vector to one lane, by combining its upper half with its lower half again and again."""
        while (count := vector.type.count) > 1:
            half = (count + 1) // 2
            padding = self._identity(code, count)
            lanes = [ir.Constant(ir.VectorType(I32, half), list(range(start, start + half))) for start in (0, half)]
            lower, upper = (code.builder.shuffle_vector(vector, padding, picked) for picked in lanes)
            vector = _apply(code, self.reduction, lower, upper)
        return vector

    def _identity(self, code: Emitter, width: int) -> IRValue:
        """A vector of the value that the reduction starts from: 0 for a sum, and minus infinity for a maximum."""
        return code.constant(STARTING_VALUES[self.reduction], width, self._float_type)

    def _evaluate(self, code: Emitter, pointers: list[IRValue], axis: int, width: int) -> list[IRValue]:
        def load(operand: Operand) -> IRValue:
            loaded = code.load(pointers[operand.number], width, operand.strides[axis])
            return convert(code, loaded, self._float_type, signed=np.dtype(operand.dtype).kind == "i")

        return evaluate(
            code, [formula for _, formula in self.assignments], load, ir.VectorType(self._float_type, width)
        )

    def _store(self, code: Emitter, pointers: list[IRValue], axis: int, results: list[IRValue]) -> None:
        for (target, formula), result in zip(self.assignments, results, strict=True):
            if target in formula.leaves():
                # Without the fence, LLVM turns a ReLU in place into a masked store, which is slow on AMD's cores.
                result = code.math("arithmetic.fence", result)
            pointer = pointers[target.number]
            code.store(pointer, convert(code, result, pointer.type.pointee), target.strides[axis])

    def _offset_pointers(
        self, code: Emitter, pointers: list[IRValue], first: int, positions: Sequence[Index | int]
    ) -> list[IRValue]:
        """The operands' pointers, moved to `positions` along the axes from number `first` on."""
        return [
            code.at(pointer, sum((at * step for at, step in zip(positions, operand.strides[first:], strict=False)), 0))
            for pointer, operand in zip(pointers, self.operands, strict=True)
        ]

    @property
    def _float_type(self) -> IRType:
        return DOUBLE if self.double else FLOAT


def evaluate(
    code: Emitter, formulas: Sequence[Formula], load: Callable[[Operand], IRValue], vector_type: IRType
) -> list[IRValue]:
    """Emit the code that computes each formula as a vector, with `load` giving the vector of each operand.

    A subexpression that occurs more than once is computed once.
    """

    @functools.cache
    def value(formula: Formula) -> IRValue:
        if isinstance(formula, Constant):
            return code.constant(formula.value, vector_type.count, vector_type.element)
        if isinstance(formula, Call):
            return _apply(code, formula.function, *map(value, formula.arguments))
        assert isinstance(formula, Operand)
        return load(formula)

    return [value(formula) for formula in formulas]


def _apply(code: Emitter, function: str, *x: IRValue) -> IRValue:
    """Emit one of the functions that a formula may call, such as "add" or "exp", on the vectors `x`."""
    builder = code.builder
    kind = x[0].type
    if function in _INSTRUCTIONS:
        return getattr(builder, _INSTRUCTIONS[function])(*x)
    if function in _COMPARISONS:
        return builder.uitofp(builder.fcmp_ordered(_COMPARISONS[function], *x), kind)
    if function in _EXTREMES:
        # These keep a NaN, as NumPy's do. LLVM's own intrinsics also order the two zeros, at thrice the cost.
        takes_second = builder.or_(
            builder.fcmp_ordered(_EXTREMES[function], *x), builder.fcmp_unordered("uno", x[1], x[1])
        )
        return builder.select(takes_second, x[1], x[0])
    if function == "where":
        return builder.select(builder.fcmp_unordered("!=", x[0], code.constant(0.0, kind.count, kind.element)), *x[1:])
    if function == "splitmix":
        return vector_math.splitmix(code, *x)
    if function == "pair":
        return bfloat16.pair(code, *x)
    if function in vector_math.FLOAT32_FUNCTIONS and kind.element == FLOAT:
        return vector_math.FLOAT32_FUNCTIONS[function](code, *x)
    return code.math(_INTRINSICS.get(function, function), *x)


def convert(code: Emitter, vector: IRValue, element: IRType, signed: bool = False) -> IRValue:
    """Convert a vector's lanes to the type `element`. `signed` tells how to read a vector of integers."""
    builder = code.builder
    source = vector.type.element
    if source == element:
        return vector
    instruction: Callable[[IRValue, IRType], IRValue]
    if isinstance(source, ir.IntType):
        instruction = builder.sitofp if signed else builder.uitofp
    elif isinstance(element, ir.IntType):
        instruction = builder.fptoui if element.width == 8 else builder.fptosi
    else:
        instruction = builder.fpext if element == DOUBLE else builder.fptrunc
    return instruction(vector, ir.VectorType(element, vector.type.count))
