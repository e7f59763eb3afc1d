"""Export rules for functions that work on each element alone."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from argmax.exporting.graph.functions import broadcast_to, where
from argmax.exporting.graph.operators import UFUNCS
from argmax.exporting.graph.rules.rule import ExportRule
from argmax.exporting.graph.tensors import Operand, Shape, Tensor, elementwise


def _of_inputs(function: Callable[..., Operand]) -> ExportRule:
    return lambda f, shape, *inputs: function(*inputs)


def _with_constant(function: Callable[..., Operand], is_first: bool = False) -> ExportRule:
    """The rule of a function of one input and of the node's `value`, which may be the first operand or the second."""

    def rule(f: Any, shape: Shape, x: Operand) -> Operand:
        value = f.value if isinstance(f.value, Tensor) else np.asarray(f.value, x.dtype)
        return function(value, x) if is_first else function(x, value)

    return rule


def _is_all(x: Operand, value: float) -> bool:
    return not isinstance(x, Tensor) and bool(np.all(x == value))


def _add(a: Operand, b: Operand) -> Operand:
    return broadcast_to(a, np.broadcast_shapes(a.shape, b.shape)) if _is_all(b, 0) else a + b


def _multiply(a: Operand, b: Operand) -> Operand:
    """The product. That with zeros is a constant, so a noisy layer, whose noise is off, becomes a plain one."""
    return np.zeros(np.broadcast_shapes(a.shape, b.shape), a.dtype) if _is_all(b, 0) else a * b


def _log1p(x: Tensor) -> Operand:
    return np.log(x.astype(np.float64) + 1)  # float32 would lose the digits of a small x


def _softplus(f: Any, shape: Shape, x: Tensor) -> Operand:
    scaled = x * f.beta
    return (elementwise("relu", scaled) + _log1p(np.exp(-abs(scaled))).astype(x.dtype)) / f.beta


def _clip(f: Any, shape: Shape, x: Operand) -> Operand:
    raised = x if f.x_min is None else np.maximum(x, float(f.x_min))
    return raised if f.x_max is None else np.minimum(raised, float(f.x_max))


def _lstm(f: Any, shape: Shape, old_cell: Operand, x: Operand) -> list[Operand] | None:
    if old_cell.shape[0] != x.shape[0]:
        return None

    def gate(number: int) -> Operand:
        return np.tanh(gates[:, :, number] / 2) / 2 + 0.5  # the sigmoid, in a form that takes constants too

    gates = x.reshape((*shape[:2], 4, *shape[2:]))
    cell = np.tanh(gates[:, :, 0]) * gate(1) + gate(2) * old_cell
    return [cell, gate(3) * np.tanh(cell)]


RULES: dict[str, ExportRule] = {
    "Sqrt": _of_inputs(np.sqrt),
    "Exp": _of_inputs(np.exp),
    "Log": _of_inputs(np.log),
    "Cos": _of_inputs(np.cos),
    "Sin": _of_inputs(np.sin),
    "Tanh": _of_inputs(np.tanh),
    "Absolute": _of_inputs(np.absolute),
    "Maximum": _of_inputs(np.maximum),
    "Minimum": _of_inputs(np.minimum),
    "ReLU": lambda f, shape, x: elementwise("relu", x),
    "Sigmoid": lambda f, shape, x: elementwise("sigmoid", x),
    "Erf": lambda f, shape, x: elementwise("erf", x),
    "Identity": lambda f, shape, *inputs: list(inputs),
    "Cast": lambda f, shape, x: x.astype(f.type),
    "Neg": _of_inputs(operator.neg),
    "Add": _of_inputs(_add),
    "MultiAdd": lambda f, shape, *inputs: functools.reduce(_add, inputs),
    "Sub": _of_inputs(operator.sub),
    "Mul": _of_inputs(_multiply),
    "Div": _of_inputs(operator.truediv),
    "PowVarVar": _of_inputs(np.power),
    "AddConstant": _with_constant(_add),
    "SubFromConstant": _with_constant(operator.sub, is_first=True),
    "MulConstant": _with_constant(_multiply),
    "DivFromConstant": _with_constant(operator.truediv, is_first=True),
    "PowVarConst": _with_constant(np.power),
    "PowConstVar": _with_constant(np.power, is_first=True),
    "Square": lambda f, shape, x: x * x,
    "RsqrtGPU": lambda f, shape, x: 1 / np.sqrt(x),
    "Log1p": _of_inputs(_log1p),
    "Expm1": lambda f, shape, x: np.exp(x.astype(np.float64)) - 1,
    "LeakyReLU": lambda f, shape, x: elementwise("leaky_relu", x, slope=float(f.slope)),
    "ELU": lambda f, shape, x: elementwise("elu", x, alpha=float(f.alpha)),
    "Softplus": _softplus,
    "Clip": _clip,
    "Where": lambda f, shape, a, b: where(f.condition, a, b),
    "Stepwise": lambda f, shape, *inputs: f.ufunc(*inputs) if f.ufunc.__name__ in UFUNCS else None,
    "LinearInterpolate": lambda f, shape, p, a, b: p * a + (1 - p) * b,
    "SquaredError": lambda f, shape, a, b: (a - b) ** 2,
    "AbsoluteError": lambda f, shape, a, b: abs(a - b),
    "Dropout": lambda f, shape, x: None if f.mask is None else x * f.mask,
    "LSTM": _lstm,
}
