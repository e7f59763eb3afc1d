"""Rules for picking elements, with slices or with integer arrays.

An integer index is compared with every position that it could mean, and the one match is summed up. So neither
direction needs a new kind of operation, and the gradient adds repeated picks in a fixed order. Where NumPy would refuse
an index as out of range, the result is NaN.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from argmax.engine.plan.builder import PlanBuilder, positions
from argmax.engine.plan.formulas import Term, where
from argmax.engine.plan.rules.rule import Lowered, Rule
from argmax.engine.plan.views import Shape, View

MOST_COMPARISONS = 2**24  # beyond this, Chainer's own indexing is faster

_Picked = tuple[View, Callable[[View], View]]
"""The picked elements, and a function that turns their gradient into that of the array they were picked from."""


def _is_at(index: Term, shape: Shape, axis: int) -> Term:
    """A one-hot mask: 1 at the position along `axis` that `index` names. A negative index counts from the end."""
    return np.equal(where(index < 0, index + shape[axis], index), positions(shape, axis))  # type: ignore[call-overload,unused-ignore]


def _is_in_range(index: Term, size: int) -> Term:
    return (index >= -size) * (index < size)


def _pick(plan: PlanBuilder, x: View, is_picked: Term, is_valid: Term, kept: Shape) -> _Picked:
    """Emit the elements of `x` that the mask `is_picked` selects, by a masked sum to the shape `kept`.

    The result is NaN where the mask `is_valid` is 0, as for an index out of range. Returns the picked elements, and a
    function that emits the gradient of `x` from theirs.
    """
    y = plan.sum_to(where(is_picked, x, where(is_valid, 0, math.nan)), kept)
    return y, lambda g: plan.sum_to(where(is_picked, plan.reshape(g, kept), 0), x.shape)


def _select_item(plan: PlanBuilder, f: Any, shape: Shape, x: View, index: View) -> Lowered:
    column = index[:, None]
    y, gradient = _pick(plan, x, _is_at(column, x.shape, 1), _is_in_range(column, x.shape[1]), column.shape)
    return plan.reshape(y, shape), lambda g: [gradient(g)]


def _take(plan: PlanBuilder, x: View, indices: Sequence[View], ignored: int | None = None) -> _Picked | None:
    """Emit `x[indices]`, with an integer array for each leading axis. An index equal to `ignored` gives zeros.

    Returns the picked elements, and a function that emits the gradient of `x` from theirs. Each pick is compared with
    every element of `x`; the result is None if that takes more than `MOST_COMPARISONS`.
    """
    count = len(indices)
    picks = np.broadcast_shapes(*(index.shape for index in indices))
    if math.prod(picks) * x.size > MOST_COMPARISONS:
        return None
    is_picked: Term = 1
    is_valid: Term = 1
    for axis, index in enumerate(indices):
        spread: Term = index[(..., *[None] * len(x.shape))]
        is_picked = _is_at(spread, x.shape, axis) * is_picked
        is_valid = _is_in_range(spread, x.shape[axis]) * is_valid
        if ignored is not None:
            is_picked = where(np.equal(spread, ignored), 0, is_picked)
            is_valid = where(np.equal(spread, ignored), 1, is_valid)
    return _pick(plan, x, is_picked, is_valid, (*picks, *[1] * count, *x.shape[count:]))


def _embed(plan: PlanBuilder, f: Any, shape: Shape, index: View, table: View) -> Lowered | None:
    taken = _take(plan, table, [index], f.ignore_label)
    if taken is None:
        return None
    y, gradient = taken
    return plan.reshape(y, shape), lambda g: [None, gradient(g)]


def _get_item(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered | None:
    index = tuple(_list_as_constant(part) for part in f.slices)
    if not all(part is None or part is ... or _is_whole_number(part) or isinstance(part, slice) for part in index):
        return _get_by_arrays(plan, shape, x, index)

    def backward(g: View) -> list[View]:
        gx = View.new(x.shape)
        plan.assign(gx[index], g)
        return [gx]

    return x[index], backward


def _get_by_arrays(plan: PlanBuilder, shape: Shape, x: View, index: tuple[Any, ...]) -> Lowered | None:
    """The rule for indexing with integer arrays on neighbouring axes, and `:` on the others. None for other indices."""
    axes = [axis for axis, part in enumerate(index) if isinstance(part, View)]
    is_plain = all(isinstance(part, View) or (isinstance(part, slice) and part == slice(None)) for part in index)
    if not is_plain or axes[-1] - axes[0] >= len(axes):
        return None
    order = [*axes, *(axis for axis in range(len(x.shape)) if axis not in axes)]
    taken = _take(plan, x.transpose(*order), [index[axis] for axis in axes])
    if taken is None:
        return None
    y, gradient = taken
    # The picks' own axes come first in `y`. NumPy puts them where the arrays stood.
    picks = range(len(shape) - len(x.shape) + len(axes))
    in_place = [axes[0] + axis for axis in picks]
    in_front = View.new(shape).rearranged(lambda array: np.moveaxis(array, in_place, picks)).shape

    def backward(g: View) -> list[View]:
        return [gradient(g.rearranged(lambda array: np.moveaxis(array, in_place, picks))).transpose(*np.argsort(order))]

    return plan.reshape(y, in_front).rearranged(lambda array: np.moveaxis(array, picks, in_place)), backward


def _is_whole_number(part: object) -> bool:
    return type(part) is int or isinstance(part, np.integer)


def _list_as_constant(part: Any) -> Any:
    is_list = isinstance(part, list | range) and all(map(_is_whole_number, part))
    return View.constant(np.array(part, np.float32)) if is_list else part


RULES: dict[str, Rule] = {"SelectItem": _select_item, "EmbedIDFunction": _embed, "GetItem": _get_item}
