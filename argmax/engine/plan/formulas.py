"""Elementwise formulas as trees, which each device turns into a kernel.

A `Formula` answers to Python's operators and to NumPy's ufuncs, so a rule such as `np.sqrt(v) + eps` is written once
and runs on numbers, on arrays, or symbolically.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Term: TypeAlias = Any
"""A formula, or a number or array standing in its place."""

UFUNCS = {
    "add",
    "subtract",
    "multiply",
    "divide",
    "maximum",
    "minimum",
    "greater",
    "greater_equal",
    "equal",
    "sqrt",
    "exp",
    "log",
    "tanh",
    "cos",
    "sin",
    "floor",
    "absolute",
    "power",
}
"""The names of the NumPy ufuncs that a formula may apply."""


def _operator(name: str, reflected: bool = False) -> Callable[[Formula, Term], Formula]:
    return lambda self, other: Call.of(name, other, self) if reflected else Call.of(name, self, other)


class Formula:
    """A node in the tree of an elementwise expression. Comparisons give 1 or 0."""

    __add__ = _operator("add")
    __radd__ = _operator("add", reflected=True)
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", reflected=True)
    __mul__ = _operator("multiply")
    __rmul__ = _operator("multiply", reflected=True)
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", reflected=True)
    __gt__ = _operator("greater")
    __lt__ = _operator("greater", reflected=True)
    __ge__ = _operator("greater_equal")
    __le__ = _operator("greater_equal", reflected=True)

    def __neg__(self) -> Formula:
        return self * -1.0

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return Call.of(ufunc.__name__, *inputs) if ufunc.__name__ in UFUNCS else NotImplemented

    def leaves(self) -> Iterator[Any]:
        """The operands that the formula reads, left to right, with repeats."""
        yield self

    def substitute(self, replace: Callable[[Any], Formula]) -> Formula:
        """A copy of the formula with each operand swapped for `replace(operand)`."""
        return replace(self)


@dataclass(frozen=True)
class Constant(Formula):
    """A fixed number in a formula."""

    value: float

    def leaves(self) -> Iterator[Any]:
        yield from ()

    def substitute(self, replace: Callable[[Any], Formula]) -> Formula:
        return self


@dataclass(frozen=True)
class Call(Formula):
    """The application of an elementwise function to other formulas."""

    function: str  # one of UFUNCS, "where" or "splitmix"; or "pair", which only the CPU's backend has
    arguments: tuple[Formula, ...]

    @staticmethod
    def of(function: str, *arguments: Term) -> Call:
        """The call of the named function on formulas or plain numbers."""
        return Call(function, tuple(map(as_formula, arguments)))

    def leaves(self) -> Iterator[Any]:
        for argument in self.arguments:
            yield from argument.leaves()

    def substitute(self, replace: Callable[[Any], Formula]) -> Formula:
        return Call(self.function, tuple(argument.substitute(replace) for argument in self.arguments))


def as_formula(term: Term) -> Formula:
    """Wrap a plain number in a `Constant`. A formula is returned as it is."""
    return term if isinstance(term, Formula) else Constant(float(term))


def where(condition: Term, if_true: Term, if_false: Term) -> Formula:
    """The formula that gives `if_true` where `condition` is not 0, and `if_false` elsewhere."""
    return Call.of("where", condition, if_true, if_false)


def relu(x: Term) -> Formula:
    """The formula `maximum(x, 0)`."""
    return Call.of("maximum", x, 0.0)


def sign(x: Term) -> Term:
    """The formula that gives 1 where `x` is positive, -1 where it is negative, and 0 elsewhere."""
    return (x > 0) - (x < 0)


def sign_or_nan(x: Term) -> Term:
    """Like `sign`, but it keeps a NaN, as NumPy's does."""
    return where(np.equal(x, x), sign(x), x)


def clip(x: Term, low: float, high: float) -> Term:
    """Limit `x`, which may be a formula, a number or an array, to the range from `low` to `high`."""
    return np.minimum(np.maximum(x, low), high)


def equal(a: Term, b: Term) -> Formula:
    """The formula that gives 1 where `a` equals `b`, and 0 elsewhere."""
    return Call.of("equal", a, b)


def median(a: Term, b: Term, c: Term) -> Term:
    """The formula that gives the middle one of three values."""
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))


def splitmix(number: Term, seed_high: Term, seed_low: Term) -> Formula:
    """The formula of the random value in [0, 1) at position `number` of a seed's SplitMix64 sequence.

    The seed comes as its two 32-bit halves. The values are those of `random_streams.py`, provided that the kernel
    computes in float64.
    """
    return Call.of("splitmix", number, seed_high, seed_low)


def subformulas(formula: Formula) -> Iterator[Formula]:
    """Every node of a formula's tree, starting with the root, with repeats."""
    yield formula
    if isinstance(formula, Call):
        for argument in formula.arguments:
            yield from subformulas(argument)
