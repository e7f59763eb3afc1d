"""Export rules for functions that reduce along axes: sums, extremes, the softmax family, and the normalizations."""

from typing import Any

import numpy as np

from argmax.exporting.graph.functions import first_tensor, where
from argmax.exporting.graph.rules.indexing import select_item
from argmax.exporting.graph.rules.rule import ExportRule
from argmax.exporting.graph.tensors import Operand, Shape, Tensor


def _reduction(method: str) -> ExportRule:
    return lambda f, shape, x: getattr(x, method)(f.axis, keepdims=f.keepdims)


def _argmax(f: Any, shape: Shape, x: Operand) -> Operand:
    return x.reshape((-1,)).argmax(0) if f.axis is None else x.argmax(f.axis)


def _logsumexp(x: Operand, axis: Any) -> Operand:
    largest = x.max(axis, keepdims=True)
    return largest + np.log(np.exp(x - largest).sum(axis, keepdims=True))


def _huber(f: Any, shape: Shape, x: Operand, target: Operand) -> Operand:
    error = abs(x - target)
    clipped = np.minimum(error, float(f.delta))
    losses = clipped * (error - 0.5 * clipped)
    return losses if f.reduce == "no" else losses.sum(1)


def _softmax_cross_entropy(f: Any, shape: Shape, x: Operand, labels: Operand) -> Operand:
    if x.ndim != 2 or labels.ndim != 1 or f.class_weight is not None:
        return None
    is_counted = 1 - np.equal(labels, f.ignore_label).astype(x.dtype)
    losses = where(is_counted, select_item(_logsumexp(x, 1) - x, labels * is_counted), 0)
    if f.reduce == "no":
        return losses
    return losses.sum() / (np.maximum(is_counted.sum(), 1) if f.normalize else x.shape[0])


def _standardized(x: Operand, axes: Any, eps: float) -> Operand:
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axes, keepdims=True) + float(eps))


def _layer_norm(f: Any, shape: Shape, x: Operand, gamma: Operand, beta: Operand) -> Operand:
    if first_tensor(gamma, beta) is None:
        return Tensor("layer_norm", [x, gamma, beta], shape, x.dtype, eps=float(f.eps))
    return _standardized(x, 1, f.eps) * gamma + beta


def _group_norm(f: Any, shape: Shape, x: Operand, gamma: Operand, beta: Operand) -> Operand:
    by_channel = (-1, *[1] * (x.ndim - 2))
    standardized = _standardized(x.reshape((shape[0], f.groups, -1)), 2, f.eps).reshape(shape)
    return standardized * gamma.reshape(by_channel) + beta.reshape(by_channel)


def _batch_statistics(f: Any, shape: Shape, gamma: Operand) -> tuple[Shape, Shape]:
    """The axes that a batch normalization takes its statistics over, and the shape in which those broadcast."""
    given = (0, *range(gamma.ndim + 1, len(shape))) if f.axis is None else np.atleast_1d(f.axis).tolist()
    axes = tuple(axis % len(shape) for axis in given)
    return axes, tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _batch_norm(f: Any, shape: Shape, x: Operand, gamma: Operand, beta: Operand) -> Operand:
    axes, kept = _batch_statistics(f, shape, gamma)
    return _standardized(x, axes, f.eps) * gamma.reshape(kept) + beta.reshape(kept)


def _fixed_batch_norm(f: Any, shape: Shape, x: Operand, *others: Operand) -> Operand:
    _, kept = _batch_statistics(f, shape, others[0])
    gamma, beta, mean, variance = (array.reshape(kept) for array in others)
    return (x - mean) * (gamma / np.sqrt(variance + float(f.eps))) + beta


RULES: dict[str, ExportRule] = {
    **{name: _reduction(name.lower()) for name in ("Sum", "Mean", "Max", "Min")},
    "ArgMax": _argmax,
    "ArgMin": lambda f, shape, x: _argmax(f, shape, -x),
    "LogSumExp": lambda f, shape, x: _logsumexp(x, f.axis).reshape(shape),
    "LogSoftmax": lambda f, shape, x: x - _logsumexp(x, f.axis),
    "Softmax": lambda f, shape, x: x.along(f.axis, "softmax", size=x.shape[f.axis]),
    "SoftmaxCrossEntropy": _softmax_cross_entropy,
    "BatchL2NormSquared": lambda f, shape, x: (x * x).reshape((*shape, -1)).sum(1),
    "HuberLoss": _huber,
    "MeanSquaredError": lambda f, shape, x, target: ((x - target) ** 2).mean(),
    "LayerNormalization": _layer_norm,
    "GroupNormalization": _group_norm,
    "BatchNormalization": _batch_norm,
    "FixedBatchNormalization": _fixed_batch_norm,
    "NormalizeL2": lambda f, shape, x: x / (np.sqrt((x * x).sum(f.axis, keepdims=True)) + float(f.eps)),
}
