"""Adds up each episode's return and length, and chosen entries of `info`, as the environments step."""

import collections
import logging
import numbers
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from argmax.envs.base import Transitions

logger = logging.getLogger(__name__)


class Episode(NamedTuple):
    """A training episode that has ended."""

    step: int  # the agent's step count when the episode ended
    score: float  # the sum of its rewards, unclipped
    length: int


def episode_metrics(episodes: list[Episode]) -> dict[str, float]:
    """The mean return, the mean length and the count of some episodes, as metrics. Empty if there are none."""
    if not episodes:
        return {}
    _, scores, lengths = zip(*episodes, strict=True)
    return {"return": sum(scores) / len(scores), "episode_length": sum(lengths) / len(lengths), "episodes": len(scores)}


class EpisodeStatistics:
    """Adds up the return and length of each environment's episode, and collects the `info_keys` of each step.

    Attributes:
        episodes: The episodes that have ended. Whoever reads them may clear the list.
        returns: The return so far of each environment's current episode.
        lengths: The length so far of each environment's current episode.
    """

    def __init__(self, streams: int, info_keys: Sequence[str] = ()) -> None:
        self.episodes: list[Episode] = []
        self.returns = [0.0] * streams
        self.lengths = [0] * streams
        self._info_keys = info_keys
        self._unseen_keys = set(info_keys)
        self._infos: dict[str, list[float]] = collections.defaultdict(list)

    def add(self, transitions: Transitions, step: int, first_stream: int = 0) -> None:
        """Count one step of each environment, numbered from `first_stream`. `step` is the agent's count of steps."""
        rewards = transitions.scores.tolist()
        ended = (transitions.terminated | transitions.truncated).tolist()
        for row in transitions.streams:
            stream = first_stream + row
            self.returns[stream] += rewards[row]
            self.lengths[stream] += 1
            for key in self._info_keys:
                if isinstance(value := transitions.infos[row].get(key), numbers.Real | np.bool_):
                    self._unseen_keys.discard(key)
                    self._infos[f"info/{key}"].append(float(value))
                    if ended[row]:
                        self._infos[f"final_info/{key}"].append(float(value))
            if ended[row]:
                self.episodes.append(Episode(step, self.returns[stream], self.lengths[stream]))
                self.reset([stream])

    def reset(self, streams: Sequence[int]) -> None:
        """Set the return and length of the current episode to zero, for each environment numbered in `streams`."""
        for stream in streams:
            self.returns[stream] = 0.0
            self.lengths[stream] = 0

    def take_info_means(self) -> dict[str, float]:
        """The mean of each logged `info` key since the last call, over all steps and over episodes' last steps."""
        means = {name: sum(values) / len(values) for name, values in self._infos.items()}
        self._infos.clear()
        return means

    def warn_of_unseen_keys(self) -> None:
        """Warn of each key in `log.info_keys` under which no step's `info` has had a number."""
        for key in sorted(self._unseen_keys):
            logger.warning("log.info_keys: no step's info had a number under '%s'.", key)
