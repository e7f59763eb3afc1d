"""What the operators share: constants, broadcasting, choices and indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.engine.frontend.functions import Stepwise

Operand = Variable | float
"""A tensor, or a plain number in its place."""


def constant(values: Any, like: Variable) -> Variable:
    """Numbers as a float32 variable on the device of `like`."""
    return chainer.as_variable(like.xp.asarray(values, np.float32))


def filled(shape: Sequence[int], value: float, like: Variable) -> Variable:
    """A variable of this shape with one value everywhere, on the device of `like`."""
    return F.broadcast_to(constant(value, like), tuple(shape))


def broadcast(*operands: Operand) -> list[Variable]:
    """The operands as variables of one shape. At least one must be a variable already."""
    like = next(x for x in operands if isinstance(x, Variable))
    variables = [x if isinstance(x, Variable) else constant(x, like) for x in operands]
    shape = np.broadcast_shapes(*(x.shape for x in variables))
    return [F.broadcast_to(x, shape) for x in variables]


def stepwise(function: np.ufunc, *operands: Operand) -> Variable:
    """A comparison, as 0 and 1, or a rounding. No gradient flows through it."""
    return Stepwise(function, np.float32).of(*broadcast(*operands))


def where(mask: Variable, chosen: Operand, other: Operand) -> Variable:
    """`chosen` where the mask is not 0, and `other` elsewhere."""
    mask, chosen, other = broadcast(mask, chosen, other)
    return F.where(F.cast(detach(mask), bool), chosen, other)


def detach(x: Variable) -> Variable:
    """The same numbers, through which no gradient flows."""
    return chainer.Variable(x.array, requires_grad=False)


def as_indices(x: Variable) -> Variable:
    """Whole numbers as int32."""
    return F.cast(detach(x), np.int32)


def along(x: Variable, axis: int, part: Any) -> Variable:
    """Index one axis, and keep all the others."""
    return x[(*[slice(None)] * (axis % x.ndim), part)]


def positions(x: Variable, axis: int) -> Variable:
    """The numbers 0, 1, 2 and so on along an axis of `x`, in a shape that broadcasts to it."""
    return constant(np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)), x)


def require(condition: object, what: str) -> None:
    """Unless the condition holds, raise an error which says that `what` is not covered."""
    if not condition:
        raise ValueError(f"{what} is not covered")
