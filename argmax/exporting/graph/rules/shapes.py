"""Export rules for functions that rearrange elements."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from argmax.engine.plan.rules.shapes import index_along
from argmax.exporting.graph.functions import broadcast_to, concatenate, pad, take
from argmax.exporting.graph.rules.rule import ExportRule
from argmax.exporting.graph.tensors import Operand, Shape, Tensor


def _reshape(f: Any, shape: Shape, x: Tensor) -> Tensor:
    return x.reshape(shape)


def _permutation(apply: Callable[[Any, np.ndarray], np.ndarray]) -> ExportRule:
    """Make the rule of a function that reorders axes. `apply(function node, array)` does the same to a NumPy array."""
    return lambda f, shape, x: x.transpose(apply(f, np.empty(range(x.ndim))).shape)  # its sizes number its axes


def _flip(f: Any, shape: Shape, x: Tensor) -> Tensor:
    return x[index_along(f.axis % x.ndim, slice(None, None, -1))]


def _broadcast(f: Any, shape: Shape, x: Tensor) -> Operand:
    return broadcast_to(x, shape)


def _tile(f: Any, shape: Shape, x: Tensor) -> Operand:
    sizes = (1,) * (len(shape) - x.ndim) + x.shape
    unrepeated = [part for size in sizes for part in (1, size)]
    repeated = tuple(part for size, total in zip(sizes, shape, strict=True) for part in (total // size, size))
    return broadcast_to(x.reshape(unrepeated), repeated).reshape(shape)


def _repeat(f: Any, shape: Shape, x: Tensor) -> Operand:
    axis = (f.axis or 0) % len(shape)
    x = x.reshape((-1,)) if f.axis is None else x
    if len(f.repeats) > 1:
        return take(x, np.repeat(np.arange(x.shape[axis]), f.repeats), axis)
    spread = x[(*[slice(None)] * (axis + 1), None)]
    return broadcast_to(spread, (*x.shape[: axis + 1], f.repeats[0], *x.shape[axis + 1 :])).reshape(shape)


def _pad(f: Any, shape: Shape, x: Operand) -> Operand:
    widths = np.broadcast_to(f.pad_width, (x.ndim, 2)).astype(int).tolist()
    fill = f.keywords.get("constant_values", 0)
    if f.mode == "constant" and np.ndim(fill) == 0:
        return pad(x, widths, fill)
    if f.mode not in ("edge", "reflect", "symmetric", "wrap") or f.keywords:
        return None
    for axis, pair in enumerate(widths):
        if any(pair):
            x = take(x, np.pad(np.arange(x.shape[axis]), pair, f.mode), axis)
    return x


def _stack(f: Any, shape: Shape, *inputs: Operand) -> Operand:
    axis = f.axis % len(shape)
    return concatenate([x.reshape((*shape[:axis], 1, *shape[axis + 1 :])) for x in inputs], axis)


def _split(f: Any, shape: Shape, x: Tensor) -> list[Tensor]:
    axis = f.axis % x.ndim
    cuts = range(shape[axis], x.shape[axis], shape[axis]) if f.indices is None else map(int, f.indices)
    return [x[index_along(axis, slice(*ends))] for ends in itertools.pairwise([0, *cuts, None])]


def _separate(f: Any, shape: Shape, x: Tensor) -> list[Tensor]:
    return [x[index_along(f.axis % x.ndim, at)] for at in range(x.shape[f.axis])]


RULES: dict[str, ExportRule] = {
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
    "Concat": lambda f, shape, *inputs: concatenate(inputs, f.axis),
    "Stack": _stack,
    "SplitAxis": _split,
    "Separate": _separate,
}
