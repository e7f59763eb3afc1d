"""What is counted as the environments step: episodes' returns, and chosen entries of `info`."""

import collections
import logging
import numbers
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from argmax.envs.base import Transitions

logger = logging.getLogger(__name__)


class Episode(NamedTuple):
    step: int  # at which it ended
    score: float  # the sum of its rewards, unclipped
    length: int


def episode_metrics(episodes: list[Episode]) -> dict[str, float]:
    if not episodes:
        return {}
    _, scores, lengths = zip(*episodes, strict=True)
    return {"return": sum(scores) / len(scores), "episode_length": sum(lengths) / len(lengths), "episodes": len(scores)}


class EpisodeStatistics:
    def __init__(self, streams: int, info_keys: Sequence[str] = ()) -> None:
        self.episodes: list[Episode] = []  # those that have ended; whoever reads them may clear the list
        self.returns = [0.0] * streams
        self.lengths = [0] * streams
        self._info_keys = info_keys
        self._unseen_keys = set(info_keys)
        self._infos: dict[str, list[float]] = collections.defaultdict(list)

    def add(self, transitions: Transitions, step: int, first_stream: int = 0) -> None:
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
        for stream in streams:
            self.returns[stream] = 0.0
            self.lengths[stream] = 0

    def take_info_means(self) -> dict[str, float]:
        """Over all steps and over episodes' last steps, since the last call."""
        means = {name: sum(values) / len(values) for name, values in self._infos.items()}
        self._infos.clear()
        return means

    def warn_of_unseen_keys(self) -> None:
        for key in sorted(self._unseen_keys):
            logger.warning("log.info_keys: no step's info had a number under '%s'.", key)
