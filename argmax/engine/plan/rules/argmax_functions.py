"""Rules for Argmax's own function nodes, which `engine/frontend/functions.py` defines."""

from typing import Any

import numpy as np

from argmax.engine.frontend.functions import BELOW_ONE, box_muller
from argmax.engine.plan.builder import PlanBuilder
from argmax.engine.plan.formulas import Term, sign_or_nan
from argmax.engine.plan.operations import TakeRuns
from argmax.engine.plan.random_numbers import stream_formula
from argmax.engine.plan.rules.rule import Lowered, Rule, no_gradient
from argmax.engine.plan.rules.shapes import index_along
from argmax.engine.plan.views import Shape, View


def _stepwise(plan: PlanBuilder, f: Any, shape: Shape, *inputs: View) -> Lowered:
    special = {np.sign: sign_or_nan, np.ceil: lambda x: -np.floor(-x)}
    return plan.compute(special.get(f.ufunc, f.ufunc)(*inputs)), no_gradient


def _random(plan: PlanBuilder, f: Any, shape: Shape, count: View) -> Lowered:
    if not f.is_normal:
        return _uniform(plan, stream_formula(f.seed, count.reshape(), shape), shape)
    first, second = (stream_formula(f.seed, count.reshape() * 2 + half, shape) for half in range(2))
    return plan.compute(box_muller(_in_double(plan, 1 - first, shape), _in_double(plan, second, shape))), no_gradient


def _random_rows(plan: PlanBuilder, f: Any, shape: Shape, rows: View) -> Lowered:
    return _uniform(plan, stream_formula(f.seed, rows[:, None], shape[1:]), shape)


def _uniform(plan: PlanBuilder, numbers: Term, shape: Shape) -> Lowered:
    uniform = _in_double(plan, numbers, shape)
    return plan.compute(np.minimum(uniform, BELOW_ONE)), no_gradient  # type: ignore[call-overload,unused-ignore]


def _scheduled(plan: PlanBuilder, f: Any, shape: Shape, count: View) -> Lowered:
    return plan.compute(_in_double(plan, f.schedule(count.reshape()), shape)), no_gradient


def _shift(plan: PlanBuilder, f: Any, shape: Shape, images: View, top: View, left: View) -> Lowered:
    """The rule for shifting images: pad each image with copies of its edges, and crop it at its own corner.

    A crop keeps the padded image's strides, so it lies within one run of memory, which is copied whole.
    """
    most = f.most
    axes = (f.axis, f.axis + 1)
    padded = View.new(tuple(size + 2 * most if axis in axes else size for axis, size in enumerate(shape)))
    image_rows = padded[index_along(f.axis, slice(most, -most))]
    plan.assign(image_rows[index_along(axes[1], slice(most, -most))], images)
    for view, axis in ((image_rows, axes[1]), (padded, axes[0])):
        for border, edge in ((slice(most), slice(most, most + 1)), (slice(-most, None), slice(-most - 1, -most))):
            plan.assign(view[index_along(axis, border)], view[index_along(axis, edge)])

    row_stride = padded.strides[f.axis]
    column_stride = padded.strides[f.axis + 1]
    starts = plan.assign(View.new(top.shape, dtype=np.int32), top * row_stride + left * column_stride)
    runs = View.new((shape[0], padded.strides[0] - 2 * most * (row_stride + column_stride)))
    plan.emit(TakeRuns(padded.reshape(shape[0], -1), starts, runs))
    return View(runs.buffer, shape, (runs.strides[0], *padded.strides[1:])), no_gradient


def _count(plan: PlanBuilder, f: Any, shape: Shape, count: View) -> Lowered:
    return plan.assign(count, count + 1), no_gradient


def _write(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered:
    return plan.assign(f.target, x), no_gradient


def _in_double(plan: PlanBuilder, term: Term, shape: Shape) -> View:
    """Emit the evaluation of a formula in float64, and return a view of the result."""
    return plan.assign(View.new(shape, dtype=np.float64), term)


RULES: dict[str, Rule] = {
    "Stepwise": _stepwise,
    "Random": _random,
    "RandomRows": _random_rows,
    "Shift": _shift,
    "Scheduled": _scheduled,
    "Increment": _count,
    "Write": _write,
}
