"""The rewards that an agent learns from: how they are clipped, and how large they then are."""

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


class RewardIntake:
    """Every reward passes through it on its way into a replay."""

    def __init__(self, clip: str) -> None:
        self._clip = CLIPS[clip]
        self._count = 0
        self._squares = 0.0

    @property
    def size(self) -> float:
        """The root mean square of those that are not 0, so that rare rewards do not seem small. 0 before the first."""
        return math.sqrt(self._squares / self._count) if self._count else 0.0

    def take(self, rewards: np.ndarray) -> list[float]:
        """Count them, and give them clipped."""
        clipped: list[float] = self._clip(rewards).tolist()
        self._count += len(clipped) - clipped.count(0)
        self._squares += sum([reward * reward for reward in clipped])
        return clipped

    def get_state(self) -> State:
        return {"count": self._count, "squares": self._squares}

    def set_state(self, state: State) -> None:
        self._count = state["count"]
        self._squares = state["squares"]
