"""Rules for functions that rearrange or sum elements. Most only change strides, and emit nothing."""

import functools
import itertools
from typing import Any

import numpy as np

from argmax.engine.plan.builder import Builder
from argmax.engine.plan.rules.rule import Lowered, Rule
from argmax.engine.plan.views import Shape, View


def _reshape(plan: Builder, function: Any, shape: Shape, x: View) -> Lowered:
    return plan.reshape(x, shape), lambda g: [plan.reshape(g, x.shape)]


def _transpose(plan: Builder, function: Any, shape: Shape, x: View) -> Lowered:
    axes = [axis % len(shape) for axis in function.axes or reversed(range(len(shape)))]
    return x.transpose(*axes), lambda g: [g.transpose(*np.argsort(axes))]


def _broadcast(plan: Builder, function: Any, shape: Shape, x: View) -> Lowered:
    return x.broadcast_to(shape), lambda g: [plan.sum_to(g, x.shape)]


def _slice(plan: Builder, function: Any, shape: Shape, x: View) -> Lowered | None:
    index = tuple(function.slices)
    if not all(part is None or part is ... or type(part) in (int, slice) for part in index):
        return None

    def backward(g: View) -> list[View]:
        gx = View.new(x.shape)
        plan.assign(gx[index], g)
        return [gx]

    return x[index], backward


def _concatenate(plan: Builder, function: Any, shape: Shape, *inputs: View) -> Lowered:
    axis = function.axis % len(shape)
    edges = itertools.accumulate((x.shape[axis] for x in inputs), initial=0)
    parts = [(*[slice(None)] * axis, slice(start, stop)) for start, stop in itertools.pairwise(edges)]
    y = View.new(shape, inputs[0].order)
    for part, x in zip(parts, inputs, strict=True):
        plan.assign(y[part], x)
    return y, lambda g: [g[part] for part in parts]


def _sum(plan: Builder, function: Any, shape: Shape, x: View, mean: bool = False) -> Lowered:
    axes = range(len(x.shape)) if function.axis is None else [axis % len(x.shape) for axis in function.axis]
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    scale = np.prod(kept) / x.size

    def backward(g: View) -> list[View]:
        return [plan.reshape(plan.compute(g * scale) if mean else g, kept).broadcast_to(x.shape)]

    return plan.reshape(plan.sum_to(x * scale if mean else x, kept), shape), backward


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Reshape", "ExpandDims", "Squeeze", "Flatten"), _reshape),
    "Transpose": _transpose,
    "BroadcastTo": _broadcast,
    "GetItem": _slice,
    "Concat": _concatenate,
    "Sum": _sum,
    "Mean": functools.partial(_sum, mean=True),
}
