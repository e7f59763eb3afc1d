"""Rules for Argmax's own function nodes, which `engine/frontend/functions.py` defines."""

import math
from typing import Any

import numpy as np

from argmax.engine.frontend.functions import BELOW_ONE, box_muller
from argmax.engine.plan.builder import PlanBuilder
from argmax.engine.plan.formulas import Term, sign_or_nan
from argmax.engine.plan.operations import ShiftImages
from argmax.engine.plan.random_numbers import stream_formula
from argmax.engine.plan.rules.rule import Lowered, Rule, no_gradient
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
    by_pixel = (shape[0], math.prod(shape[1 : f.axis]), *shape[f.axis : f.axis + 2], math.prod(shape[f.axis + 2 :]))
    top, left = (plan.assign(View.new(corner.shape, dtype=np.int32), corner) for corner in (top, left))
    shifted = View.new(by_pixel)
    plan.emit(ShiftImages(plan.as_dense(images).reshape(*by_pixel), top, left, shifted, f.most))
    return shifted.reshape(*shape), no_gradient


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
