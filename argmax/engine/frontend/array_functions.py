"""NumPy's functions and array methods, written with function nodes so that a trace can record them.

Each takes NumPy's arguments, with variables in the place of traced arrays. It may raise any exception for arguments
that it does not cover, and the call is then refused.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from argmax.engine.chainer_loader import Variable, chainer
from argmax.engine.frontend.functions import Stepwise

F: Any = chainer.functions
EXACT_INTEGERS = 2**24  # a plan holds integers as float32, which has every one up to this

_ARITHMETIC: dict[str, Callable[..., Variable]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "power": operator.pow,
    "matmul": F.matmul,
    "maximum": lambda a, b: F.maximum(*_broadcast(a, b)),
    "minimum": lambda a, b: F.minimum(*_broadcast(a, b)),
    **{
        name: functools.partial(lambda f, x: Stepwise(f, x.dtype).of(x), getattr(np, name))
        for name in ("sign", "floor", "ceil")
    },
    **{
        name: getattr(F, name)
        for name in ("absolute", "square", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos")
    },
}


def _broadcast(a: Variable, b: Variable) -> list[Variable]:
    return [F.broadcast_to(x, np.broadcast_shapes(a.shape, b.shape)) for x in (a, b)]


def _compare(ufunc: np.ufunc, a: Variable, b: Variable) -> Variable:
    return Stepwise(ufunc, bool).of(a, b)


def _not(x: Variable) -> Variable:
    return _compare(np.equal, x, _like(x, 0))


def _or(a: Variable, b: Variable) -> Variable:
    return _not(_and(_not(a), _not(b)))


def _and(a: Variable, b: Variable) -> Variable:
    return _compare(np.greater, F.cast(a, bool), _not(b))


_TESTS: dict[str, Callable[..., Variable]] = {
    "equal": functools.partial(_compare, np.equal),
    "greater": functools.partial(_compare, np.greater),
    "greater_equal": functools.partial(_compare, np.greater_equal),
    "less": lambda a, b: _compare(np.greater, b, a),
    "less_equal": lambda a, b: _compare(np.greater_equal, b, a),
    "not_equal": lambda a, b: _not(_compare(np.equal, a, b)),
    "isnan": lambda x: _not(_compare(np.equal, x, x)),
    "isinf": lambda x: _compare(np.equal, abs(x), _like(x, np.inf)),
    "isfinite": lambda x: _compare(np.greater, _like(x, np.inf), abs(x)),
    **dict.fromkeys(("logical_not", "invert"), _not),
    **dict.fromkeys(("logical_and", "bitwise_and"), _and),
    **dict.fromkeys(("logical_or", "bitwise_or"), _or),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), lambda a, b: _not(_compare(np.equal, _not(a), _not(b)))),
}


def _like(x: Variable, value: Any) -> Variable:
    """A constant with the type and the device of `x`."""
    return chainer.as_variable(x.xp.asarray(value, x.dtype))


def _promoted(*operands: Any) -> list[Variable]:
    """The operands as variables of the type that NumPy would compute in. Raises TypeError if no kernel can."""
    dtype = np.result_type(*(x.dtype if isinstance(x, chainer.Variable) else x for x in operands))
    xp = next(x.xp for x in operands if isinstance(x, chainer.Variable))
    constants = [xp.asarray(x) for x in operands if not isinstance(x, chainer.Variable)]
    is_exact = dtype.kind in "biu" and all(abs(x.astype(float)).max() < EXACT_INTEGERS for x in constants)
    if dtype != np.float32 and not is_exact:
        raise TypeError(f"a plan does not compute in {dtype}")
    return [
        F.cast(x, dtype) if isinstance(x, chainer.Variable) else chainer.as_variable(xp.array(x, dtype))
        for x in operands
    ]


def _arithmetic(name: str, *operands: Any) -> Variable:
    variables = _promoted(*operands)
    if variables[0].dtype != np.float32:
        raise TypeError("a plan does no arithmetic on integers")
    if name == "power" and np.isscalar(operands[1]):
        return _ARITHMETIC[name](variables[0], np.float32(operands[1]).item())  # type: ignore[arg-type,unused-ignore]
    return _ARITHMETIC[name](*variables)


def _test(name: str, *operands: Any) -> Variable:
    return _TESTS[name](*_promoted(*operands))


def _reduction(function: Callable[..., Variable]) -> Callable[..., Variable]:
    def reduce(x: Variable, axis: Any = None, *, keepdims: bool = False) -> Variable:
        return function(x, axis=axis, keepdims=keepdims)

    return reduce


def _truth(function: Callable[..., Variable]) -> Callable[..., Variable]:
    """`any` from the maximum, or `all` from the minimum."""
    return _reduction(lambda x, **options: F.cast(function(F.cast(F.cast(x, bool), np.float32), **options), bool))


def _variance(x: Variable, axis: Any, keepdims: bool) -> Variable:
    variance: Variable = F.mean(F.square(x - F.mean(x, axis=axis, keepdims=True)), axis=axis, keepdims=keepdims)
    return variance


def _clip(x: Variable, low: Any, high: Any) -> Variable:
    x = x if low is None else _arithmetic("maximum", x, low)
    return x if high is None else _arithmetic("minimum", x, high)


def _where(condition: Variable, a: Any, b: Any) -> Variable:
    """`np.where`. A boolean operand changes no type, so the condition can say which device constants go to."""
    condition = F.cast(condition, bool)
    chosen: Variable = F.where(*(condition, *_promoted(condition, a, b)[1:]))
    return chosen


def _sizes(arguments: Sequence[Any]) -> Any:
    """A shape or an order of axes, which an array's methods take as one sequence or as several numbers."""
    return tuple(arguments[0] if len(arguments) == 1 and np.ndim(arguments[0]) else arguments)


ARRAY_FUNCTIONS: dict[str, Callable[..., Variable]] = {
    **{name: functools.partial(_arithmetic, name) for name in _ARITHMETIC},
    **{name: functools.partial(_test, name) for name in _TESTS},
    **{name: _reduction(getattr(F, name)) for name in ("sum", "mean", "max", "min")},
    "any": _truth(F.max),
    "all": _truth(F.min),
    "var": _reduction(_variance),
    "std": _reduction(lambda x, **options: F.sqrt(_variance(x, **options))),
    "argmax": lambda x, axis=None: F.cast(F.argmax(x, axis), np.int64),
    "argmin": lambda x, axis=None: F.cast(F.argmin(x, axis), np.int64),
    "clip": _clip,
    "where": _where,
    "astype": lambda x, dtype, copy=True: F.cast(x, dtype),
    "copy": F.identity,
    "getitem": F.get_item,
    "reshape": lambda x, *shape: F.reshape(x, _sizes(shape)),
    "transpose": lambda x, *axes: F.transpose(x, _sizes(axes) or None),
    "ravel": F.flatten,
    "flatten": F.flatten,
    **{name: getattr(F, name) for name in ("squeeze", "expand_dims", "swapaxes", "broadcast_to", "stack")},
    "concatenate": lambda arrays, axis=0: F.concat(arrays, axis),
}
"""Each function that can be recorded, by the name of NumPy's ufunc, function or method."""
