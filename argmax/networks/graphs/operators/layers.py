"""The operators for matrix products, embeddings, normalization and dropout."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from argmax.engine.chainer_loader import F, Variable
from argmax.networks.graphs.operators.tensors import as_indices, detach, filled, require, stepwise, where


def linear(x: Variable, weight: Variable, bias: Variable | None = None) -> Variable:
    """A fully connected layer on the last axis."""
    return F.reshape(F.linear(F.reshape(x, (-1, x.shape[-1])), weight, bias), (*x.shape[:-1], len(weight)))


def matmul(a: Variable, b: Variable) -> Variable:
    """The matrix product, with broadcasting. All leading axes become one, since the engine is fastest on three."""
    left = F.expand_dims(a, 0) if a.ndim == 1 else a
    right = F.expand_dims(b, 1) if b.ndim == 1 else b
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*stack, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    if right.ndim == 2:
        return F.reshape(F.matmul(F.reshape(left, (-1, left.shape[-1])), right), shape)
    left, right = (F.reshape(F.broadcast_to(x, (*stack, *x.shape[-2:])), (-1, *x.shape[-2:])) for x in (left, right))
    return F.reshape(F.matmul(left, right), shape)


def _add_product(added: Variable, a: Variable, b: Variable, beta: float = 1, alpha: float = 1) -> Variable:
    return added * beta + matmul(a, b) * alpha


def _embedding(
    weight: Variable, indices: Variable, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Variable:
    require(not scale_grad_by_freq, "scale_grad_by_freq")
    rows = F.reshape(F.embed_id(as_indices(F.reshape(indices, (-1,))), weight), (*indices.shape, -1))
    if padding_idx < 0:
        return rows
    return where(F.expand_dims(stepwise(np.equal, indices, padding_idx), indices.ndim), detach(rows), rows)


def _affine(x: Variable, size: int, weight: Variable | None, bias: Variable | None) -> list[Variable]:
    """The scale and the shift of a normalization as vectors, with ones and zeros for any that the layer lacks."""
    pairs = ((weight, 1.0), (bias, 0.0))
    return [filled([size], value, x) if given is None else F.reshape(given, (size,)) for given, value in pairs]


def _layer_norm(
    x: Variable, shape: Sequence[int], weight: Variable | None = None, bias: Variable | None = None, eps: float = 1e-5
) -> Variable:
    size = math.prod(shape)
    rows = F.layer_normalization(F.reshape(x, (-1, size)), *_affine(x, size, weight, bias), eps=eps)
    return F.reshape(rows, x.shape)


def _rms_norm(x: Variable, shape: Sequence[int], weight: Variable | None = None, eps: float | None = None) -> Variable:
    squares = F.mean(x * x, axis=tuple(range(x.ndim - len(shape), x.ndim)), keepdims=True)
    y = x / F.sqrt(squares + (float(np.finfo(np.float32).eps) if eps is None else eps))
    return y if weight is None else y * weight


def _group_norm(
    x: Variable, groups: int, weight: Variable | None = None, bias: Variable | None = None, eps: float = 1e-5
) -> Variable:
    channels = F.reshape(x, (*x.shape[:2], -1))
    return F.reshape(F.group_normalization(channels, groups, *_affine(x, x.shape[1], weight, bias), eps=eps), x.shape)


def _batch_norm(
    x: Variable,
    weight: Variable | None,
    bias: Variable | None,
    mean: Variable | None,
    variance: Variable | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Variable:
    affine = _affine(x, x.shape[1], weight, bias)
    if not training:
        return F.fixed_batch_normalization(x, *affine, mean, variance, eps=eps)
    require(mean is not None, "a batch normalization without running statistics, which cannot act on one observation,")
    assert mean is not None
    assert variance is not None
    running = {"running_mean": mean.array, "running_var": variance.array}
    return F.batch_normalization(x, *affine, eps=eps, decay=1 - momentum, **running)


def _instance_norm(
    x: Variable,
    weight: Variable | None,
    bias: Variable | None,
    mean: Variable | None,
    variance: Variable | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Variable:
    require(mean is None, "track_running_stats")
    return _group_norm(x, x.shape[1], weight, bias, eps)


def _weight_norm(direction: Variable, length: Variable, dim: int = 0) -> Variable:
    others = tuple(axis for axis in range(direction.ndim) if axis != dim)
    return direction * (length / F.sqrt(F.sum(direction * direction, axis=others, keepdims=True)))


def dropout(x: Variable, p: float, train: bool) -> Variable:
    """Drop the share `p` of the numbers, in training."""
    return F.dropout(x, float(p)) if train and p else x


def _channel_dropout(x: Variable, p: float, train: bool) -> Variable:
    return x * dropout(filled((*x.shape[:2], *[1] * (x.ndim - 2)), 1.0, x), p, train) if train else x


OPERATORS: dict[str, Callable[..., Any]] = {
    "linear": linear,
    "matmul": matmul,
    "addmm": _add_product,
    "einsum": lambda equation, operands, path=None: F.einsum(equation.replace(" ", ""), *operands),  # type: ignore[arg-type,unused-ignore]
    "embedding": _embedding,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "batch_norm": _batch_norm,
    "instance_norm": _instance_norm,
    "_weight_norm": _weight_norm,
    "dropout": dropout,
    "feature_dropout": _channel_dropout,
}
