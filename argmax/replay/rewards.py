"""Clips rewards on their way into a replay, and measures how large the clipped rewards are."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, State, fill_from_host
from argmax.engine.borrowing import Borrower
from argmax.engine.devices import Device
from argmax.engine.plan.operations import Operation
from argmax.engine.plan.routines import in_parallel
from argmax.engine.plan.translation import routine

CLIPS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": lambda rewards: rewards,
    "sign": np.sign,
    "clip": lambda rewards: rewards.clip(-1, 1),
    "log": lambda rewards: np.sign(rewards) * np.log1p(abs(rewards)),  # as in DQfD (Hester et al., 2018)
}


class RewardClipper:
    """Clips every reward that enters a replay, and keeps the root mean square of the clipped rewards.

    `clip` is "none", "sign", "clip" (to between -1 and 1), or "log" (`sign(r) * log(1 + |r|)`).

    Attributes:
        function: Clips an array of rewards, without counting them. None if they stay as they are.
    """

    def __init__(self, clip: str) -> None:
        self.function = None if clip == "none" else CLIPS[clip]
        self._count = 0
        self._squares = 0.0

    @property
    def root_mean_square(self) -> float:
        """The root mean square of the clipped rewards so far, or 0 before the first that is not zero.

        Zeros are left out, so that rare rewards do not seem small.
        """
        return math.sqrt(self._squares / self._count) if self._count else 0.0

    def clip(self, rewards: np.ndarray) -> list[float]:
        """Return the rewards clipped, and count them toward `root_mean_square`."""
        clipped: list[float] = (self.function(rewards) if self.function else rewards).tolist()
        self._count += len(clipped) - clipped.count(0)
        # Added in turn, as compiled code does. From Python 3.12 on, `sum` rounds differently.
        self._squares += functools.reduce(operator.add, [reward * reward for reward in clipped], 0.0)
        return clipped

    def get_state(self) -> State:
        """The count of the nonzero rewards and the sum of their squares, for a checkpoint."""
        return {"count": self._count, "squares": self._squares}

    def set_state(self, state: State) -> None:
        """Restore the running totals that `get_state` gave."""
        self._count = state["count"]
        self._squares = state["squares"]


class CompiledRewardCount(Borrower):
    """Counts the clipped `rewards` of the rows that are stored toward a `RewardClipper`'s root mean square."""

    def __init__(self, clipper: RewardClipper, rewards: Array, is_stored: Array, device: Device) -> None:
        self._clipper = clipper
        self._rewards = rewards
        self._is_stored = is_stored
        self._totals = device.zeros((2,), np.float64)  # the count, and the sum of the squares

    def operations(self) -> list[Operation]:
        return [routine(self._add)]

    def borrow(self) -> None:
        state = self._clipper.get_state()
        fill_from_host(self._totals, [state["count"], state["squares"]])

    def catch_up(self) -> None:
        count, squares = self._totals.tolist()
        self._clipper.set_state({"count": int(count), "squares": squares})

    def is_within(self, lowest: float, highest: float) -> Any:
        """Within a routine: whether the root mean square is 0, or between these two."""
        count = self._totals[0]
        squares = self._totals[1]
        return squares == 0 or (squares > lowest * lowest * count and squares < highest * highest * count)

    def _add(self) -> None:
        for _ in in_parallel(1):
            squares = 0.0
            for env in range(len(self._rewards)):
                if self._is_stored[env]:
                    self._totals[0] += self._rewards[env] != 0
                    squares += self._rewards[env] * self._rewards[env]
            self._totals[1] += squares
