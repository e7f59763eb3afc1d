"""`ArgumentCheck`: finds a goal function that answers from the environment's state instead of from its arguments."""

from collections.abc import Callable

import numpy as np

from argmax.replay.hindsight.batch_calls import TOLERANCE
from argmax.replay.hindsight.infos import Infos

Results = Callable[[np.ndarray, np.ndarray, Infos], np.ndarray | None]
"""Gives a goal function's results for a batch, or None if there is no function to rely on."""
_SHIFTS = (1, -1, 100, -100, 10_000)  # make goals that are beyond any likely radius of success


class ArgumentCheck:
    """Tries a goal function on real steps in ways that the steps' own rewards and ends cannot show to be wrong.

    Attributes:
        reads_goal: Whether another desired goal has been seen to give another result.
    """

    def __init__(self) -> None:
        self.reads_goal = False
        self._last: tuple[np.ndarray, np.ndarray, Infos, np.ndarray] | None = None

    def has_changed(self, function: Results, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> bool:
        """Whether the last call's steps get other results by now. It keeps these steps for the next call."""
        last = self._last
        arguments = _crossed(achieved, desired, infos)
        results = function(*arguments)
        self._last = None if results is None else (*arguments, results)
        if last is None or (again := function(*last[:3])) is None:
            return False
        return bool(abs(np.subtract(again, last[3], dtype=float)).max() > TOLERANCE * abs(again).max())

    def favours_own_goal(self, function: Results) -> bool:
        """Whether the last steps would have got more at their real goals, whichever desired goal is passed."""
        if self.reads_goal or self._last is None:
            return False
        achieved, desired, infos, results = self._last
        real, at_goal, *swapped = results.reshape(4, -1)
        self.reads_goal = not np.array_equal([real, at_goal], swapped)
        if self.reads_goal or not (at_goal > real).any():
            return False
        try:
            with np.errstate(all="ignore"):
                others = [function(achieved, (desired + float(by)).astype(desired.dtype), infos) for by in _SHIFTS]
        except Exception:  # only a function that reads these goals can fail on them
            others = [None]
        self.reads_goal = any(other is None or (other != results).any() for other in others)
        return not self.reads_goal


def _crossed(achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> tuple[np.ndarray, np.ndarray, Infos]:
    """Steps as they were, then right at their goals, and then both again with the achieved goal as the desired one."""
    return (
        np.concatenate([achieved, desired] * 2),
        np.concatenate([desired, desired, achieved, achieved]),
        np.concatenate([infos] * 4).view(Infos),
    )
