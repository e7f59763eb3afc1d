"""Writes a routine as C++. One block runs it, since its threads must wait for each other after each parallel loop.

A routine that is one `in_blocks` loop has a block for each of the loop's iterations.
"""

from collections.abc import Iterator
from pathlib import Path

from argmax.engine.cuda.kernels import CudaKernel, literal, parameters
from argmax.engine.plan.routines import (
    Assignment,
    Branch,
    Element,
    Expression,
    ForLoop,
    Local,
    Number,
    Routine,
    Statements,
    WhileLoop,
)

SOURCE = Path(__file__).with_name("routine.cu")

_TEMPLATES = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "truediv": "{} / {}",
    "floordiv": "{} / {}",
    "mod": "{} % {}",
    "and_": "{} & {}",
    "or_": "{} | {}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "gt": "{} > {}",
    "ge": "{} >= {}",
    "eq": "{} == {}",
    "ne": "{} != {}",
    "pow": "pow({}, {})",
    "abs": "fabs({})",
    "log": "log({})",
    "min": "smaller({}, {})",
    "max": "larger({}, {})",
    "where": "{} ? {} : {}",
    "float": "{}",
    "int": "{}",
    "single": "float({})",
}
"""The C++ of each function that a routine may apply, with `{}` for each argument."""


def routine_kernel(operation: Routine) -> CudaKernel:
    """Generate the CUDA kernel of a routine."""
    lines = [f"{_type(local)} {_lvalue(local)} = 0;" for local in operation.locals]
    if operation.blocks:
        (loop,) = operation.body
        assert isinstance(loop, ForLoop)
        lines += [f"{_lvalue(loop.counter)} = blockIdx.x;", *_lines(loop.body)]
    else:
        lines += _lines(operation.body)
    members = (
        f"  static __device__ void run({parameters(operation.operands)}) {{\n    " + "\n    ".join(lines) + "\n  }\n"
    )
    return CudaKernel(SOURCE, "routine", {}, operation.operands, operation.blocks or 1, members)


def _lines(statements: Statements) -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, Assignment):
            yield f"{_lvalue(statement.target)} = {_value(statement.value)};"
        elif isinstance(statement, Branch):
            yield f"if ({_value(statement.condition)}) {{"
            yield from _lines(statement.then)
            yield "} else {"
            yield from _lines(statement.otherwise)
            yield "}"
        elif isinstance(statement, WhileLoop):
            yield f"while ({_value(statement.condition)}) {{"
            yield from _lines(statement.body)
            yield "}"
        else:
            counter = _lvalue(statement.counter)
            first = "threadIdx.x" if statement.is_parallel else "0"
            step = "THREADS" if statement.is_parallel else "1"
            yield f"for ({counter} = {first}; {counter} < {_value(statement.count)}; {counter} += {step}) {{"
            yield from _lines(statement.body)
            yield "} __syncthreads();" if statement.is_parallel else "}"


def _lvalue(place: Local | Element) -> str:
    return f"v{place.number}" if isinstance(place, Local) else f"a{place.operand}[{_value(place.offset)}]"


def _value(expression: Expression) -> str:
    if isinstance(expression, Number):
        text = literal(expression.value)
    elif isinstance(expression, Local | Element):
        text = _lvalue(expression)
    else:
        text = _TEMPLATES[expression.function].format(*map(_value, expression.arguments))
    return f"{_type(expression)}({text})"


def _type(expression: Expression) -> str:
    return "double" if expression.is_real else "Integer"
