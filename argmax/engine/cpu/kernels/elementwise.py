"""The kernel of a `Map`: any elementwise formula, vectorized along one axis and perhaps reduced over others."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from argmax.engine.cpu.kernels import bfloat16 as bfloat
from argmax.engine.cpu.kernels import vector_math
from argmax.engine.cpu.kernels.codegen import DOUBLE, FLOAT, I32, Emitter, Index, Value, element_type, unravel
from argmax.engine.cpu.processor import Processor
from argmax.engine.plan.formulas import Call, Constant, Formula
from argmax.engine.plan.operations import STARTING_VALUES, Reduction

_INSTRUCTIONS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_COMPARISONS = {"greater": ">", "greater_equal": ">=", "equal": "=="}
_INTRINSICS = {"absolute": "fabs", "power": "pow"}
_EXTREMES = {"maximum": "<", "minimum": ">"}


@dataclass(frozen=True)
class Operand(Formula):
    number: int
    dtype: str
    strides: tuple[int, ...]


@dataclass(frozen=True)
class MapKernel:
    shape: tuple[int, ...]  # the axes of the tasks, then those that are kept, then those that are summed
    task_axes: int
    summed_axes: int
    operands: tuple[Operand, ...]
    assignments: tuple[tuple[Operand, Formula], ...]
    double: bool
    reduction: Reduction  # what is called a sum here may be a maximum

    def emit(self, code: Emitter, cpu: Processor) -> None:
        pointers = [code.pointer(o.number, element_type(np.dtype(o.dtype))) for o in self.operands]
        pointers = self._moved(code, pointers, 0, unravel(code.task, self.shape[: self.task_axes]))
        last_kept, last = len(self.shape) - self.summed_axes - 1, len(self.shape) - 1
        if self.summed_axes and self._dense_operands(last) > self._dense_operands(last_kept):
            with code.loops(self.shape[self.task_axes : last_kept + 1]) as positions:
                self._sum_along_vectors(code, self._moved(code, pointers, self.task_axes, positions), cpu)
            return
        # Sums need several registers at once, to hide the latency of an addition.
        width = cpu.lanes * (4 if self.summed_axes else 1)
        with code.loops(self.shape[self.task_axes : last_kept]) as positions:
            for start, count in code.pieces(self.shape[last_kept], width):
                here = self._moved(code, pointers, self.task_axes, [*positions, start])
                compute = self._sum_across_vectors if self.summed_axes else self._evaluate
                self._store(code, here, last_kept, compute(code, here, last_kept, count))

    def _dense_operands(self, axis: int) -> int:
        sources = {operand for _, formula in self.assignments for operand in formula.leaves()}
        return sum(operand.strides[axis] == 1 and self.shape[axis] > 1 for operand in sources)

    def _sum_across_vectors(self, code: Emitter, pointers: list[Value], axis: int, width: int) -> list[Value]:
        """One sum in each lane."""
        total = code.variable(self._empty_sum(code, width))
        with code.loops(self.shape[axis + 1 :]) as positions:
            (term,) = self._evaluate(code, self._moved(code, pointers, axis + 1, positions), axis, width)
            code.builder.store(_apply(code, self.reduction, code.builder.load(total), term), total)
        return [code.builder.load(total)]

    def _sum_along_vectors(self, code: Emitter, pointers: list[Value], cpu: Processor) -> None:
        """One sum, whose terms are spread over the lanes."""
        builder, first, last = code.builder, len(self.shape) - self.summed_axes, len(self.shape) - 1
        width = 4 * cpu.lanes
        counts = sorted({min(width, self.shape[last]), self.shape[last] % width} - {0})
        totals = {count: code.variable(self._empty_sum(code, count)) for count in counts}
        with code.loops(self.shape[first:last]) as positions:
            for start, count in code.pieces(self.shape[last], width):
                (term,) = self._evaluate(code, self._moved(code, pointers, first, [*positions, start]), last, count)
                builder.store(_apply(code, self.reduction, builder.load(totals[count]), term), totals[count])
        sums = [self._sum_of_lanes(code, builder.load(total)) for total in totals.values()]
        self._store(code, pointers, last, [functools.reduce(functools.partial(_apply, code, self.reduction), sums)])

    def _sum_of_lanes(self, code: Emitter, vector: Value) -> Value:
        """Add the upper half to the lower until one lane is left."""
        while (count := vector.type.count) > 1:
            half, padding = (count + 1) // 2, self._empty_sum(code, count)
            lanes = [ir.Constant(ir.VectorType(I32, half), list(range(start, start + half))) for start in (0, half)]
            halves = [code.builder.shuffle_vector(vector, padding, picked) for picked in lanes]
            vector = _apply(code, self.reduction, *halves)
        return vector

    def _empty_sum(self, code: Emitter, width: int) -> Value:
        return code.constant(STARTING_VALUES[self.reduction], width, self._real)

    def _evaluate(self, code: Emitter, pointers: list[Value], axis: int, width: int) -> list[Value]:
        def load(operand: Operand) -> Value:
            loaded = code.load(pointers[operand.number], width, operand.strides[axis])
            return convert(code, loaded, self._real, signed=np.dtype(operand.dtype).kind == "i")

        return evaluate(code, [formula for _, formula in self.assignments], load, ir.VectorType(self._real, width))

    def _store(self, code: Emitter, pointers: list[Value], axis: int, results: list[Value]) -> None:
        for (target, formula), result in zip(self.assignments, results, strict=True):
            if target in formula.leaves():  # or LLVM makes a masked store of a ReLU, which is slow on AMD's cores
                result = code.math("arithmetic.fence", result)
            pointer = pointers[target.number]
            code.store(pointer, convert(code, result, pointer.type.pointee), target.strides[axis])

    def _moved(self, code: Emitter, pointers: list[Value], first: int, positions: Sequence[Index | int]) -> list[Value]:
        return [
            code.at(pointer, sum((at * step for at, step in zip(positions, operand.strides[first:], strict=False)), 0))
            for pointer, operand in zip(pointers, self.operands, strict=True)
        ]

    @property
    def _real(self) -> Value:
        return DOUBLE if self.double else FLOAT


def evaluate(code: Emitter, formulas: Sequence[Formula], load: Callable[[Operand], Value], kind: Value) -> list[Value]:
    """The formulas' values, as vectors of that kind. What they have in common is computed once."""

    @functools.cache
    def value(formula: Formula) -> Value:
        if isinstance(formula, Constant):
            return code.constant(formula.value, kind.count, kind.element)
        if isinstance(formula, Call):
            return _apply(code, formula.function, *map(value, formula.arguments))
        assert isinstance(formula, Operand)
        return load(formula)

    return [value(formula) for formula in formulas]


def _apply(code: Emitter, function: str, *x: Value) -> Value:
    builder, kind = code.builder, x[0].type
    if function in _INSTRUCTIONS:
        return getattr(builder, _INSTRUCTIONS[function])(*x)
    if function in _COMPARISONS:
        return builder.uitofp(builder.fcmp_ordered(_COMPARISONS[function], *x), kind)
    if function in _EXTREMES:  # as NumPy's, they keep a NaN; LLVM's own also order the two zeros, at thrice the cost
        takes_second = builder.or_(
            builder.fcmp_ordered(_EXTREMES[function], *x), builder.fcmp_unordered("uno", x[1], x[1])
        )
        return builder.select(takes_second, x[1], x[0])
    if function == "where":
        return builder.select(builder.fcmp_unordered("!=", x[0], code.constant(0.0, kind.count, kind.element)), *x[1:])
    if function == "splitmix":
        return vector_math.splitmix(code, *x)
    if function == "pair":
        return bfloat.pair(code, *x)
    if function in vector_math.OF_FLOAT32 and kind.element == FLOAT:
        return vector_math.OF_FLOAT32[function](code, *x)
    return code.math(_INTRINSICS.get(function, function), *x)


def convert(code: Emitter, vector: Value, element: Value, signed: bool = False) -> Value:
    builder, source = code.builder, vector.type.element
    if source == element:
        return vector
    instruction: Callable[[Value, Value], Value]
    if isinstance(source, ir.IntType):
        instruction = builder.sitofp if signed else builder.uitofp
    elif isinstance(element, ir.IntType):
        instruction = builder.fptoui if element.width == 8 else builder.fptosi
    else:
        instruction = builder.fpext if element == DOUBLE else builder.fptrunc
    return instruction(vector, ir.VectorType(element, vector.type.count))
