"""Gathers elements by integer arrays, and adds values at such places. Each is the other's gradient.

Repeated picks are added in a fixed order on every device. Where NumPy would refuse an index as out of range, a gathered
element is NaN.
"""

import math
from collections.abc import Sequence

import numpy as np

from argmax.engine.frontend.array_functions import EXACT_INTEGERS
from argmax.engine.plan.builder import PlanBuilder, positions
from argmax.engine.plan.formulas import Term, equal, where
from argmax.engine.plan.routines import in_parallel
from argmax.engine.plan.translation import routine
from argmax.engine.plan.views import Shape, View

MOST_COMPARISONS = 2**24  # beyond this, a loop over the picks is faster even on a GPU


class Picks:
    """The places that an integer array for each leading axis picks, in an array of the shape `whole`.

    A pick is compared with every position that it could mean, and the one match is summed up, so both directions are
    maps. An index that equals `ignored` picks zeros.

    Attributes:
        shape: That of the picked elements: the indices' axes, and then the array's other axes.
        is_valid: For each pick, whether it is in range or ignored.
    """

    def __init__(self, plan: PlanBuilder, whole: Shape, indices: Sequence[View], ignored: int | None = None) -> None:
        self._plan = plan
        self._whole = whole
        self._indices: list[Term] = [index[(..., *[None] * len(whole))] for index in indices]
        self._ignored = ignored
        picks = np.broadcast_shapes(*(index.shape for index in indices))
        self._kept = (*picks, *[1] * len(indices), *whole[len(indices) :])
        self.shape = (*picks, *whole[len(indices) :])
        self.is_valid: Term = 1
        for index, size in zip(self._indices, whole, strict=False):
            self.is_valid = self._unless_ignored(index, is_in_range(index, size) * self.is_valid, 1)

    def gather(self, x: View) -> View:
        """Emit the picked elements of `x`."""
        picked = where(self._is_picked(), x, where(self.is_valid, 0, math.nan))
        return self._plan.reshape(self._plan.sum_to(picked, self._kept), self.shape)

    def scatter(self, values: View) -> View:
        """Emit the sum of the values that each place was picked for. A pick that is out of range adds nothing."""
        return self._plan.sum_to(where(self._is_picked(), self._plan.reshape(values, self._kept), 0), self._whole)

    def _is_picked(self) -> Term:
        is_picked: Term = 1
        for axis, index in enumerate(self._indices):
            is_picked = self._unless_ignored(index, is_at(index, self._whole, axis) * is_picked, 0)
        return is_picked

    def _unless_ignored(self, index: Term, usual: Term, if_ignored: float) -> Term:
        return usual if self._ignored is None else where(equal(index, self._ignored), if_ignored, usual)


class ManyPicks(Picks):
    """Picks that are too many to compare with every position. Routines copy and add their rows instead."""

    def gather(self, x: View) -> View:
        plan = self._plan
        picked = plan.assign(View.new(self._kept), where(self.is_valid, 0, math.nan))
        rows = self._rows()
        plan.emit(routine(_copy_rows, self._as_table(x), rows, picked.reshape(rows.size, -1)))
        return picked.reshape(*self.shape)

    def scatter(self, values: View) -> View:
        plan = self._plan
        sums = plan.assign(View.new(self._whole), 0)
        rows = self._rows()
        plan.emit(routine(_add_rows, self._as_table(sums), rows, plan.as_dense(values).reshape(rows.size, -1)))
        return sums

    def _as_table(self, x: View) -> View:
        """An array of the shape `whole`, with a row for each place that can be picked."""
        return self._plan.as_dense(x).reshape(math.prod(self._whole[: len(self._indices)]), -1)

    def _rows(self) -> View:
        """Emit each pick's row in `_as_table`, or -1 if it is ignored or out of range."""
        row: Term = 0
        is_used = self.is_valid
        for index, size in zip(self._indices, self._whole, strict=False):
            row = row * size + _from_the_start(index, size)
            is_used = self._unless_ignored(index, is_used, 0)
        shape = np.broadcast_shapes(*(index.shape for index in self._indices))
        return self._plan.assign(View.new(shape), where(is_used, row, -1)).reshape(-1)


def picks_for(plan: PlanBuilder, whole: Shape, indices: Sequence[View], ignored: int | None = None) -> Picks | None:
    """The faster kind of `Picks` for these sizes. None if there are more places than float32 can number."""
    count = math.prod(np.broadcast_shapes(*(index.shape for index in indices)))
    if count * math.prod(whole) <= MOST_COMPARISONS:
        return Picks(plan, whole, indices, ignored)
    return ManyPicks(plan, whole, indices, ignored) if math.prod(whole[: len(indices)]) <= EXACT_INTEGERS else None


def is_at(index: Term, shape: Shape, axis: int) -> Term:
    """A one-hot mask: 1 at the position along `axis` that `index` names. A negative index counts from the end."""
    return equal(_from_the_start(index, shape[axis]), positions(shape, axis))


def is_in_range(index: Term, size: int) -> Term:
    """A mask of the indices that NumPy takes for an axis of this size."""
    return (index >= -size) * (index < size)


def _from_the_start(index: Term, size: int) -> Term:
    return where(index < 0, index + size, index)


def _copy_rows(table: Term, rows: Term, out: Term) -> None:
    for at in in_parallel(out.size):
        pick = at // out.shape[1]
        column = at % out.shape[1]
        if rows[pick] >= 0:
            out[pick, column] = table[int(rows[pick]), column]


def _add_rows(table: Term, rows: Term, values: Term) -> None:
    """Add each row of values to its row of the table. A column is one thread's, so the order of its sums is fixed."""
    for column in in_parallel(values.shape[1]):
        for pick in range(values.shape[0]):
            if rows[pick] >= 0:
                table[int(rows[pick]), column] += values[pick, column]
