"""Losses for use in your own Chainer code."""

from typing import Any

import numpy as np

from argmax.agents import margins
from argmax.engine.arrays import Array, Variable, array_module
from argmax.engine.chainer_loader import chainer
from argmax.errors import ArgmaxError, did_you_mean

__all__ = ["large_margin_loss"]


class _WithKnownGradient(chainer.FunctionNode):
    def __init__(self, loss: Array, gradient: Array) -> None:
        self._loss, self._gradient = loss, gradient

    def forward(self, inputs: Any) -> tuple[Array]:
        return (self._loss,)

    def backward(self, indexes: Any, gradients: Any) -> tuple[Variable]:
        return (gradients[0][:, None] * self._gradient,)


def large_margin_loss(
    q: Variable | Array,
    actions: Any,
    margin: Any = 0.8,
    weights: Any = None,
    *,
    kind: str = "hard",
    temperature: float = 0.1,
) -> Variable:
    """For each sample, `max over a of (q[a] + margin) - q[action]`, with no margin on the given action.

    Args:
        q: (batch, actions), on either device.
        actions: (batch,): the expert's, counted from 0.
        margin: One number, or a table with a row for each expert action and a column for each other action.
        weights: (batch,): a factor for each sample. 0 leaves a sample out.
        kind: `hard` as above, or `soft`, `squared` or `sum`.
        temperature: For `soft`.

    Returns:
        A (batch,) variable, differentiable by `q`.
    """
    q = chainer.as_variable(q if hasattr(q, "shape") else np.array(q, np.float32))
    if q.ndim != 2 or q.dtype.kind != "f":
        raise ArgmaxError(f"q should be floats of shape (batch, actions), not {q.dtype} of shape {q.shape}.")
    if kind not in margins.KINDS:
        raise ArgmaxError(f"kind should be one of {', '.join(margins.KINDS)}.{did_you_mean(kind, margins.KINDS)}")
    xp, (batch, count) = array_module(q.array), q.shape
    actions = _plain(actions)
    if actions.shape != (batch,) or actions.dtype.kind not in "iu":
        raise ArgmaxError(f"actions should be {batch} integers, not {actions.dtype} of shape {actions.shape}.")
    if isinstance(actions, np.ndarray) and ((actions < 0) | (actions >= count)).any():  # a GPU would have to wait
        raise ArgmaxError(f"actions should be from 0 to {count - 1}, not {actions.min()} to {actions.max()}.")
    actions = xp.asarray(actions).astype(np.int64)
    if _plain(margin).shape not in ((), (count, count)):
        raise ArgmaxError(f"margin should be a number or a {count}×{count} table, not of shape {_plain(margin).shape}.")
    sizes = xp.asarray(_plain(margin), q.dtype).take(actions, axis=0) if _plain(margin).ndim else float(margin)
    (loss,) = _WithKnownGradient(*margins.margin_loss(q.array, actions, sizes, margins.KINDS[kind], temperature)).apply(
        (q,)
    )
    if weights is None:
        return loss
    if _plain(weights).shape != (batch,):
        raise ArgmaxError(f"weights should be {batch} numbers, not of shape {_plain(weights).shape}.")
    is_variable = isinstance(weights, chainer.Variable)
    return loss * (chainer.functions.cast(weights, q.dtype) if is_variable else xp.asarray(_plain(weights), q.dtype))


def _plain(value: Any) -> Array:
    value = value.array if isinstance(value, chainer.Variable) else value
    return value if hasattr(value, "shape") else np.asarray(value)
