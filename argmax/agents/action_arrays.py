"""Array code that targets and losses share. It runs on NumPy, and on CuPy inside a CUDA graph."""

import functools
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, array_module

ILLEGAL = -1e30  # the Q-value of a masked action: finite, so that a probability of 0 times it is 0


def pick(values: Array, actions: Array) -> Array:
    """`values[i, actions[i]]` for each i, with any further axes kept."""
    batch, count, *rest = values.shape
    return values.reshape(batch * count, *rest).take(_multiples(values, batch, count) + actions, axis=0)


def one_hot(actions: Array, count: int) -> Array:
    return actions[:, None] == _multiples(actions, count, 1)


def legal(q: Array, masks: Array | None) -> Array:
    return q if masks is None or not masks.size else array_module(q).where(masks, q, q.dtype.type(ILLEGAL))


def log_softmax(logits: Array) -> Array:
    """Over the last axis."""
    xp = array_module(logits)
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))


def softmax(logits: Array) -> Array:
    powers = array_module(logits).exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def per_row(factors: Array, like: Array) -> Array:
    """`factors` with as many more axes as it takes to broadcast along the leading axes of `like`."""
    return factors.reshape(*factors.shape, *[1] * (like.ndim - factors.ndim))


def _multiples(like: Array, count: int, step: int) -> Array:
    card = None if isinstance(like, np.ndarray) else like.device.id
    return _range(array_module(like), card, count, step)


@functools.cache  # never evicted: a recorded graph goes on reading these
def _range(xp: Any, card: int | None, count: int, step: int) -> Array:
    return xp.asarray(np.arange(0, count * step, step))
