"""Rules for functions that rearrange elements. Most only change strides, and emit nothing."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from argmax.engine.plan.builder import PlanBuilder
from argmax.engine.plan.rules.rule import Lowered, Rule
from argmax.engine.plan.views import ContentHint, Shape, View

Index = tuple[Any, ...]


def _reshape(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered:
    return plan.reshape(x, shape), lambda g: [plan.reshape(g, x.shape)]


def _permutation(apply: Callable[[Any, np.ndarray], np.ndarray]) -> Rule:
    """Make the rule of a function that reorders axes. `apply(function node, array)` does the same to a NumPy array."""

    def lower(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered:
        axes = apply(f, np.empty(range(len(shape)))).shape  # an array with no elements, whose sizes number its axes
        return x.transpose(*axes), lambda g: [g.transpose(*np.argsort(axes))]

    return lower


def _flip(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered:
    index = index_along(f.axis % len(shape), slice(None, None, -1))
    return x[index], lambda g: [g[index]]


def _broadcast(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered:
    return x.broadcast_to(shape), lambda g: [plan.sum_to(g, x.shape)]


def _tile(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered:
    sizes = (1,) * (len(shape) - len(x.shape)) + x.shape
    unrepeated = tuple(part for size in sizes for part in (1, size))
    repeated = tuple(part for size, total in zip(sizes, shape, strict=True) for part in (total // size, size))

    def backward(g: View) -> list[View]:
        return [plan.reshape(plan.sum_to(plan.reshape(g, repeated), unrepeated), x.shape)]

    return plan.reshape(plan.reshape(x, unrepeated).broadcast_to(repeated), shape), backward


def _repeat(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered | None:
    if len(f.repeats) > 1 or f.axis is None:
        return None
    after = f.axis % len(shape) + 1
    unrepeated = (*x.shape[:after], 1, *x.shape[after:])
    repeated = (*x.shape[:after], f.repeats[0], *x.shape[after:])

    def backward(g: View) -> list[View]:
        return [plan.reshape(plan.sum_to(plan.reshape(g, repeated), unrepeated), x.shape)]

    return plan.reshape(plan.reshape(x, unrepeated).broadcast_to(repeated), shape), backward


def _pad(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered | None:
    fill = f.keywords.get("constant_values", 0)
    if f.mode != "constant" or not np.isscalar(fill) or isinstance(f.pad_width, View):
        return None
    before = np.broadcast_to(f.pad_width, (len(shape), 2))[:, 0].tolist()
    inside = tuple(slice(start, start + size) for start, size in zip(before, x.shape, strict=True))
    y = View.new(shape, x.order, fill=float(fill))  # type: ignore[arg-type,unused-ignore]
    plan.assign(y[inside], x)
    return y, lambda g: [g[inside]]


def index_along(axis: int, part: int | slice) -> Index:
    """The index that picks `part` along `axis`, and all of every other axis."""
    return (*[slice(None)] * axis, part)


def _assemble(plan: PlanBuilder, whole: View, parts: Sequence[Index], pieces: Sequence[View | None]) -> View:
    """Emit a copy of each piece into its part of `whole`, and return `whole`. A piece that is None leaves zeros."""
    for part, piece in zip(parts, pieces, strict=True):
        if piece:
            plan.assign(whole[part], piece)
    return whole


def _concatenate(plan: PlanBuilder, f: Any, shape: Shape, *inputs: View) -> Lowered:
    axis = f.axis % len(shape)
    edges = itertools.accumulate((x.shape[axis] for x in inputs), initial=0)
    parts = [index_along(axis, slice(start, stop)) for start, stop in itertools.pairwise(edges)]
    whole = _assemble(plan, View.new(shape, inputs[0].order), parts, inputs)
    largest = max(inputs, key=lambda x: x.size)
    if largest.buffer.contents is ContentHint.MANY_ZEROS:
        whole.buffer.contents = largest.buffer.contents
    return whole, lambda g: [g[part] for part in parts]


def _stack(plan: PlanBuilder, f: Any, shape: Shape, *inputs: View) -> Lowered:
    parts = [index_along(f.axis % len(shape), number) for number in range(len(inputs))]
    return _assemble(plan, View.new(shape), parts, inputs), lambda g: [g[part] for part in parts]


def _split_into(plan: PlanBuilder, x: View, parts: Sequence[Index]) -> Lowered:
    return [x[part] for part in parts], lambda *gradients: [_assemble(plan, View.new(x.shape), parts, gradients)]


def _split(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered | None:
    if isinstance(f.indices, View) or isinstance(f.sections, View):
        return None
    axis = f.axis % len(shape)
    cuts = range(shape[axis], x.shape[axis], shape[axis]) if f.indices is None else f.indices
    return _split_into(plan, x, [index_along(axis, slice(*ends)) for ends in itertools.pairwise([0, *cuts, None])])


def _separate(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered:
    axis = f.axis % len(x.shape)
    return _split_into(plan, x, [index_along(axis, number) for number in range(x.shape[axis])])


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Reshape", "ExpandDims", "Squeeze"), _reshape),
    "Transpose": _permutation(lambda f, array: array.transpose(f.axes)),
    "Swapaxes": _permutation(lambda f, array: array.swapaxes(f.axis1, f.axis2)),
    "Moveaxis": _permutation(lambda f, array: np.moveaxis(array, f.source, f.destination)),
    "Rollaxis": _permutation(lambda f, array: np.rollaxis(array, f.axis, f.start)),
    "Flip": _flip,
    "BroadcastTo": _broadcast,
    "Tile": _tile,
    "Repeat": _repeat,
    "Pad": _pad,
    "Concat": _concatenate,
    "Stack": _stack,
    "SplitAxis": _split,
    "Separate": _separate,
}
