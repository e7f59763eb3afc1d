"""Routines: loops over single numbers, for work that no map or product can express, such as walking down a tree.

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
    """`range(count)`, for a loop in a routine whose iterations may run at once.

    All iterations end before anything after the loop begins. A routine writes to arrays only inside such loops, which
    may not be within other loops or branches at run time.
    """
    return range(count)


def single(value: Any) -> float:
    """Round a number to single precision (float32). A routine otherwise computes in float64."""
    return float(np.float32(value))


# Each expression is a float64 if it `is_real`, and otherwise an int64. A truth value is 1 or 0.


@dataclass(frozen=True)
class Number:
    """A literal number in a routine."""

    value: int | float
    is_real: bool


@dataclass(frozen=True)
class Local:
    """A local variable of a routine, known by its index in `Routine.locals`."""

    number: int
    is_real: bool


@dataclass(frozen=True)
class Element:
    """One element of an array that a routine reads or writes."""

    operand: int  # the array's index in `Routine.operands`
    dtype: str
    offset: Expression  # from the array's first element, in elements
    is_real: bool


@dataclass(frozen=True)
class Applied:
    """An operator or a built-in function, applied to other expressions of a routine."""

    function: str
    arguments: tuple[Expression, ...]  # all real or all integer, except for the condition of a `where`
    is_real: bool


Expression = Number | Local | Element | Applied


@dataclass(frozen=True)
class Assignment:
    """A routine's statement that stores a value in a local variable or in an array's element."""

    target: Local | Element
    value: Expression  # real if the target is, and otherwise an integer


@dataclass(frozen=True)
class Branch:
    """A routine's `if` statement, whose condition is known only at run time."""

    condition: Expression
    then: Statements
    otherwise: Statements


@dataclass(frozen=True)
class ForLoop:
    """A routine's `for` statement, whose counter goes from 0 up to `count`, exclusive."""

    counter: Local
    count: Expression  # the body does not change it
    body: Statements
    is_parallel: bool


Statements = tuple[Assignment | Branch | ForLoop, ...]


@dataclass(frozen=True)
class Routine(Operation):
    """An operation that runs statements on single numbers, which may read and write elements of `operands`."""

    is_pure: ClassVar[bool] = False

    body: Statements
    locals: tuple[Local, ...]
    operands: tuple[View, ...]
    written: tuple[View, ...]

    def reads(self) -> list[View]:
        return list(self.operands)

    def writes(self) -> list[View]:
        return list(self.written)
