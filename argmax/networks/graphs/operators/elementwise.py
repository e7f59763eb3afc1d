"""The operators that work on each element alone: arithmetic, activations, comparisons and roundings."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from argmax.engine.chainer_loader import F, Variable
from argmax.networks.graphs.operators.tensors import Operand, broadcast, detach, stepwise, where

SELU_ALPHA = 1.6732632423543772  # Klambauer et al. (2017)
SELU_SCALE = 1.0507009873554805


def _times(x: Any, factor: float) -> Any:
    return x if factor == 1 else x * factor


def _divide(x: Variable, other: Operand, rounding_mode: str | None = None) -> Variable:
    numerator, denominator = broadcast(x, other)  # Chainer would multiply by a number's inverse: 41 / 41 < 1
    quotient = numerator / denominator
    return quotient if rounding_mode is None else OPERATORS[rounding_mode](quotient)


def _truncate(x: Variable) -> Variable:
    return stepwise(np.sign, x) * stepwise(np.floor, abs(x))


def _round(x: Variable) -> Variable:
    """Round to the nearest whole number, and a half to the even one."""
    nearest = stepwise(np.floor, x + 0.5)
    return nearest - stepwise(np.equal, nearest - x, 0.5) * (nearest - 2 * stepwise(np.floor, nearest * 0.5))


def _not(x: Variable) -> Variable:
    return stepwise(np.equal, x, 0)


def _maximum(a: Variable, b: Operand) -> Variable:
    """The larger of two. Equal ones share the gradient, as in PyTorch."""
    return where(stepwise(np.equal, a, b), (a + b) * 0.5, F.maximum(*broadcast(a, b)))


def _clamp(x: Variable, min: Operand | None = None, max: Operand | None = None) -> Variable:
    x = x if min is None else F.maximum(*broadcast(x, min))
    return x if max is None else F.minimum(*broadcast(x, max))


def _hardtanh(x: Variable, min_val: float = -1.0, max_val: float = 1.0) -> Variable:
    """Clip the numbers. Unlike `clamp`, this passes no gradient at the bounds themselves."""
    is_inside = stepwise(np.greater, x, min_val) * stepwise(np.greater, max_val, x)
    return where(is_inside, x, detach(_clamp(x, min_val, max_val)))


def _gelu(x: Variable, approximate: str = "none") -> Variable:
    if approximate == "tanh":
        return x * 0.5 * (1 + F.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x * 0.5 * (1 + F.erf(x * math.sqrt(0.5)))


def _elu(x: Variable, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Variable:
    y = F.elu(x, float(alpha)) if input_scale == 1 else F.relu(x) + F.elu(-F.relu(-x) * input_scale, float(alpha))
    return y if scale == 1 else y * scale


def _prelu(x: Variable, weight: Variable) -> Variable:
    return where(stepwise(np.greater, x, 0), x, x * F.reshape(weight, (-1, *[1] * (x.ndim - 2))))


def _softplus(x: Variable, beta: float = 1.0, threshold: float = 20.0) -> Variable:
    return where(stepwise(np.greater, x * beta, threshold), x, F.softplus(x, float(beta)))


def _glu(x: Variable, dim: int = -1) -> Variable:
    values, gates = F.split_axis(x, 2, dim)
    return values * F.sigmoid(gates)


def _nan_to_num(x: Variable, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Variable:
    largest = float(np.finfo(np.float32).max)
    x = where(stepwise(np.equal, x, math.inf), largest if posinf is None else posinf, x)
    x = where(stepwise(np.equal, x, -math.inf), -largest if neginf is None else neginf, x)
    return where(stepwise(np.equal, x, x), x, nan or 0.0)


_SAME_IN_CHAINER = (
    *("relu", "tanh", "sigmoid", "exp", "expm1", "log", "log1p", "sqrt", "square", "sin", "cos", "erf"),
)

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(F, name) for name in _SAME_IN_CHAINER},
    **{name: functools.partial(stepwise, getattr(np, name)) for name in ("floor", "ceil", "sign")},
    "add": lambda x, other, alpha=1: x + _times(other, alpha),
    "sub": lambda x, other, alpha=1: x - _times(other, alpha),
    "rsub": lambda x, other, alpha=1: other - _times(x, alpha),
    "mul": lambda x, other: x * other,
    "div": _divide,
    "floor_divide": functools.partial(_divide, rounding_mode="floor"),
    "remainder": lambda x, other: x - _divide(x, other, "floor") * other,
    "pow": lambda x, exponent: x**exponent,
    "neg": lambda x: -x,
    "abs": F.absolute,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / F.sqrt(x),
    "lerp": lambda x, end, weight: x + (end - x) * weight,
    "maximum": _maximum,
    "minimum": lambda x, other: -_maximum(-x, -other),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "nan_to_num": _nan_to_num,
    "detach": detach,
    # Activations
    "leaky_relu": lambda x, negative_slope=0.01: F.leaky_relu(x, float(negative_slope)),
    "elu": _elu,
    "selu": lambda x: _elu(x, SELU_ALPHA, SELU_SCALE),
    "celu": lambda x, alpha=1.0: _elu(x, alpha, 1.0, 1 / alpha),
    "gelu": _gelu,
    "silu": lambda x: x * F.sigmoid(x),
    "mish": lambda x: x * F.tanh(F.softplus(x)),
    "prelu": _prelu,
    "softplus": _softplus,
    "log_sigmoid": lambda x: -F.softplus(-x),
    "hardtanh": _hardtanh,
    "relu6": lambda x: _hardtanh(x, 0.0, 6.0),
    "hardsigmoid": lambda x: _hardtanh(x / 6 + 0.5, 0.0, 1.0),
    "hardswish": lambda x: x * _hardtanh(x / 6 + 0.5, 0.0, 1.0),
    "glu": _glu,
    # Masks and whole numbers
    "eq": lambda x, other: stepwise(np.equal, x, other),
    "ne": lambda x, other: _not(stepwise(np.equal, x, other)),
    "gt": lambda x, other: stepwise(np.greater, x, other),
    "ge": lambda x, other: stepwise(np.greater_equal, x, other),
    "lt": lambda x, other: stepwise(np.greater, other, x),
    "le": lambda x, other: stepwise(np.greater_equal, other, x),
    "isnan": lambda x: _not(stepwise(np.equal, x, x)),
    "logical_not": _not,
    "logical_and": lambda x, other: _not(_not(x) + _not(other)),
    "logical_or": lambda x, other: _not(_not(x) * _not(other)),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "trunc": _truncate,
    "round": _round,
    "bytes": lambda x: stepwise(np.floor, x * 255 + 0.5),  # not PyTorch's: it undoes the scaling of pixels
}
