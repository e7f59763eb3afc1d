"""Export rules for picking elements, and for adding values at such places. A runtime refuses an index out of range."""

import math
from typing import Any

import numpy as np

from argmax.engine.frontend.indices import SplitIndex, split_index
from argmax.exporting.graph.functions import flat_positions, moveaxis, scatter, take, where
from argmax.exporting.graph.rules.rule import ExportRule
from argmax.exporting.graph.tensors import Operand, Shape, Tensor

_ARRAYS = (Tensor, np.ndarray)


def _positions(index: SplitIndex, sliced: Shape) -> Operand:
    """The positions that an index's arrays pick, in an array of the shape `sliced` whose picked axes are merged."""
    return flat_positions(index.arrays, [sliced[axis] for axis in index.axes])


def _neighbouring_axes(index: SplitIndex) -> range:
    """Where the picked axes must lie, side by side, for the picks to come out at their place in NumPy's result."""
    return range(index.place, index.place + len(index.axes))


def _get_item(f: Any, shape: Shape, x: Operand) -> Operand:
    if (index := split_index(tuple(f.slices), x.ndim, _ARRAYS)) is None:
        return None
    sliced = x[index.basic]
    if not index.arrays:
        return sliced
    together = _neighbouring_axes(index)
    moved = moveaxis(sliced, index.axes, together)
    merged = moved.reshape((*moved.shape[: together.start], -1, *moved.shape[together.stop :]))
    return take(merged, _positions(index, sliced.shape), index.place).reshape(shape)


def _scatter_add(f: Any, shape: Shape, x: Operand, values: Operand) -> Operand:
    if (index := split_index(tuple(f.slices), x.ndim, _ARRAYS)) is None:
        return None
    if index.arrays:
        sliced = np.broadcast_to(0, shape)[index.basic]
        together = _neighbouring_axes(index)
        moved = np.moveaxis(sliced, index.axes, together).shape
        merged = values.reshape((*moved[: together.start], -1, *moved[together.stop :]))
        size = math.prod(moved[axis] for axis in together)
        sums = scatter(merged, _positions(index, sliced.shape), size, index.place)
        values = moveaxis(sums.reshape(moved), together, index.axes)
    parts = [part for part in index.basic if part is not None]
    chosen = [np.atleast_1d(np.arange(size)[part]) for size, part in zip(shape, parts, strict=False)]
    values = values.reshape((*map(len, chosen), *shape[len(chosen) :]))
    for axis, positions in enumerate(chosen):
        if positions.tolist() != list(range(shape[axis])):
            values = scatter(values, positions, shape[axis], axis)
    return x + values


def select_item(x: Operand, columns: Operand) -> Operand:
    """One entry from each row of a matrix."""
    return take(x.reshape((-1,)), flat_positions([np.arange(x.shape[0]), columns], x.shape))


def _embed(f: Any, shape: Shape, index: Operand, table: Operand) -> Operand:
    if f.ignore_label is None:
        return take(table, flat_positions([index], table.shape[:1])).reshape(shape)
    is_ignored = np.equal(index, f.ignore_label)
    rows = take(table, flat_positions([where(is_ignored, 0, index)], table.shape[:1]))
    return where(is_ignored.reshape((-1, 1)), 0, rows).reshape(shape)


RULES: dict[str, ExportRule] = {
    "GetItem": _get_item,
    "ScatterAdd": _scatter_add,
    "SelectItem": lambda f, shape, x, columns: select_item(x, columns),
    "EmbedIDFunction": _embed,
}
