"""Numbers that change from one update to the next, computed on the device so that a recorded update sees them move."""

from collections.abc import Callable

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.devices import Device
from argmax.engine.plan.formulas import Term
from argmax.engine.plan.operations import Map
from argmax.engine.plan.views import View

Schedule = Callable[[Term], Term]
"""A value, given the number of updates so far. Written with NumPy's ufuncs, it runs on numbers and on formulas."""


def linear(start: float, end: float, length: int, position: Term) -> Term:
    """From `start` to `end` as `position` goes from 0 to `length`, and `end` after that."""
    return start + (end - start) * np.minimum(position / length, 1.0) if length else end


class ScheduledValue:
    """A schedule's values in turn, for kernels that are not part of a compiled function."""

    def __init__(self, device: Device, schedule: Schedule) -> None:
        self._count, self._value = device.zeros((1,), np.float64), device.zeros((1,))
        count = View.of(self._count)
        self._advance = device.load([Map.of((count, count + 1), (View.of(self._value), schedule(count)))])

    def draw(self) -> Array:
        """The value for the next update, as one float32."""
        self._advance()
        return self._value

    def seek(self, draws: int) -> None:
        self._count.fill(draws)
