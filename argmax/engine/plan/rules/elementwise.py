"""Rules for functions that work on each element alone."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from argmax.engine.plan.builder import Builder
from argmax.engine.plan.formulas import Term, relu, where
from argmax.engine.plan.rules.rule import Lowered, Rule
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
    return np.tanh(x * 0.5) * 0.5 + 0.5


def _softplus(x: Term, beta: float) -> Term:
    return (relu(x * beta) + np.log(1 + np.exp(-np.absolute(x * beta)))) / beta


RULES = {
    "Identity": _rule(lambda f, x: x, lambda f, g, y, x: [g]),
    "Cast": _rule(lambda f, x: x, lambda f, g, y, x: [g]),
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
    "Cos": _rule(lambda f, x: np.cos(x), lambda f, g, y, x: [-g * np.sin(x)]),
    "Sin": _rule(lambda f, x: np.sin(x), lambda f, g, y, x: [g * np.cos(x)]),
    "Absolute": _rule(lambda f, x: np.absolute(x), lambda f, g, y, x: [g * ((x > 0) - (x < 0))]),
    "ReLU": _rule(lambda f, x: relu(x), lambda f, g, y, x: [where(y > 0, g, 0)]),
    "LeakyReLU": _rule(lambda f, x: where(x > 0, x, x * f.slope), lambda f, g, y, x: [where(x > 0, g, g * f.slope)]),
    "ELU": _rule(
        lambda f, x: where(x >= 0, x, (np.exp(x) - 1) * f.alpha),
        lambda f, g, y, x: [where(x >= 0, g, g * (y + f.alpha))],
    ),
    "Tanh": _rule(lambda f, x: np.tanh(x), lambda f, g, y, x: [g * (1 - y * y)]),
    "Sigmoid": _rule(lambda f, x: _sigmoid(x), lambda f, g, y, x: [g * y * (1 - y)]),
    "Softplus": _rule(lambda f, x: _softplus(x, f.beta), lambda f, g, y, x: [g * _sigmoid(x * f.beta)]),
}
