"""Numbers that change from one update to the next, computed on the device so that a recorded update sees them move."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from argmax.engine.plan.formulas import Term

Schedule = Callable[[Term], Term]
"""Maps the number of updates so far to a value. Written with NumPy's ufuncs, it runs on numbers and on formulas."""

Curve = Literal["linear", "geometric", "exponential"]


def linear(start: float, end: float, length: int, position: Term) -> Term:
    """Interpolate linearly from `start` to `end` as `position` goes from 0 to `length`, then stay at `end`."""
    return start + (end - start) * np.minimum(position / length, 1.0) if length else end


def geometric(start: float, end: float, length: int, position: Term) -> Term:
    """Go from `start` to `end` by a constant factor a step as `position` goes from 0 to `length`, then stay there.

    Both `start` and `end` must be above 0.
    """
    return np.exp(linear(math.log(start), math.log(end), length, position))


def exponential(start: float, end: float, length: int, position: Term) -> Term:
    """Decay from `start` towards `end`: the gap shrinks by a factor of e whenever `position` grows by `length`."""
    return end + (start - end) * np.exp(position / -length) if length else end


CURVES = {"linear": linear, "geometric": geometric, "exponential": exponential}


def check_curve(curve: str, start: float, end: float) -> None:
    """Raise ValueError unless `curve` names a curve that can lead from `start` to `end`."""
    if curve not in CURVES:
        raise ValueError(f"the curve should be one of {', '.join(CURVES)}, not {curve!r}.")
    if curve == "geometric" and min(start, end) <= 0:
        raise ValueError("a geometric curve needs a start and an end above 0. To head for 0, use exponential.")
