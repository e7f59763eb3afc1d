"""Adds up each episode's return and length, and chosen entries of `info`, as the environments step."""

import collections
import logging
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from argmax.engine.arrays import Array, fill_from_host, to_numpy
from argmax.engine.borrowing import Borrower
from argmax.engine.devices import Device
from argmax.engine.plan.operations import Operation
from argmax.engine.plan.routines import in_parallel
from argmax.engine.plan.translation import routine
from argmax.envs.base import Info, Transitions

SPARE_EPISODES = 256  # how many may end before compiled code must pass them on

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
        self.info_keys = info_keys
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
            if ended[row]:
                self.episodes.append(Episode(step, self.returns[stream], self.lengths[stream]))
                self.reset([stream])
        if self.info_keys and transitions.infos:
            self.add_infos(transitions.infos, transitions.streams, ended)

    def add_infos(self, infos: Sequence[Info], rows: Iterable[int], ended: Sequence[bool]) -> None:
        """Collect the `info_keys` from the `infos` of these `rows`. `ended` says which rows' episodes have ended."""
        for row in rows:
            for key in self.info_keys:
                if isinstance(value := infos[row].get(key), numbers.Real | np.bool_):
                    self._unseen_keys.discard(key)
                    self._infos[f"info/{key}"].append(float(value))
                    if ended[row]:
                        self._infos[f"final_info/{key}"].append(float(value))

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


class CompiledStatistics(Borrower):
    """Adds up returns and lengths for `statistics`, from arrays on a device that have a row for each environment.

    Args:
        step: One number: the agent's count of steps.
    """

    def __init__(
        self,
        statistics: EpisodeStatistics,
        scores: Array,
        is_step: Array,
        has_ended: Array,
        step: Array,
        device: Device,
    ) -> None:
        self._statistics = statistics
        self._scores = scores
        self._is_step = is_step
        self._has_ended = has_ended
        self._step = step
        self._returns = device.zeros(scores.shape, np.float64)
        self._lengths = device.zeros(scores.shape, np.int64)
        self._ended = device.zeros((SPARE_EPISODES + len(scores), len(Episode._fields)), np.float64)
        self._ended_count = device.zeros((1,), np.int64)

    def operations(self) -> list[Operation]:
        return [routine(self._add)]

    def borrow(self) -> None:
        fill_from_host(self._returns, self._statistics.returns)
        fill_from_host(self._lengths, self._statistics.lengths)

    def catch_up(self) -> None:
        if count := int(self._ended_count[0]):
            ended = to_numpy(self._ended[:count]).tolist()
            self._statistics.episodes += [Episode(int(step), score, int(length)) for step, score, length in ended]
            fill_from_host(self._ended_count, 0)

    def hand_back(self) -> None:
        self.catch_up()
        self._statistics.returns = self._returns.tolist()
        self._statistics.lengths = self._lengths.tolist()

    def is_full(self) -> Any:
        """Within a routine: whether `catch_up` must take the episodes that have ended before the next step."""
        return self._ended_count[0] > SPARE_EPISODES

    def _add(self) -> None:
        for _ in in_parallel(1):
            for env in range(len(self._scores)):
                if self._is_step[env]:
                    self._returns[env] += self._scores[env]
                    self._lengths[env] += 1
                if self._has_ended[env]:
                    self._ended[self._ended_count[0], 0] = self._step[0]
                    self._ended[self._ended_count[0], 1] = self._returns[env]
                    self._ended[self._ended_count[0], 2] = self._lengths[env]
                    self._ended_count[0] += 1
                    self._returns[env] = 0
                    self._lengths[env] = 0
