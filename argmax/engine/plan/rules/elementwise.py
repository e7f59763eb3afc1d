"""Rules for functions that work on each element alone."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from argmax.engine.plan.builder import Builder
from argmax.engine.plan.formulas import Term, clip, relu, sign, where
from argmax.engine.plan.operations import Map
from argmax.engine.plan.rules.rule import Lowered, Rule, no_gradient
from argmax.engine.plan.views import Shape, View


def _rule(forward: Callable[..., Term], gradients: Callable[..., Sequence[Term]]) -> Rule:
    """`forward(f, *inputs)` is the result `y`; `gradients(f, g, y, *inputs)` has one formula for each input."""

    def lower(plan: Builder, function: Any, shape: Shape, *inputs: View) -> Lowered | None:
        if not np.isscalar(getattr(function, "value", 0)):
            return None
        y = plan.compute(forward(function, *inputs))

        def backward(g: View) -> list[View]:
            return [
                plan.compute(term, like=x) if x.shape == shape and term is not g else plan.sum_to(term, x.shape)
                for term, x in zip(gradients(function, g, y, *inputs), inputs, strict=True)
            ]

        return y, backward

    return lower


def _sigmoid(x: Term) -> Term:
    return 1 / (1 + np.exp(-x))


def _softplus(x: Term, beta: float) -> Term:
    return (relu(x * beta) + np.log(1 + np.exp(-np.absolute(x * beta)))) / beta


def _near_zero(x: Term, coefficients: Sequence[float], elsewhere: Term) -> Term:
    """A power series where `x` is small, since the usual formula loses its digits there."""
    series = functools.reduce(lambda total, coefficient: (total + coefficient) * x, reversed(coefficients), 0.0)
    return where(np.absolute(x) < 0.05, series, elsewhere)


def _erf(plan: Builder, f: Any, shape: Shape, x: Term) -> Lowered:
    """Formula 7.1.26 of Abramowitz and Stegun (1964), which is within 1.5e-7."""
    t = plan.compute(1 / (1 + 0.3275911 * np.absolute(x)))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    bell = plan.compute(np.exp(-x * x))
    return plan.compute(sign(x) * (1 - series * bell)), lambda g: [plan.compute(g * bell * (2 / math.sqrt(math.pi)))]


def _power(x: Term, exponent: float) -> Term:
    if exponent in (0, 1, 2, 3, 4):
        return math.prod([x] * int(exponent), start=1.0) if exponent else x * 0 + 1
    return np.power(x, exponent)


def _bounds(f: Any) -> tuple[float, float]:
    return -math.inf if f.x_min is None else f.x_min, math.inf if f.x_max is None else f.x_max


def _to_either(first_wins: Term, g: View) -> list[Term]:
    return [where(first_wins, g, 0), where(first_wins, 0, g)]


def _cast(plan: Builder, f: Any, shape: Shape, x: View) -> Lowered | None:
    kind = np.dtype(f.type)
    if kind == np.float32:
        return plan.compute(x), lambda g: [g]
    if kind not in (np.bool_, np.int32, np.int64):  # the narrow ones wrap round
        return None
    size: Term = np.absolute(x)  # type: ignore[call-overload,unused-ignore]
    return plan.compute(where(x, 1, 0) if kind == np.bool_ else sign(x) * np.floor(size)), no_gradient


def _dropout(plan: Builder, f: Any, shape: Shape, x: View) -> Lowered | None:
    """Only with a mask that was given: `functions.SeededDropout` gives one."""
    if f.mask is None:
        return None
    return plan.compute(x * f.mask), lambda g: [plan.compute(g * f.mask, like=x)]


def _lstm(plan: Builder, f: Any, shape: Shape, old_cell: View, x: View) -> Lowered | None:
    if old_cell.shape[0] != x.shape[0]:
        return None
    interleaved = (*shape[:2], 4, *shape[2:])
    gates = plan.reshape(x, interleaved)
    candidate = plan.compute(np.tanh(gates[:, :, 0]))  # type: ignore[call-overload,unused-ignore]
    enter, keep, show = (plan.compute(_sigmoid(gates[:, :, number])) for number in (1, 2, 3))
    cell: Term = plan.compute(candidate * enter + keep * old_cell)
    squashed = plan.compute(np.tanh(cell))

    def backward(g_cell: View | None, g_hidden: View | None) -> list[View]:
        g_shown: Term = g_hidden or 0
        g = plan.compute(g_shown * show * (1 - squashed * squashed) + (g_cell or 0))
        g_gates = View.new(interleaved)
        terms = [
            g * enter * (1 - candidate * candidate),
            g * candidate * enter * (1 - enter),
            g * old_cell * keep * (1 - keep),
            g_shown * squashed * show * (1 - show),
        ]
        plan.emit(Map.of(*((g_gates[:, :, number], term) for number, term in enumerate(terms))))
        return [plan.compute(g * keep), g_gates.reshape(*x.shape)]

    return [cell, plan.compute(show * squashed)], backward


RULES: dict[str, Rule] = {
    "Identity": _rule(lambda f, x: x, lambda f, g, y, x: [g]),
    "Cast": _cast,
    "Neg": _rule(lambda f, x: -x, lambda f, g, y, x: [-g]),
    "Add": _rule(lambda f, a, b: a + b, lambda f, g, y, a, b: [g, g]),
    "MultiAdd": _rule(lambda f, first, *rest: sum(rest, first), lambda f, g, y, *xs: [g] * len(xs)),
    "Sub": _rule(lambda f, a, b: a - b, lambda f, g, y, a, b: [g, -g]),
    "Mul": _rule(lambda f, a, b: a * b, lambda f, g, y, a, b: [g * b, g * a]),
    "Div": _rule(lambda f, a, b: a / b, lambda f, g, y, a, b: [g / b, -g * y / b]),
    "AddConstant": _rule(lambda f, x: x + f.value, lambda f, g, y, x: [g]),
    "SubFromConstant": _rule(lambda f, x: f.value - x, lambda f, g, y, x: [-g]),
    "MulConstant": _rule(lambda f, x: x * f.value, lambda f, g, y, x: [g * f.value]),
    "DivFromConstant": _rule(lambda f, x: f.value / x, lambda f, g, y, x: [-g * y / x]),
    "Square": _rule(lambda f, x: x * x, lambda f, g, y, x: [g * x * 2]),
    "Sqrt": _rule(lambda f, x: np.sqrt(x), lambda f, g, y, x: [g / (y * 2)]),
    "Exp": _rule(lambda f, x: np.exp(x), lambda f, g, y, x: [g * y]),
    "Log": _rule(lambda f, x: np.log(x), lambda f, g, y, x: [g / x]),
    "Log1p": _rule(
        lambda f, x: _near_zero(x, (1, -1 / 2, 1 / 3, -1 / 4, 1 / 5), np.log(1 + x)), lambda f, g, y, x: [g / (1 + x)]
    ),
    "Expm1": _rule(
        lambda f, x: _near_zero(x, (1, 1 / 2, 1 / 6, 1 / 24), np.exp(x) - 1), lambda f, g, y, x: [g * np.exp(x)]
    ),
    "Erf": _erf,
    "Cos": _rule(lambda f, x: np.cos(x), lambda f, g, y, x: [-g * np.sin(x)]),
    "Sin": _rule(lambda f, x: np.sin(x), lambda f, g, y, x: [g * np.cos(x)]),
    "Absolute": _rule(lambda f, x: np.absolute(x), lambda f, g, y, x: [g * sign(x)]),
    "ReLU": _rule(lambda f, x: relu(x), lambda f, g, y, x: [where(y > 0, g, 0)]),
    "LeakyReLU": _rule(lambda f, x: where(x > 0, x, x * f.slope), lambda f, g, y, x: [where(x > 0, g, g * f.slope)]),
    "ELU": _rule(
        lambda f, x: where(x >= 0, x, (np.exp(x) - 1) * f.alpha),
        lambda f, g, y, x: [where(x >= 0, g, g * (y + f.alpha))],
    ),
    "Tanh": _rule(lambda f, x: np.tanh(x), lambda f, g, y, x: [g * (1 - y * y)]),
    "Sigmoid": _rule(lambda f, x: _sigmoid(x), lambda f, g, y, x: [g * y * (1 - y)]),
    "PowVarConst": _rule(lambda f, x: _power(x, f.value), lambda f, g, y, x: [g * f.value * _power(x, f.value - 1)]),
    "PowConstVar": _rule(lambda f, x: np.power(f.value, x), lambda f, g, y, x: [g * y * np.log(f.value)]),
    "PowVarVar": _rule(
        lambda f, a, b: np.power(a, b), lambda f, g, y, a, b: [g * b * np.power(a, b - 1), g * y * np.log(a)]
    ),
    "RsqrtGPU": _rule(lambda f, x: 1 / np.sqrt(x), lambda f, g, y, x: [g * y * y * y * -0.5]),
    "Clip": _rule(lambda f, x: clip(x, *_bounds(f)), lambda f, g, y, x: [g * np.equal(x, y)]),
    "Maximum": _rule(lambda f, a, b: np.maximum(a, b), lambda f, g, y, a, b: _to_either(a >= b, g)),
    "Minimum": _rule(lambda f, a, b: np.minimum(a, b), lambda f, g, y, a, b: _to_either(a <= b, g)),
    "Where": _rule(lambda f, a, b: where(f.condition, a, b), lambda f, g, y, a, b: _to_either(f.condition, g)),
    "LinearInterpolate": _rule(
        lambda f, p, a, b: p * a + (1 - p) * b, lambda f, g, y, p, a, b: [g * (a - b), g * p, g * (1 - p)]
    ),
    "SquaredError": _rule(lambda f, a, b: (a - b) * (a - b), lambda f, g, y, a, b: [g * (a - b) * 2, g * (b - a) * 2]),
    "AbsoluteError": _rule(
        lambda f, a, b: np.absolute(a - b), lambda f, g, y, a, b: [g * sign(a - b), g * sign(b - a)]
    ),
    "Dropout": _dropout,
    "LSTM": _lstm,
    "Softplus": _rule(lambda f, x: _softplus(x, f.beta), lambda f, g, y, x: [g * _sigmoid(x * f.beta)]),
}
