"""Makes environments resumable. Few can save their own state, so a journal keeps a seed and the actions since."""

import logging
import math
import zlib
from array import array
from collections.abc import Mapping, Sequence

import numpy as np

from argmax.engine.arrays import State
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments, Transitions
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.running_statistics import SharedStatistics, Statistics, statistics_from, statistics_state
from argmax.envs.wrappers.randomness import lending_generators

# Wrappers' statistics change less and less, so the interval between poolings is this fraction of the steps so far.
POOLING_FRACTION = 1 / 8
MAX_POOLING_INTERVAL = 1000  # in joint steps, each of which steps every environment

logger = logging.getLogger(__name__)


class ActionRecord:
    """One environment's actions since its last seed, in 4 bytes for each number."""

    def __init__(self, encoding: ActionEncoding, actions: np.ndarray | None = None) -> None:
        self._shape = encoding.shape
        self._numbers = array(encoding.dtype.char, [] if actions is None else actions.ravel().tolist())
        self.append = self._numbers.extend if self._shape else self._numbers.append

    def __len__(self) -> int:
        return len(self._numbers) // math.prod(self._shape)

    def as_array(self) -> np.ndarray:
        """A copy with a row for each action."""
        return np.array(self._numbers).reshape(-1, *self._shape)


class Journal:
    """Steps environments, and records the seeds and actions that bring new ones to the same point.

    To keep the record short, an environment gets a new seed at its first episode's end after `reseed_every` steps. That
    depends on the steps alone, so saving changes nothing. Wrappers' statistics are pooled before each new seed and in
    between, and the results are recorded too.
    """

    def __init__(
        self, environments: Environments, seed: int, statistics: dict[str, Statistics], reseeds: bool = True
    ) -> None:
        """Set up the record of seeds and actions. Seeds derive from `seed`, and `statistics` is kept up to date.

        `statistics` are the policy's, for normalizing wrappers. Without `reseeds`, the environments are seeded once and
        left alone, and no actions are recorded.
        """
        self.environments = environments
        self.pool = SharedStatistics(environments, statistics)
        self._seed = seed
        self._reseeds = reseeds
        self._seeds_used = 0
        self._seeds = [0] * environments.count
        self._actions = [ActionRecord(environments.action_encoding) for _ in range(environments.count)]
        self._time = 0  # joint steps so far
        self._pooled: dict[int, dict[str, Statistics]] = {}  # the result of each pooling, by its `_time`
        self._next_wait = 0  # the `_time` after which one more environment's episode may end in a new seed

    def start(self) -> None:
        """Begin new episodes in all the environments."""
        self._share(self.pool.statistics)
        self._reseed(list(range(self.environments.count)))

    def restart(self) -> None:
        """Begin new episodes in all the environments, after merging normalizing wrappers' samples into the policy's."""
        self.pool.statistics.update(self.pool.pooled())
        self.start()

    def finish_step(self) -> Sequence[int]:
        """Do what `receive` does, but leave the step in `environments.arrays`. Returns the rows that ended episodes."""
        step = self.receive()
        self.environments.show_step(step)
        return list((step.terminated | step.truncated).nonzero()[0].tolist())

    def receive(self) -> Transitions:
        """Finish the step that `environments.send` started, record its actions, and return its transitions.

        When due, this also merges the normalizing wrappers' statistics, and reseeds environments whose episodes ended.
        """
        step = self.environments.receive()
        every = self.environments.reseed_every
        due: list[int] = []
        self._time += 1
        if self._reseeds:
            for actions, action in zip(self._actions, step.actions.tolist(), strict=True):
                actions.append(action)
            ended = (step.terminated | step.truncated).nonzero()[0].tolist()
            due = [index for index in ended if every and len(self._actions[index]) >= every]
        if self.pool.kinds:
            last = max(self._pooled, default=0)
            if due or self._time - last >= min(last * POOLING_FRACTION, MAX_POOLING_INTERVAL):
                self._share(self.pool.pooled())
        if due:
            self._reseed(due)
        elif self._time == self._next_wait:
            self._announce_seeds()
        return step

    def get_state(self) -> State:
        """The recorded seeds, actions and statistics, with a checksum of the current observations, for a checkpoint."""
        return {
            "seeds_used": self._seeds_used,
            "seeds": list(self._seeds),
            "actions": {str(index): actions.as_array() for index, actions in enumerate(self._actions)},
            "checksum": self._checksum(),
            "time": self._time,
            "pooled": {str(time): statistics_state(pooled) for time, pooled in self._pooled.items()},
        }

    def set_state(self, state: State) -> bool:
        """Bring the environments to a saved point, by repeating the recorded seeds and actions.

        Returns whether they came back to the same observations. If not, they have started new episodes.
        """
        self._seeds_used = state["seeds_used"]
        self._seeds = list(state["seeds"])
        encoding = self.environments.action_encoding
        self._actions = [ActionRecord(encoding, state["actions"][str(index)]) for index in range(len(self._seeds))]
        self._time = state["time"]
        self._pooled = {int(time): statistics_from(pooled) for time, pooled in state["pooled"].items()}
        try:
            with lending_generators():
                self._repeat_actions()
            self.environments.show_current(self.environments.arrays)
            self._announce_seeds()
            cause = "" if self._checksum() == state["checksum"] else "the same seed and actions gave other observations"
        except Exception as error:  # an environment that went another way may find the old actions illegal
            cause = f"repeating its actions raised {error!r}"
        if cause:
            logger.warning("The environment is not reproducible: %s. New episodes start; all else is kept.", cause)
            self.pool.statistics.update(self._pooled[max(self._pooled)] if self._pooled else {})
            self.start()
        return not cause

    def _repeat_actions(self) -> None:
        """Reset the environments with their recorded seeds, and repeat their recorded actions.

        The environments step together, so one with a shorter record idles first, and is seeded again in time for all to
        finish at once.
        """
        envs = self.environments
        records = [actions.as_array() for actions in self._actions]
        longest = max(map(len, records))
        self._share_again(self._time - longest)
        envs.reset(dict(enumerate(self._seeds)))
        for left in range(longest, 0, -1):
            pairs = zip(records, envs.action_encoding.any_legal(envs.count, envs.masks), strict=True)
            envs.send(np.array([recorded[-left] if len(recorded) >= left else filler for recorded, filler in pairs]))
            envs.receive()
            self._share_again(self._time - left + 1)
            self._reset({i: seed for i, seed in enumerate(self._seeds) if len(records[i]) == left - 1})

    def _share(self, statistics: dict[str, Statistics]) -> None:
        """Give every normalizing wrapper the `statistics`, record them, and drop records older than every action."""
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
            self._actions[index] = ActionRecord(self.environments.action_encoding)
            self._seeds_used += 1
        self._reset({index: self._seeds[index] for index in indices})
        self._announce_seeds()

    def _announce_seeds(self) -> None:
        """Tell the environments which of them get a seed when their episode ends, so that they reset only once.

        Under normalizing wrappers they reset twice, since the first reset's observation is part of the statistics.
        """
        every = self.environments.reseed_every
        if self._reseeds and every and not self.pool.kinds:
            steps_left = [every - 1 - len(actions) for actions in self._actions]
            self.environments.wait_for_seeds([row for row, left in enumerate(steps_left) if left <= 0])
            self._next_wait = self._time + min((left for left in steps_left if left > 0), default=0)

    def _reset(self, seeds: Mapping[int, int]) -> None:
        if seeds:
            self.environments.reset(seeds)
            self.environments.show_current(self.environments.arrays)

    def _checksum(self) -> int:
        return zlib.crc32(self.environments.observations.tobytes())
