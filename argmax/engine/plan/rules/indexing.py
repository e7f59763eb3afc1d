"""Rules for picking elements, with slices or with integer arrays, and for adding values at such places.

Where NumPy would refuse an index as out of range, the result is NaN.
"""

import math
from typing import Any

import numpy as np

from argmax.engine.frontend.indices import SplitIndex, split_index
from argmax.engine.plan.builder import PlanBuilder
from argmax.engine.plan.formulas import Term, where
from argmax.engine.plan.picks import Picks, is_at, is_in_range, picks_for
from argmax.engine.plan.rules.rule import Lowered, Rule
from argmax.engine.plan.views import Shape, View


class _Selection:
    """The elements that one of NumPy's indices selects from an array of the shape `whole`.

    `picks` are those of the index's integer arrays, whose axes `order` puts first. It is None if there are none.
    """

    def __init__(self, plan: PlanBuilder, whole: Shape, index: SplitIndex, order: Shape, picks: Picks | None) -> None:
        self._plan = plan
        self._whole = whole
        self._basic = index.basic
        self._order = order
        self._picks = picks
        # The picks' own axes come first in what is gathered. NumPy may put them where the arrays stood.
        self._in_front = range(max((len(array.shape) for array in index.arrays), default=0))
        self._in_place = [index.place + axis for axis in self._in_front]

    def gather(self, x: View) -> View:
        """Emit `x[index]`."""
        if self._picks is None:
            return x[self._basic]
        picked = self._picks.gather(x[self._basic].transpose(*self._order))
        return picked.rearranged(lambda array: np.moveaxis(array, self._in_front, self._in_place))

    def scatter(self, values: View) -> View:
        """Emit an array of zeros with `values` added at the index, which is the gradient of `gather`."""
        if self._picks:
            values = values.rearranged(lambda array: np.moveaxis(array, self._in_place, self._in_front))
            values = self._picks.scatter(values).transpose(*np.argsort(self._order))
            if all(part == slice(None) for part in self._basic):
                return values
        sums = View.new(self._whole)
        self._plan.assign(sums[self._basic], values)
        return sums

    def nan_unless_valid(self) -> Term:
        """Emit one number, which is NaN if any index is out of range, and otherwise 0."""
        return self._plan.sum_to(where(self._picks.is_valid, 0, math.nan), ()) if self._picks else 0


def _selection(plan: PlanBuilder, whole: Shape, slices: Any) -> _Selection | None:
    """What the index `slices` selects from an array of the shape `whole`. None for an index that no rule takes."""
    index = split_index(tuple(slices), len(whole), View)
    if index is None:
        return None
    sliced = View.new(whole)[index.basic].shape
    order = (*index.axes, *(axis for axis in range(len(sliced)) if axis not in index.axes))
    arrays = [array if isinstance(array, View) else View.constant(array.astype(np.float32)) for array in index.arrays]
    picks = picks_for(plan, tuple(sliced[axis] for axis in order), arrays) if arrays else None
    return _Selection(plan, whole, index, order, picks) if picks or not arrays else None


def _get_item(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered | None:
    selection = _selection(plan, x.shape, f.slices)
    return None if selection is None else (selection.gather(x), lambda g: [selection.scatter(g)])


def _scatter_add(plan: PlanBuilder, f: Any, shape: Shape, x: View, values: View) -> Lowered | None:
    selection = _selection(plan, x.shape, f.slices)
    if selection is None:
        return None
    return plan.compute(x + selection.scatter(values) + selection.nan_unless_valid()), lambda g: [
        g,
        selection.gather(g),
    ]


def _select_item(plan: PlanBuilder, f: Any, shape: Shape, x: View, index: View) -> Lowered:
    column = index[:, None]
    is_picked = is_at(column, x.shape, 1)
    y = plan.sum_to(where(is_picked, x, where(is_in_range(column, x.shape[1]), 0, math.nan)), column.shape)
    return plan.reshape(y, shape), lambda g: [plan.sum_to(where(is_picked, plan.reshape(g, column.shape), 0), x.shape)]


def _embed(plan: PlanBuilder, f: Any, shape: Shape, index: View, table: View) -> Lowered | None:
    picks = picks_for(plan, table.shape, [index], f.ignore_label)
    return None if picks is None else (picks.gather(table), lambda g: [None, picks.scatter(g)])


RULES: dict[str, Rule] = {
    "SelectItem": _select_item,
    "EmbedIDFunction": _embed,
    "GetItem": _get_item,
    "ScatterAdd": _scatter_add,
}
