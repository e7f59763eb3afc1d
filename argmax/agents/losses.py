"""Large-margin losses: they ask that the expert's action be worth more than any other, by a margin."""

from collections.abc import Callable
from typing import Any

import numpy as np

from argmax.agents.heads.head import legal, one_hot
from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.errors import ArgmaxError, did_you_mean

__all__ = ["large_margin_loss"]

# An action's `lead` is its Q-value plus its margin, minus the expert's Q-value. The expert's own lead is 0.


def _largest(lead: Variable) -> Variable:
    """Each sample's largest lead: an action's Q-value plus its margin, minus the expert's Q-value (Piot et al., 2014).

    Unlike `F.max`, it gives the gradient to only one of equal leads.
    """
    return F.select_item(lead, F.argmax(lead, axis=1))


KINDS: dict[str, Callable[[Variable, float], Variable]] = {
    "hard": lambda lead, temperature: _largest(lead),
    "soft": lambda lead, temperature: temperature * F.logsumexp(lead / temperature, axis=1),
    "squared": lambda lead, temperature: _largest(lead) ** 2,
    "sum": lambda lead, temperature: F.sum(F.relu(lead), axis=1),
}


def margin_loss(
    q: Variable, actions: Variable | Array, margin: Any, kind: str, temperature: float, masks: Variable | None = None
) -> Variable:
    """The large-margin loss of each sample, as (batch,), with no check of the arguments.

    An action's lead is its Q-value plus its margin, minus the Q-value of the expert's action in `actions`.

    Args:
        margin: A number, or a table with a row for each expert action.
        kind: `hard` for the largest lead, `squared` for its square, `soft` for the leads' log-sum-exp at `temperature`,
            or `sum` for the sum of the positive leads.
        masks: (batch, actions), True for the legal actions, which alone count. None if all are legal.
    """
    margins = F.embed_id(actions, q.xp.asarray(margin, q.dtype)) if np.ndim(margin) else float(margin)
    is_other = 1 - one_hot(actions, q.shape[1], q)
    lead = q - F.select_item(q, actions)[:, None] + is_other * margins
    return KINDS[kind](legal(lead, masks), temperature)


def large_margin_loss(
    q: Variable | Array,
    actions: Any,
    margin: Any = 0.8,
    weights: Any = None,
    *,
    kind: str = "hard",
    temperature: float = 0.1,
) -> Variable:
    """DQfD's large-margin loss: `max over a of (q[a] + margin) - q[action]`, with no margin on the expert's action.

    Args:
        q: The Q-values, as (batch, actions), on either device.
        actions: (batch,): the expert's actions, counted from 0.
        margin: One number, or a table with a row for each expert action and a column for each other action.
        weights: (batch,): a factor for each sample. 0 leaves a sample out.
        kind: `hard` as above, `squared` for its square, `soft` for a log-sum-exp in the place of the maximum, or `sum`
            to add up the excess of every action whose value plus margin is above the expert's.
        temperature: The temperature of the `soft` kind's maximum.

    Returns:
        A (batch,) variable, differentiable by `q`.
    """
    q = chainer.as_variable(q if hasattr(q, "shape") else np.array(q, np.float32))
    if q.ndim != 2 or q.dtype.kind != "f":
        raise ArgmaxError(f"q should be floats of shape (batch, actions), not {q.dtype} of shape {q.shape}.")
    if kind not in KINDS:
        raise ArgmaxError(f"kind should be one of {', '.join(KINDS)}.{did_you_mean(kind, KINDS)}")
    xp = q.xp
    batch, count = q.shape
    actions = _as_array(actions)
    if actions.shape != (batch,) or actions.dtype.kind not in "iu":
        raise ArgmaxError(f"actions should be {batch} integers, not {actions.dtype} of shape {actions.shape}.")
    is_at_hand = type(actions) is np.ndarray  # a GPU would have to wait for the numbers, and a trace has none
    if is_at_hand and ((actions < 0) | (actions >= count)).any():
        raise ArgmaxError(f"actions should be from 0 to {count - 1}, not {actions.min()} to {actions.max()}.")
    actions = xp.asarray(actions, None if actions.dtype.kind == "i" else np.int64)
    if _as_array(margin).shape not in ((), (count, count)):
        raise ArgmaxError(
            f"margin should be a number or a {count}×{count} table, not of shape {_as_array(margin).shape}."
        )
    loss = margin_loss(q, actions, _as_array(margin), kind, temperature)
    if weights is None:
        return loss
    if _as_array(weights).shape != (batch,):
        raise ArgmaxError(f"weights should be {batch} numbers, not of shape {_as_array(weights).shape}.")
    is_variable = isinstance(weights, chainer.Variable)
    return loss * (F.cast(weights, q.dtype) if is_variable else xp.asarray(_as_array(weights), q.dtype))


def _as_array(value: Any) -> Array:
    value = value.array if isinstance(value, chainer.Variable) else value
    return value if hasattr(value, "shape") else np.asarray(value)
