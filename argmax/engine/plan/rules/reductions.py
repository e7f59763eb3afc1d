"""Rules for functions that reduce along axes: sums, extremes, and the softmax family."""

import functools
import math
from typing import Any

import numpy as np

from argmax.engine.plan.builder import PlanBuilder, positions
from argmax.engine.plan.formulas import Term, clip, where
from argmax.engine.plan.rules.rule import Lowered, Rule, no_gradient
from argmax.engine.plan.views import Shape, View


def keepdims_shape(shape: Shape, axes: int | tuple[int, ...] | None) -> Shape:
    """The shape that is left after reducing over `axes`, with a 1 kept for each. None stands for all axes."""
    reduced = range(len(shape)) if axes is None else [axis % len(shape) for axis in np.atleast_1d(axes)]
    return tuple(1 if axis in reduced else size for axis, size in enumerate(shape))


def _sum(plan: PlanBuilder, f: Any, shape: Shape, x: View, mean: bool = False) -> Lowered:
    kept = keepdims_shape(x.shape, f.axis)
    scale = math.prod(kept) / x.size

    def backward(g: View) -> list[View]:
        return [plan.reshape(plan.compute(g * scale) if mean else g, kept).broadcast_to(x.shape)]

    return plan.reshape(plan.sum_to(x * scale if mean else x, kept), shape), backward


def _extreme(plan: PlanBuilder, x: View, kept: Shape, smallest: bool) -> View:
    return plan.compute(-plan.max_to(-x, kept)) if smallest else plan.max_to(x, kept)


def _max(plan: PlanBuilder, f: Any, shape: Shape, x: View, smallest: bool = False) -> Lowered:
    kept = keepdims_shape(x.shape, f.axis)
    y: Term = _extreme(plan, x, kept, smallest)

    def backward(g: View) -> list[View]:  # as in Chainer, each of several equal extremes gets the whole gradient
        return [plan.compute(plan.reshape(g, kept) * np.equal(y, x), like=x)]  # type: ignore[call-overload,unused-ignore]

    return y.reshape(*shape), backward


def _argmax(plan: PlanBuilder, f: Any, shape: Shape, x: View, smallest: bool = False) -> Lowered:
    axis = f.axis
    if axis is None:
        x = plan.reshape(x, (x.size,))
        axis = 0
    kept = keepdims_shape(x.shape, axis)
    best = _extreme(plan, x, kept, smallest)
    is_worse = x > best if smallest else x < best
    last = x.shape[axis] - 1
    from_the_end = plan.max_to(where(is_worse, 0, last - positions(x.shape, axis)), kept)  # a tie goes to the first
    return plan.compute(last - from_the_end).reshape(*shape), no_gradient


def _emit_logsumexp(plan: PlanBuilder, x: View, kept: Shape) -> View:
    """Emit `log(sum(exp(x)))`, reduced to the shape `kept`. It is shifted by the maximum, so that nothing overflows."""
    largest: Term = plan.max_to(x, kept)
    total: Term = plan.sum_to(np.exp(x - largest), kept)
    return plan.compute(largest + np.log(total))


def _logsumexp(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered:
    kept = keepdims_shape(x.shape, f.axis)
    y: Term = _emit_logsumexp(plan, x, kept)
    return plan.reshape(y, shape), lambda g: [plan.compute(plan.reshape(g, kept) * np.exp(x - y), like=x)]


def _log_softmax(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered:
    kept = keepdims_shape(shape, f.axis)
    y: Term = plan.compute(x - _emit_logsumexp(plan, x, kept))
    return y, lambda g: [plan.compute(g - np.exp(y) * plan.sum_to(g, kept), like=x)]


def _softmax(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered:
    kept = keepdims_shape(shape, f.axis)
    largest: Term = plan.max_to(x, kept)
    powers = plan.compute(np.exp(x - largest))
    y = plan.compute(powers / plan.sum_to(powers, kept))
    return y, lambda g: [plan.compute(y * (g - plan.sum_to(g * y, kept)), like=x)]


def _huber(plan: PlanBuilder, f: Any, shape: Shape, x: View, target: View) -> Lowered:
    error = x - target
    clipped = clip(error, -f.delta, f.delta)
    kept = x.shape if f.reduce == "no" else keepdims_shape(x.shape, 1)

    def backward(g: View) -> list[View]:
        gradient = plan.reshape(g, kept) * clipped
        return [plan.compute(gradient), plan.compute(-gradient)]

    return plan.reshape(plan.sum_to(clipped * (error - 0.5 * clipped), kept), shape), backward


def _softmax_cross_entropy(plan: PlanBuilder, f: Any, shape: Shape, x: View, labels: Term) -> Lowered | None:
    """The rule for the cross-entropy of (batch, classes) logits and one label a row. A label out of range gives NaN."""
    if len(x.shape) != 2 or len(labels.shape) != 1 or f.class_weight is not None:
        return None
    column = labels[:, None]
    is_counted = plan.compute(1 - np.equal(column, f.ignore_label))
    classes: Term = positions(x.shape, 1)
    is_label = np.equal(column, classes)
    log_probabilities: Term = plan.compute(x - _emit_logsumexp(plan, x, column.shape))
    otherwise = where((column >= 0) * (column < x.shape[1]) + 1 - is_counted, 0, math.nan)
    scale: Term = 1.0
    if f.reduce == "mean":
        scale = 1 / np.maximum(plan.sum_to(is_counted, ()), 1) if f.normalize else 1 / x.shape[0]  # type: ignore[call-overload,unused-ignore]
    kept = column.shape if f.reduce == "no" else ()
    loss = plan.sum_to(where(is_label * is_counted, -log_probabilities, otherwise) * scale, kept)

    def backward(g: View) -> list[View]:
        return [
            plan.compute(plan.reshape(g, kept) * scale * is_counted * (np.exp(log_probabilities) - is_label), like=x)
        ]

    return plan.reshape(loss, shape), backward


def _batch_l2_norm_squared(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered:
    kept = keepdims_shape(x.shape, tuple(range(1, len(x.shape))))
    return plan.sum_to(x * x, kept).reshape(*shape), lambda g: [plan.compute(plan.reshape(g, kept) * x * 2, like=x)]


def _mean_squared_error(plan: PlanBuilder, f: Any, shape: Shape, x: View, target: View) -> Lowered:
    error = x - target
    scale = 1 / x.size

    def backward(g: View) -> list[View]:
        return [plan.compute(g * error * (factor * scale)) for factor in (2, -2)]

    return plan.sum_to(error * error * scale, ()), backward


RULES: dict[str, Rule] = {
    "Sum": _sum,
    "Mean": functools.partial(_sum, mean=True),
    "Max": _max,
    "Min": functools.partial(_max, smallest=True),
    "ArgMax": _argmax,
    "ArgMin": functools.partial(_argmax, smallest=True),
    "LogSumExp": _logsumexp,
    "LogSoftmax": _log_softmax,
    "Softmax": _softmax,
    "SoftmaxCrossEntropy": _softmax_cross_entropy,
    "BatchL2NormSquared": _batch_l2_norm_squared,
    "HuberLoss": _huber,
    "MeanSquaredError": _mean_squared_error,
}
