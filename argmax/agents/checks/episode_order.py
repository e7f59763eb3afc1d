"""Warns of the slips in a user's own loop that would put a memory's state out of step with its episode."""

import collections
import logging

import numpy as np

from argmax.warn_once import WarnOnce

logger = logging.getLogger(__name__)


class EpisodeOrderCheck:
    """Is told of the calls of `act`, `observe` and `start_episode`. It warns once of each kind of slip."""

    def __init__(self) -> None:
        self._acts = collections.Counter[int]()  # by stream, since its last step or its episode's start
        self._expected: dict[int, np.ndarray] = {}  # the observation that each stream's episode has come to
        self._warn_once = WarnOnce(logger)

    def acted(self, stream: int) -> None:
        self._acts[stream] += 1

    def started(self, stream: int) -> None:
        self._acts[stream] = 0
        self._expected.pop(stream, None)

    def observed(self, stream: int, before: np.ndarray, after: np.ndarray, has_ended: bool) -> None:
        if self._acts[stream] > 1:
            self._warn_once(
                "acts",
                "act was called more than once for this step, and each call moved the memory on. To look without "
                "that, use q_values. To play other episodes, use agent.actor(), or call start_episode() after them.",
            )
        elif not np.array_equal(self._expected.get(stream, before), before):
            self._warn_once(
                "observations",
                "observe got an observation that is not the last step's next one, so the memory mixes two episodes. "
                "Call start_episode() after a reset in mid-episode, and give each environment its own stream=.",
            )
        self.started(stream)
        if not has_ended:
            self._expected[stream] = after
