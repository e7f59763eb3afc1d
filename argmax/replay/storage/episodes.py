"""Logged episodes in the form that a replay takes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from argmax.replay.storage.ring import Step


@dataclass(frozen=True)
class Episodes:
    """Whole episodes as encoded arrays, one after another. Iterating over them yields each `Step`.

    Attributes:
        observations: For each episode, the observation of each step, and then the one that its last step led to.
        masks: An action mask for each observation. The array has no columns if there are no masks.
        terminal: For each step, whether nothing after it counts toward its value.
        last: For each step, whether it ends its episode.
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
        columns = (self.observation_indices, self.actions, self.rewards, self.terminal, self.last)
        observations = self.observations
        masks = self.masks
        for at, action, reward, terminal, last in zip(*(column.tolist() for column in columns), strict=True):
            yield Step(observations[at], action, reward, observations[at + 1], terminal, last, masks[at], masks[at + 1])

    @property
    def first(self) -> np.ndarray:
        """For each step, whether it starts its episode."""
        return np.append(True, self.last[:-1])

    @property
    def observation_indices(self) -> np.ndarray:
        """The index in `observations` of each step's observation. Its next observation is at the index after."""
        return np.asarray(np.arange(len(self)) + np.cumsum(self.first) - 1)
