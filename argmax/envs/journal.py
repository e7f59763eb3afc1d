"""Environments whose position can be saved. Few can save their own state, so keep a seed and the actions since."""

import logging
import zlib
from array import array
from collections.abc import Mapping

import numpy as np

from argmax.engine.arrays import State
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments, Transitions
from argmax.envs.running_statistics import SharedStatistics, Statistics, statistics_from, statistics_state

# Wrappers' statistics change less and less, so the wait between poolings is this share of the steps so far.
POOLING_SHARE, LONGEST_WAIT = 1 / 8, 1000

logger = logging.getLogger(__name__)


class Journal:
    """Steps environments, and writes down how to bring new ones to the same point.

    To keep that short, an environment gets a new seed at its first episode's end after `reseed_every` steps. That
    depends on the steps alone, so saving changes nothing. Wrappers' statistics are pooled before each new seed and in
    between, and the results are written down too.
    """

    def __init__(
        self, environments: Environments, seed: int, statistics: dict[str, Statistics], reseeds: bool = True
    ) -> None:
        """Without `reseeds` the environments are seeded once and left alone, and nothing is written down."""
        self.environments = environments
        self.pool = SharedStatistics(environments, statistics)
        self._seed = seed
        self._reseeds = reseeds
        self._seeds_used = 0
        self._seeds = [0] * environments.count
        self._actions = [array("i") for _ in range(environments.count)]
        self._time = 0  # joint steps so far
        self._pooled: dict[int, dict[str, Statistics]] = {}  # by the time

    def start(self) -> None:
        """Begin new episodes in all the environments."""
        self._share(self.pool.statistics)
        self._reseed(list(range(self.environments.count)))

    def restart(self) -> None:
        """As `start`, keeping what the wrappers have seen."""
        self.pool.statistics.update(self.pool.pooled())
        self.start()

    def receive(self) -> Transitions:
        step, every, due = self.environments.receive(), self.environments.reseed_every, []
        self._time += 1
        if self._reseeds:
            for actions, action in zip(self._actions, step.actions.tolist(), strict=True):
                actions.append(action)
            ended = (step.terminated | step.truncated).nonzero()[0].tolist()
            due = [index for index in ended if every and len(self._actions[index]) >= every]
        if self.pool.kinds:
            last = max(self._pooled, default=0)
            if due or self._time - last >= min(last * POOLING_SHARE, LONGEST_WAIT):
                self._share(self.pool.pooled())
        if due:
            self._reseed(due)
        return step

    def get_state(self) -> State:
        return {
            "seeds_used": self._seeds_used,
            "seeds": list(self._seeds),
            "actions": {str(index): np.array(actions, np.int32) for index, actions in enumerate(self._actions)},
            "checksum": self._checksum(),
            "time": self._time,
            "pooled": {str(time): statistics_state(pooled) for time, pooled in self._pooled.items()},
        }

    def set_state(self, state: State) -> bool:
        """Whether the environments came back to the same observations. If not, they have started new episodes."""
        self._seeds_used, self._seeds = state["seeds_used"], list(state["seeds"])
        self._actions = [array("i", state["actions"][str(index)].tolist()) for index in range(len(self._seeds))]
        self._time = state.get("time", 0)
        self._pooled = {int(time): statistics_from(pooled) for time, pooled in state.get("pooled", {}).items()}
        try:
            self._play_again()
            cause = "" if self._checksum() == state["checksum"] else "the same seed and actions gave other observations"
        except Exception as error:  # an environment that went another way may find the old actions illegal
            cause = f"repeating its actions raised {error!r}"
        if cause:
            logger.warning("The environment is not reproducible: %s. New episodes start; all else is kept.", cause)
            self.pool.statistics.update(self._pooled[max(self._pooled)] if self._pooled else {})
            self.start()
        return not cause

    def _play_again(self) -> None:
        """The environments step together, so each is seeded as long before the end as its own record is."""
        envs, longest = self.environments, max(map(len, self._actions))
        self._share_again(self._time - longest)
        envs.reset(dict(enumerate(self._seeds)))
        for left in range(longest, 0, -1):
            idle = np.zeros(envs.count, int) if envs.masks is None else envs.masks.argmax(axis=1)
            envs.send(np.array([a[-left] if len(a) >= left else i for a, i in zip(self._actions, idle, strict=True)]))
            envs.receive()
            self._share_again(self._time - left + 1)
            self._reset({i: seed for i, seed in enumerate(self._seeds) if len(self._actions[i]) == left - 1})

    def _share(self, statistics: dict[str, Statistics]) -> None:
        if self.pool.kinds:
            self.pool.share(statistics)
            oldest = self._time - max(map(len, self._actions))
            self._pooled = {time: pooled for time, pooled in self._pooled.items() if time >= oldest}
            self._pooled[self._time] = dict(statistics)

    def _share_again(self, time: int) -> None:
        if time in self._pooled:
            self.pool.share(self._pooled[time])

    def _reseed(self, indices: list[int]) -> None:
        for index in indices:
            self._seeds[index] = derive_seed(self._seed, "environment", self._seeds_used) % 2**31
            self._actions[index] = array("i")
            self._seeds_used += 1
        self._reset({index: self._seeds[index] for index in indices})

    def _reset(self, seeds: Mapping[int, int]) -> None:
        if seeds:
            self.environments.reset(seeds)

    def _checksum(self) -> int:
        return zlib.crc32(self.environments.observations.tobytes())
