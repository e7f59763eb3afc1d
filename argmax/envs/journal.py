"""Makes environments resumable. Few can save their own state, so a journal keeps a seed and the actions since."""

import logging
import math
import zlib
from collections.abc import Sequence

import numpy as np

from argmax.engine.arrays import State
from argmax.engine.random_streams import derive_seed
from argmax.envs.action_log import ActionLog
from argmax.envs.base import Environments, Transitions
from argmax.envs.running_statistics import SharedStatistics, Statistics, statistics_from, statistics_state
from argmax.envs.wrappers.randomness import lending_generators

# Wrappers' statistics change less and less, so the interval between poolings is this fraction of the steps so far.
POOLING_FRACTION = 1 / 8
MAX_POOLING_INTERVAL = 1000  # in joint steps, each of which steps every environment

logger = logging.getLogger(__name__)


class Journal:
    """Steps environments, and records the seeds and actions that bring new ones to the same point.

    To keep the record short, an environment gets a new seed at its first episode's end after `reseed_every` steps. That
    depends on the steps alone, so saving changes nothing. Wrappers' statistics are pooled before each new seed and in
    between, and the results are recorded too.

    For environments that want their `seeds_in_rounds`, a round begins every `reseed_every` steps, and an environment
    gets its seed for the round at its first episode's end in it.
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
        self._log = ActionLog(environments.count, environments.action_encoding)
        self._pooled: dict[int, dict[str, Statistics]] = {}  # the result of each pooling, by its time in joint steps
        self._next_pooling = math.inf  # the time from which the statistics are due to be pooled
        self._due = [math.inf] * environments.count  # the time from which an episode's end brings a new seed
        self._first_due = math.inf
        self._next_wait = math.inf  # the time after which one more environment's episode may end in a new seed

    def start(self) -> None:
        """Begin new episodes in all the environments."""
        self._share(self.pool.statistics)
        self._reseed(list(range(self.environments.count)))

    def restart(self) -> None:
        """Begin new episodes in all the environments, after merging normalizing wrappers' samples into the policy's."""
        self.pool.statistics.update(self.pool.pooled())
        self.start()

    def finish_step(self) -> Sequence[int]:
        """Finish the environments' step in their `arrays`, record its actions, and return the rows that ended episodes.

        When due, this also merges the normalizing wrappers' statistics, and reseeds environments whose episodes ended.
        """
        environments = self.environments
        log = self._log
        ended = environments.finish_step()
        if self._reseeds:
            log.add(environments.arrays.actions)
        else:
            log.skip()
        time = log.time
        due = [row for row in ended if time >= self._due[row]] if ended and time >= self._first_due else None
        if due or time >= self._next_pooling:
            self._share(self.pool.pooled())
        if due:
            self._reseed(due)
        elif time == self._next_wait:
            self._announce_seeds()
        return ended

    def receive(self) -> Transitions:
        """Do what `finish_step` does, and return a copy of the step."""
        return self.environments.copy_of_step(self.finish_step)

    def get_state(self) -> State:
        """The recorded seeds, actions and statistics, with a checksum of the current observations, for a checkpoint."""
        return {
            "seeds_used": self._seeds_used,
            "seeds": list(self._seeds),
            "actions": {str(row): record for row, record in enumerate(self._log.records())},
            "checksum": self._checksum(),
            "time": self._log.time,
            "pooled": {str(time): statistics_state(pooled) for time, pooled in self._pooled.items()},
        }

    def set_state(self, state: State) -> bool:
        """Bring the environments to a saved point, by repeating the recorded seeds and actions.

        Returns whether they came back to the same observations. If not, they have started new episodes.
        """
        self._seeds_used = state["seeds_used"]
        self._seeds = list(state["seeds"])
        self._log.restore(state["time"], [state["actions"][str(row)] for row in range(len(self._seeds))])
        self._pooled = {int(time): statistics_from(pooled) for time, pooled in state["pooled"].items()}
        self._plan_pooling()
        try:
            with lending_generators():
                self._repeat_actions()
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
        records = self._log.records()
        longest = max(map(len, records))
        start = self._log.time - longest
        self._share_again(start)
        envs.reset(dict(enumerate(self._seeds)))
        arrays = envs.arrays
        actions = np.zeros((longest, *arrays.actions.shape), arrays.actions.dtype)
        seeded_after: dict[int, list[int]] = {}  # the rows that idle, by how many steps they do
        for row, record in enumerate(records):
            actions[longest - len(record) :, row] = record
            seeded_after.setdefault(longest - len(record), []).append(row)
        is_idle = np.array([len(record) < longest for record in records])
        for step, recorded in enumerate(actions, 1):
            arrays.actions[...] = recorded
            if is_idle.any():
                arrays.actions[is_idle] = envs.action_encoding.any_legal(envs.count, envs.masks)[is_idle]
            envs.start_step()
            envs.finish_step()
            self._share_again(start + step)
            if rows := seeded_after.get(step):
                envs.reset({row: self._seeds[row] for row in rows})
                is_idle[rows] = False

    def _share(self, statistics: dict[str, Statistics]) -> None:
        """Give every normalizing wrapper the `statistics`, record them, and drop records older than every action."""
        if self.pool.kinds:
            self.pool.share(statistics)
            oldest = min(self._log.seeded_at) if self._reseeds else self._log.time
            self._pooled = {time: pooled for time, pooled in self._pooled.items() if time >= oldest}
            self._pooled[self._log.time] = dict(statistics)
            self._plan_pooling()

    def _plan_pooling(self) -> None:
        if self.pool.kinds:
            last = max(self._pooled, default=0)
            self._next_pooling = last + min(last * POOLING_FRACTION, MAX_POOLING_INTERVAL)

    def _share_again(self, time: int) -> None:
        if time in self._pooled:
            self.pool.share(self._pooled[time])

    def _reseed(self, rows: list[int]) -> None:
        first = self._first_seed_of_round(rows) if self.environments.seeds_in_rounds else None
        for row in rows:
            self._seeds[row] = self._new_seed() if first is None else first + row
            self._log.clear(row)
        self.environments.reset({row: self._seeds[row] for row in rows})
        self._announce_seeds()

    def _new_seed(self) -> int:
        self._seeds_used += 1
        return derive_seed(self._seed, "environment", self._seeds_used - 1) % 2**31

    def _first_seed_of_round(self, rows: list[int]) -> int:
        """The number that the present round's seeds count up from: a new one, unless `rows` follow others."""
        every = self.environments.reseed_every
        if every and len(rows) < len(self._seeds):
            for row, time in enumerate(self._log.seeded_at):
                if time // every == self._log.time // every:
                    return self._seeds[row] - row
        return self._new_seed() // 2  # which leaves room to count up

    def _announce_seeds(self) -> None:
        """Work out when each environment is due for a seed, and tell those that are, so that they reset only once.

        Under normalizing wrappers they reset twice, since the first reset's observation is part of the statistics.
        """
        every = self.environments.reseed_every
        if not (self._reseeds and every):
            return
        in_rounds = self.environments.seeds_in_rounds
        self._due = [time + every - (time % every if in_rounds else 0) for time in self._log.seeded_at]
        self._first_due = min(self._due)
        if not self.pool.kinds:
            coming = self._log.time + 1
            self.environments.wait_for_seeds([row for row, due in enumerate(self._due) if due <= coming])
            self._next_wait = min((due for due in self._due if due > coming), default=math.inf) - 1

    def _checksum(self) -> int:
        return zlib.crc32(self.environments.observations.tobytes())
