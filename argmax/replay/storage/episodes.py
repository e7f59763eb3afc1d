"""Logged episodes in the form that a replay takes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from argmax.replay.storage.ring import Step


@dataclass(frozen=True)
class Episodes:
    """Whole episodes, encoded. Going through it gives their steps.

    Attributes:
        observations: For each episode, that of each step and then the one that its last step led to.
        masks: One for each observation. They have no columns if there are no masks.
        terminal: Whether nothing after a step counts toward its value.
        last: Whether a step ends its episode.
    """

    observations: np.ndarray
    masks: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminal: np.ndarray
    last: np.ndarray

    def __len__(self) -> int:
        return len(self.actions)

    def __iter__(self) -> Iterator[Step]:
        columns = (self.places, self.actions, self.rewards, self.terminal, self.last)
        seen = self.observations
        masks = self.masks
        for at, action, reward, terminal, last in zip(*(column.tolist() for column in columns), strict=True):
            yield Step(seen[at], action, reward, seen[at + 1], terminal, last, masks[at], masks[at + 1])

    @property
    def first(self) -> np.ndarray:
        """Whether a step starts its episode."""
        return np.append(True, self.last[:-1])

    @property
    def places(self) -> np.ndarray:
        """Of each step's observation. The next place has its next observation."""
        return np.asarray(np.arange(len(self)) + np.cumsum(self.first) - 1)
