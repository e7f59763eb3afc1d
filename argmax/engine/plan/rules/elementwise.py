"""Rules for functions that work on each element alone."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from argmax.engine.plan.builder import PlanBuilder
from argmax.engine.plan.formulas import Term, clip, relu, sign, sign_or_nan, where
from argmax.engine.plan.operations import Map
from argmax.engine.plan.rules.rule import Lowered, Rule, no_gradient
from argmax.engine.plan.views import Shape, View


def _elementwise(forward: Callable[..., Term], gradients: Callable[..., Sequence[Term]]) -> Rule:
    """Make the rule of an elementwise function from the formulas of its result and of its gradients.

    `forward(f, *inputs)` is the result `y`, where `f` is the function node. Given the result's gradient `g`,
    `gradients(f, g, y, *inputs)` has one formula for each input.
    """

    def lower(plan: PlanBuilder, function: Any, shape: Shape, *inputs: View) -> Lowered | None:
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
    return (relu(x * beta) + _log1p(np.exp(-np.absolute(x * beta)))) / beta


def _series_near_zero(x: Term, coefficients: Sequence[float], elsewhere: Term) -> Term:
    """A power series in `x` where `x` is small, and the formula `elsewhere`, which loses digits near 0, for other `x`.

    The coefficients start with that of the first power.
    """
    series = functools.reduce(lambda total, coefficient: (total + coefficient) * x, reversed(coefficients), 0.0)
    return where(np.absolute(x) < 0.05, series, elsewhere)


def _log1p(x: Term) -> Term:
    return _series_near_zero(x, (1, -1 / 2, 1 / 3, -1 / 4, 1 / 5), np.log(1 + x))


def _expm1(x: Term) -> Term:
    return _series_near_zero(x, (1, 1 / 2, 1 / 6, 1 / 24), np.exp(x) - 1)


def _erf(plan: PlanBuilder, f: Any, shape: Shape, x: Term) -> Lowered:
    """The rule for the error function, by formula 7.1.26 of Abramowitz and Stegun (1964), which is within 1.5e-7.

    That is too coarse for small results, which come from Taylor's series.
    """
    t = plan.compute(1 / (1 + 0.3275911 * np.absolute(x)))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    gaussian = plan.compute(np.exp(-x * x))
    factor = 2 / math.sqrt(math.pi)
    taylor = [factor * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(6)]
    near_zero = x * functools.reduce(lambda total, coefficient: total * (x * x) + coefficient, reversed(taylor))
    y = plan.compute(where(np.absolute(x) < 0.5, near_zero, sign(x) * (1 - series * gaussian)))
    return y, lambda g: [plan.compute(g * gaussian * factor)]


def _power(x: Term, exponent: float) -> Term:
    if exponent in (0, 1, 2, 3, 4):
        return math.prod([x] * int(exponent), start=1.0) if exponent else where(x, 1, 1)
    return np.sqrt(x) if exponent == 0.5 else np.power(x, exponent)


def _bounds(f: Any) -> tuple[float, float]:
    return -math.inf if f.x_min is None else f.x_min, math.inf if f.x_max is None else f.x_max


def _route_gradient(first_wins: Term, g: View) -> list[Term]:
    """The gradients of a choice between two inputs: the chosen input gets `g`, and the other gets 0."""
    return [where(first_wins, g, 0), where(first_wins, 0, g)]


def _cast(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered | None:
    dtype = np.dtype(f.type)
    if dtype == np.float32:
        return plan.compute(x), lambda g: [g]
    if dtype not in (np.bool_, np.int32, np.int64):  # narrower integers wrap round
        return None
    magnitude: Term = np.absolute(x)  # type: ignore[call-overload,unused-ignore]
    return plan.compute(where(x, 1, 0) if dtype == np.bool_ else sign(x) * np.floor(magnitude)), no_gradient


def _dropout(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered | None:
    """The rule for dropout. It covers only a node that was given its mask, as `functions.SeededDropout` gives one."""
    if f.mask is None:
        return None
    return plan.compute(x * f.mask), lambda g: [plan.compute(g * f.mask, like=x)]


def _lstm(plan: PlanBuilder, f: Any, shape: Shape, old_cell: View, x: View) -> Lowered | None:
    if old_cell.shape[0] != x.shape[0]:
        return None
    interleaved = (*shape[:2], 4, *shape[2:])
    gates = plan.reshape(x, interleaved)
    candidate = plan.compute(np.tanh(gates[:, :, 0]))  # type: ignore[call-overload,unused-ignore]
    input_gate = plan.compute(_sigmoid(gates[:, :, 1]))
    forget_gate = plan.compute(_sigmoid(gates[:, :, 2]))
    output_gate = plan.compute(_sigmoid(gates[:, :, 3]))
    cell: Term = plan.compute(candidate * input_gate + forget_gate * old_cell)
    tanh_cell = plan.compute(np.tanh(cell))

    def backward(g_cell: View | None, g_hidden: View | None) -> list[View]:
        g_output: Term = g_hidden or 0
        g = plan.compute(g_output * output_gate * (1 - tanh_cell * tanh_cell) + (g_cell or 0))
        g_gates = View.new(interleaved)
        terms = [
            g * input_gate * (1 - candidate * candidate),
            g * candidate * input_gate * (1 - input_gate),
            g * old_cell * forget_gate * (1 - forget_gate),
            g_output * tanh_cell * output_gate * (1 - output_gate),
        ]
        plan.emit(Map.of(*((g_gates[:, :, number], term) for number, term in enumerate(terms))))
        return [plan.compute(g * forget_gate), g_gates.reshape(*x.shape)]

    return [cell, plan.compute(output_gate * tanh_cell)], backward


RULES: dict[str, Rule] = {
    "Identity": _elementwise(lambda f, x: x, lambda f, g, y, x: [g]),
    "Cast": _cast,
    "Neg": _elementwise(lambda f, x: -x, lambda f, g, y, x: [-g]),
    "Add": _elementwise(lambda f, a, b: a + b, lambda f, g, y, a, b: [g, g]),
    "MultiAdd": _elementwise(lambda f, first, *rest: sum(rest, first), lambda f, g, y, *xs: [g] * len(xs)),
    "Sub": _elementwise(lambda f, a, b: a - b, lambda f, g, y, a, b: [g, -g]),
    "Mul": _elementwise(lambda f, a, b: a * b, lambda f, g, y, a, b: [g * b, g * a]),
    "Div": _elementwise(lambda f, a, b: a / b, lambda f, g, y, a, b: [g / b, -g * y / b]),
    "AddConstant": _elementwise(lambda f, x: x + f.value, lambda f, g, y, x: [g]),
    "SubFromConstant": _elementwise(lambda f, x: f.value - x, lambda f, g, y, x: [-g]),
    "MulConstant": _elementwise(lambda f, x: x * f.value, lambda f, g, y, x: [g * f.value]),
    "DivFromConstant": _elementwise(lambda f, x: f.value / x, lambda f, g, y, x: [-g * y / x]),
    "Square": _elementwise(lambda f, x: x * x, lambda f, g, y, x: [g * x * 2]),
    "Sqrt": _elementwise(lambda f, x: np.sqrt(x), lambda f, g, y, x: [g / (y * 2)]),
    "Exp": _elementwise(lambda f, x: np.exp(x), lambda f, g, y, x: [g * y]),
    "Log": _elementwise(lambda f, x: np.log(x), lambda f, g, y, x: [g / x]),
    "Log1p": _elementwise(lambda f, x: _log1p(x), lambda f, g, y, x: [g / (1 + x)]),
    "Expm1": _elementwise(lambda f, x: _expm1(x), lambda f, g, y, x: [g * np.exp(x)]),
    "Erf": _erf,
    "Cos": _elementwise(lambda f, x: np.cos(x), lambda f, g, y, x: [-g * np.sin(x)]),
    "Sin": _elementwise(lambda f, x: np.sin(x), lambda f, g, y, x: [g * np.cos(x)]),
    "Absolute": _elementwise(lambda f, x: np.absolute(x), lambda f, g, y, x: [g * sign_or_nan(x)]),
    "ReLU": _elementwise(lambda f, x: relu(x), lambda f, g, y, x: [where(y > 0, g, 0)]),
    "LeakyReLU": _elementwise(
        lambda f, x: where(x > 0, x, x * f.slope), lambda f, g, y, x: [where(x <= 0, g * f.slope, g)]
    ),
    "ELU": _elementwise(
        lambda f, x: where(x > 0, x, _expm1(x) * f.alpha),
        lambda f, g, y, x: [where(x > 0, g, g * (y + f.alpha))],
    ),
    "Tanh": _elementwise(lambda f, x: np.tanh(x), lambda f, g, y, x: [g * (1 - y * y)]),
    "Sigmoid": _elementwise(lambda f, x: _sigmoid(x), lambda f, g, y, x: [g * y * (1 - y)]),
    "PowVarConst": _elementwise(
        lambda f, x: _power(x, f.value), lambda f, g, y, x: [g * f.value * _power(x, f.value - 1)]
    ),
    "PowConstVar": _elementwise(lambda f, x: np.power(f.value, x), lambda f, g, y, x: [g * y * np.log(f.value)]),
    "PowVarVar": _elementwise(
        lambda f, a, b: np.power(a, b), lambda f, g, y, a, b: [g * b * np.power(a, b - 1), g * y * np.log(a)]
    ),
    "RsqrtGPU": _elementwise(lambda f, x: 1 / np.sqrt(x), lambda f, g, y, x: [g * y * y * y * -0.5]),
    "Clip": _elementwise(lambda f, x: clip(x, *_bounds(f)), lambda f, g, y, x: [g * np.equal(x, y)]),
    "Maximum": _elementwise(lambda f, a, b: np.maximum(a, b), lambda f, g, y, a, b: _route_gradient(a >= b, g)),
    "Minimum": _elementwise(lambda f, a, b: np.minimum(a, b), lambda f, g, y, a, b: _route_gradient(a <= b, g)),
    "Where": _elementwise(
        lambda f, a, b: where(f.condition, a, b), lambda f, g, y, a, b: _route_gradient(f.condition, g)
    ),
    "LinearInterpolate": _elementwise(
        lambda f, p, a, b: p * a + (1 - p) * b, lambda f, g, y, p, a, b: [g * (a - b), g * p, g * (1 - p)]
    ),
    "SquaredError": _elementwise(
        lambda f, a, b: (a - b) * (a - b), lambda f, g, y, a, b: [g * (a - b) * 2, g * (b - a) * 2]
    ),
    "AbsoluteError": _elementwise(
        lambda f, a, b: np.absolute(a - b), lambda f, g, y, a, b: [g * sign(a - b), g * sign(b - a)]
    ),
    "Dropout": _dropout,
    "LSTM": _lstm,
    "Softplus": _elementwise(lambda f, x: _softplus(x, f.beta), lambda f, g, y, x: [g * _sigmoid(x * f.beta)]),
}
