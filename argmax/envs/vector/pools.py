"""EnvPool's environments, which step in its own threads."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from argmax.envs.base import Environments, Info
from argmax.envs.settings import EnvSettings
from argmax.envs.vector.infos import VectorInfos, info_of
from argmax.envs.vector.pool_tasks import PoolTask, masks_in
from argmax.envs.wrappers.keys_and_history import chosen_space


class _Pool:
    """One of EnvPool's pools, with an environment for every row, and the rows that are played in it.

    Attributes:
        unused: The seed of each environment that has not been started yet, by its row.
        rows: The rows that the next step is for, or None for all.
    """

    def __init__(self, task: PoolTask, seeds: list[int], threads: int) -> None:
        self.pool = task.make(seeds, threads)
        self.unused = dict(enumerate(seeds))
        self.rows: np.ndarray | None = None


class PoolEnvironments(Environments):
    """The environments of an EnvPool task. The action after an episode's end may only start the next one.

    EnvPool takes seeds only when a pool is made. So a row that gets a new seed moves to a new pool, where the other
    rows follow it as their episodes end, if their seeds count up from the same number. A pool goes with its last row.
    """

    seeds_in_rounds = True

    def __init__(self, settings: EnvSettings, threads: int) -> None:
        self._task = PoolTask(settings)
        space = chosen_space(self._task.observation_space, settings.keys)
        super().__init__(settings.num_envs, space, self._task.action_space, settings.history, settings.action_mask)
        # While rows move, each step calls two pools. The interval weighs that against the steps that a resume repeats.
        self._interval = 10_000 if self._task.is_cheap else 4000
        self.reseed_every = self._interval
        self.has_few_starts = self._task.atari is not None
        self._threads = threads
        self._pool_of: list[_Pool] = []  # for each row
        self._stepping: list[_Pool] = []
        self._resting: set[int] = set()
        self._in_flight = False
        self._infos: list[tuple[np.ndarray | None, Mapping[str, Any]]] = []  # each pool's rows, and its last info
        self._lives = np.zeros(self.count, np.int32)

    def set_autoreset(self, is_on: bool) -> None:
        # Episodes with unrelated seeds would each need a pool, unless they all start at once.
        self.reseed_every = self._interval if is_on else None

    def rest(self, rows: Collection[int]) -> None:
        if self._resting != set(rows):
            self._resting = set(rows)
            self._assign_rows()
        if self._resting:
            self._set_streams([row for row in self.streams if row not in self._resting])

    def start_step(self) -> None:
        actions = self.action_encoding.decode_batch(self.arrays.actions)
        for one in self._stepping:
            one.pool.send(actions if one.rows is None else actions[one.rows], one.rows)
        self._in_flight = True

    def infos(self) -> Sequence[Info]:
        if len(self._infos) == 1 and self._infos[0][0] is None:
            return VectorInfos(self._infos[0][1], self.count)
        by_row: dict[int, Info] = {}
        for rows, info in self._infos:
            assert rows is not None
            by_row |= {row: info_of(info, place) for place, row in enumerate(rows.tolist())}
        return VectorInfos(None, self.count, by_row)

    def close(self) -> None:
        self._wait()
        self._pool_of = []  # a pool's threads end when it is freed
        self._stepping = []

    def _reset(self, seeds: Mapping[int, int | None]) -> None:
        if self._in_flight:
            self.finish_step()
        given: dict[int, Any] = dict(seeds)
        if len(given) == self.count:
            self.close()
            self._pool_of = [_Pool(self._task, [given[row] for row in range(self.count)], self._threads)] * self.count
        pools = list(dict.fromkeys(self._pool_of))
        for row, seed in sorted(given.items()):
            pool = next((one for one in pools if one.unused.get(row) == seed), None)
            if pool is None:
                pool = _Pool(self._task, [seed - row + other for other in range(self.count)], self._threads)
                pools.append(pool)
            del pool.unused[row]
            self._pool_of[row] = pool
        self._start_episodes(sorted(given))
        self._resting -= given.keys()
        self._assign_rows()

    def _start_episodes(self, rows: Sequence[int]) -> None:
        """Reset the environments at `rows` at once, so that the next action steps them."""
        for pool, own_rows in self._rows_by_pool(rows).items():
            batch, info = pool.pool.reset(np.array(own_rows, np.int32))
            self._current.write_batch(batch, masks_in(info), own_rows)
            self._lives[own_rows] = info.get("lives", 0)
        self._set_streams(sorted({*self.streams, *rows}))

    def _finish_step(self) -> Sequence[int]:
        arrays = self.arrays
        self._in_flight = False
        results = [(one.rows, one.pool.recv()) for one in self._stepping]
        if self._resting:
            arrays.clear_flags()
        self._infos = []
        for rows, (batch, rewards, terminated, truncated, info) in results:
            where = ... if rows is None else rows
            self._next.write_batch(batch, masks_in(info), rows)
            arrays.rewards[where] = rewards
            arrays.terminated[where] = self._task.limit.terminated(terminated, info)
            arrays.truncated[where] = self._task.limit.truncated(truncated, info)
            if self._task.atari:
                lost = self._task.lost_lives(self._lives[where], info, terminated | truncated)
                arrays.life_lost[where] = False if lost is None else lost
                self._lives[where] = info["lives"]
            self._infos.append((rows, info))
        arrays.scores[...] = arrays.rewards
        arrays.copy_next_to_current()
        ended = arrays.ended()
        self._skip_next_step(ended)
        if ended and self._task.limit.steps and (cut_short := [row for row in ended if not arrays.terminated[row]]):
            self._start_episodes(cut_short)
        if self._resting:
            self._set_streams([row for row in self.streams if row not in self._resting])
        return ended

    def _assign_rows(self) -> None:
        """Work out which pools the next step calls, and for which of their rows."""
        rows_of = self._rows_by_pool([row for row in range(len(self._pool_of)) if row not in self._resting])
        for pool, rows in rows_of.items():
            pool.rows = None if len(rows) == self.count else np.array(rows, np.int32)
        self._stepping = list(rows_of)

    def _rows_by_pool(self, rows: Sequence[int]) -> dict[_Pool, list[int]]:
        rows_of: dict[_Pool, list[int]] = {}
        for row in rows:
            rows_of.setdefault(self._pool_of[row], []).append(row)
        return rows_of

    def _wait(self) -> None:
        """Let a step that was started come to its end, and drop it."""
        if self._in_flight:
            self._in_flight = False
            for one in self._stepping:
                one.pool.recv()
