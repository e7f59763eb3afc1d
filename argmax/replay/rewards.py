"""Clips rewards on their way into a replay, and measures how large the clipped rewards are."""

import math
from collections.abc import Callable

import numpy as np

from argmax.engine.arrays import State

CLIPS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": lambda rewards: rewards,
    "sign": np.sign,
    "clip": lambda rewards: rewards.clip(-1, 1),
    "log": lambda rewards: np.sign(rewards) * np.log1p(abs(rewards)),  # as in DQfD (Hester et al., 2018)
}


class RewardClipper:
    """Clips every reward that enters a replay, and keeps the root mean square of the clipped rewards.

    `clip` is "none", "sign", "clip" (to between -1 and 1), or "log" (`sign(r) * log(1 + |r|)`).
    """

    def __init__(self, clip: str) -> None:
        self._clip = CLIPS[clip]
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
        clipped: list[float] = self._clip(rewards).tolist()
        self._count += len(clipped) - clipped.count(0)
        self._squares += sum([reward * reward for reward in clipped])
        return clipped

    def get_state(self) -> State:
        """The count of the nonzero rewards and the sum of their squares, for a checkpoint."""
        return {"count": self._count, "squares": self._squares}

    def set_state(self, state: State) -> None:
        """Restore the running totals that `get_state` gave."""
        self._count = state["count"]
        self._squares = state["squares"]
