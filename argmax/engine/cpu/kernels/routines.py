"""The kernels that do no arithmetic on vectors: gathers of rows by index, and scalar code translated from Python."""

from dataclasses import dataclass

import numpy as np

from argmax.engine.cpu.kernels.codegen import DOUBLE, FLOAT, I8, I32, I64, Emitter, Index, IRValue, element_type
from argmax.engine.cpu.processor import Processor
from argmax.engine.plan.routines import (
    Applied,
    Assignment,
    Branch,
    Element,
    Expression,
    Local,
    Number,
    Statements,
    WhileLoop,
)

_ON_INTEGERS = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "floordiv": "udiv",
    "mod": "urem",
    "and_": "and_",
    "or_": "or_",
}
_ON_REALS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_INTRINSICS = {"pow": "llvm.pow.f64", "abs": "llvm.fabs.f64", "log": "llvm.log.f64"}
BYTES_AT_ONCE = 128


@dataclass(frozen=True)
class TakeKernel:
    """Gathers dense rows of bytes: `out[row] = source[indices[row]]`. The operands are out, indices and source."""

    rows: int  # in a task
    row_bytes: int

    def emit(self, code: Emitter, cpu: Processor) -> None:
        out = code.pointer(0, I8)
        indices = code.pointer(1, I32)
        source = code.pointer(2, I8)
        with code.loop(self.rows) as place:
            row = code.task * self.rows + place
            chosen = Index(code.builder, code.builder.sext(code.builder.load(code.at(indices, row)), I64))
            for start, count in code.pieces(self.row_bytes, BYTES_AT_ONCE):
                piece = code.load(code.at(source, chosen * self.row_bytes + start), count)
                code.store(code.at(out, row * self.row_bytes + start), piece)


@dataclass(frozen=True)
class RoutineKernel:
    """Runs a routine, which is scalar code with loops and branches such as the replay's sampling, on one thread."""

    body: Statements
    locals: tuple[Local, ...]

    def emit(self, code: Emitter, cpu: Processor) -> None:
        code.function.args[0].add_attribute("noalias")  # or each store would make it read the operands' addresses again
        _RoutineEmitter(code, self.locals).write(self.body)


class _RoutineEmitter:
    """Writes LLVM code for a routine (scalar loops translated from Python). Every number is a float64 or an int64."""

    def __init__(self, code: Emitter, locals_: tuple[Local, ...]) -> None:
        self._code = code
        self._builder = code.builder
        self._slots = {local: code.variable(DOUBLE(0) if local.is_real else I64(0)) for local in locals_}

    def write(self, statements: Statements) -> None:
        """Emit the LLVM code of these assignments, branches and loops, in order."""
        for statement in statements:
            if isinstance(statement, Assignment):
                self._store(statement.target, self._value(statement.value))
            elif isinstance(statement, Branch):
                with self._builder.if_else(self._is_true(self._value(statement.condition))) as (then, otherwise):
                    with then:
                        self.write(statement.then)
                    with otherwise:
                        self.write(statement.otherwise)
            elif isinstance(statement, WhileLoop):
                self._while(statement)
            else:
                self._loop(statement.counter, self._value(statement.count), statement.body)

    def _loop(self, counter: Local, count: IRValue, body: Statements) -> None:
        builder = self._builder
        slot = self._slots[counter]
        test, turn, after = (builder.append_basic_block() for _ in range(3))
        builder.store(I64(0), slot)
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch(builder.icmp_signed("<", builder.load(slot), count), turn, after)
        builder.position_at_end(turn)
        self.write(body)
        builder.store(builder.add(builder.load(slot), I64(1)), slot)
        builder.branch(test)
        builder.position_at_end(after)

    def _while(self, loop: WhileLoop) -> None:
        builder = self._builder
        test, turn, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch(self._is_true(self._value(loop.condition)), turn, after)
        builder.position_at_end(turn)
        self.write(loop.body)
        builder.branch(test)
        builder.position_at_end(after)

    def _place(self, place: Local | Element) -> IRValue:
        """A pointer to a local variable, or to an element of an operand."""
        if isinstance(place, Local):
            return self._slots[place]
        first = self._code.pointer(place.operand, element_type(np.dtype(place.dtype)))
        return self._builder.gep(first, [self._value(place.offset)])

    def _store(self, target: Local | Element, value: IRValue) -> None:
        pointer = self._place(target)
        narrow = self._builder.fptrunc if target.is_real else self._builder.trunc
        self._builder.store(narrow(value, pointer.type.pointee), pointer)

    def _value(self, expression: Expression) -> IRValue:
        builder = self._builder
        if isinstance(expression, Number):
            return (DOUBLE if expression.is_real else I64)(expression.value)
        if isinstance(expression, Applied):
            return self._apply(expression.function, *map(self._value, expression.arguments))
        stored = builder.load(self._place(expression))
        if expression.is_real:
            return builder.fpext(stored, DOUBLE)
        is_unsigned = isinstance(expression, Element) and np.dtype(expression.dtype).kind != "i"
        return (builder.zext if is_unsigned else builder.sext)(stored, I64)

    def _apply(self, function: str, *x: IRValue) -> IRValue:
        builder = self._builder
        if function in _COMPARISONS:
            return builder.zext(self._compare(_COMPARISONS[function], *x), I64)
        if function in _INTRINSICS:
            return self._code.call(_INTRINSICS[function], DOUBLE, *x)
        match function:
            case "min" | "max":
                return builder.select(self._compare("<" if function == "min" else ">", x[1], x[0]), x[1], x[0])
            case "where":
                return builder.select(self._is_true(x[0]), x[1], x[2])
            case "float":
                return builder.sitofp(x[0], DOUBLE)
            case "int":
                return builder.fptosi(x[0], I64)
            case "single":
                return builder.fpext(builder.fptrunc(x[0], FLOAT), DOUBLE)
        return getattr(builder, (_ON_REALS if x[0].type == DOUBLE else _ON_INTEGERS)[function])(*x)

    def _compare(self, relation: str, left: IRValue, right: IRValue) -> IRValue:
        if left.type != DOUBLE:
            return self._builder.icmp_signed(relation, left, right)
        return (self._builder.fcmp_unordered if relation == "!=" else self._builder.fcmp_ordered)(relation, left, right)

    def _is_true(self, value: IRValue) -> IRValue:
        return self._compare("!=", value, value.type(0))
