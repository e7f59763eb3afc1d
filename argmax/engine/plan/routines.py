"""Routines: loops over single numbers, for work that no array operation can express, such as walking down a tree.

A routine is written once, as a Python function over arrays. `translation.py` turns it into the statements that this
module defines, and each device makes a kernel of them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from argmax.engine.plan.operations import Operation
from argmax.engine.plan.views import View


def in_parallel(count: int) -> range:
    """`range(count)`, for a loop whose iterations may run at once, in a routine (Python that is compiled to a kernel).

    All iterations end before anything after the loop begins. A routine writes to arrays only inside such loops, which
    may not be within other loops or branches at run time.
    """
    return range(count)


def in_blocks(count: int) -> range:
    """`range(count)`, for a loop around a whole routine, whose iterations have nothing to do with each other.

    Its body is like a routine of its own, with `in_parallel` loops. A GPU gives each iteration a block of threads.
    """
    return range(count)


def single(value: Any) -> float:
    """Round a number to float32. Python code that is compiled to a kernel otherwise computes in float64."""
    return float(np.float32(value))


# Each expression is a float64 if it `is_real`, and otherwise an int64. A truth value is 1 or 0.


@dataclass(frozen=True)
class Number:
    """A literal number, in the syntax tree of a Python function that is compiled to a kernel."""

    value: int | float
    is_real: bool


@dataclass(frozen=True)
class Local:
    """A local variable of a Python function that is compiled to a kernel, known by its index in `Routine.locals`."""

    number: int
    is_real: bool


@dataclass(frozen=True)
class Element:
    """One element of an array, which a Python function that is compiled to a kernel reads or writes."""

    operand: int  # the array's index in `Routine.operands`
    dtype: str
    offset: Expression  # from the array's first element, in elements
    is_real: bool


@dataclass(frozen=True)
class Applied:
    """An operator or a built-in function applied to other expressions, in Python code that is compiled to a kernel."""

    function: str
    arguments: tuple[Expression, ...]  # all real or all integer, except for the condition of a `where`
    is_real: bool


Expression = Number | Local | Element | Applied


@dataclass(frozen=True)
class Assignment:
    """A statement that sets a local variable or an array's element, in Python code that is compiled to a kernel."""

    target: Local | Element
    value: Expression  # real if the target is, and otherwise an integer


@dataclass(frozen=True)
class Branch:
    """An `if` whose condition is known only at run time, in Python code that is compiled to a kernel."""

    condition: Expression
    then: Statements
    otherwise: Statements


@dataclass(frozen=True)
class ForLoop:
    """A `for` whose counter goes from 0 up to `count`, exclusive, in Python code that is compiled to a kernel."""

    counter: Local
    count: Expression  # the body does not change it
    body: Statements
    is_parallel: bool


@dataclass(frozen=True)
class WhileLoop:
    """A `while`, in Python code that is compiled to a kernel."""

    condition: Expression
    body: Statements


Statement = Assignment | Branch | ForLoop | WhileLoop
Statements = tuple[Statement, ...]


@dataclass(frozen=True)
class Routine(Operation):
    """An operation that runs statements on single numbers, which may read and write elements of `operands`.

    `translation.py` makes it from a plain Python function, and each device makes a kernel of it.
    """

    is_pure: ClassVar[bool] = False

    body: Statements
    locals: tuple[Local, ...]
    operands: tuple[View, ...]
    written: tuple[View, ...]
    blocks: int = 0  # the count of the `in_blocks` loop that is the whole body, if it is one

    def reads(self) -> list[View]:
        return list(self.operands)

    def writes(self) -> list[View]:
        return list(self.written)
