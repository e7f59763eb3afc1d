"""Warns of the slips in a user's own loop that would put a recurrent state out of step with its episode."""

import collections
import logging

import numpy as np

from argmax.warn_once import WarnOnce

logger = logging.getLogger(__name__)


class EpisodeOrderCheck:
    """Follows a recurrent agent's `act`, `observe` and `start_episode` calls, and warns once of each kind of slip."""

    def __init__(self) -> None:
        self._acts = collections.Counter[int]()  # each stream's calls of `act` since its last step or new episode
        self._expected: dict[int, np.ndarray] = {}  # the observation that each stream's episode has come to
        self._warn_once = WarnOnce(logger)

    def acted(self, stream: int) -> None:
        """Count a call of `act` for the environment numbered `stream`."""
        self._acts[stream] += 1

    def started(self, stream: int) -> None:
        """Note that the environment numbered `stream` starts a new episode, so that any observation may come next."""
        self._acts[stream] = 0
        self._expected.pop(stream, None)

    def observed(self, stream: int, before: np.ndarray, after: np.ndarray, has_ended: bool) -> None:
        """Check a step given to `observe`: warn if `act` ran twice for it, or if it does not follow the last step.

        `stream` is the environment's number. `before` and `after` are the step's encoded observation and next
        observation, and `has_ended` says whether it is its episode's last.
        """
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
