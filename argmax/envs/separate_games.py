"""Atari games for playing whole episodes, of which some may last a hundred times as long as others."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from argmax.envs.atari import AtariEnvironments
from argmax.envs.base import Environments, Transitions

_ARRAYS = ("observations", "actions", "rewards", "next_observations", "terminated", "truncated", "life_lost")


class SeparateGames(Environments):
    """ALE steps all the games of a vector environment, so each game has its own here, and can rest."""

    reseed_every = AtariEnvironments.reseed_every

    def __init__(self, games: Sequence[AtariEnvironments], history: int, threads: int) -> None:
        first = games[0]
        super().__init__(len(games), first.observation_encoding.space, first.action_space, history, False)
        self._games, self._threads = games, min(threads, len(games))
        self._latest: dict[int, Transitions] = {}

    def reset(self, seeds: Mapping[int, int]) -> None:
        with ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(lambda row: self._games[row].reset({0: seeds[row]}), seeds))
        self.streams = sorted({*self.streams, *seeds})
        self._gather()

    def rest(self, rows: Collection[int]) -> None:
        """A row that rests repeats its last step, so it must have had one."""
        self.streams = [row for row in self.streams if row not in rows or row not in self._latest]

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions

    def receive(self) -> Transitions:
        for turn, row in enumerate(streams := self.streams):
            if turn >= self._threads:  # so that no more run at once
                self._take(streams[turn - self._threads])
            self._games[row].send(self._actions[row : row + 1])
        for row in streams[-self._threads :]:
            self._take(row)
        self._gather()
        steps = [self._latest[row] for row in range(self.count)]
        arrays = {name: np.concatenate([getattr(step, name) for step in steps]) for name in _ARRAYS}
        return Transitions(**arrays, streams=streams, infos=[step.infos[0] for step in steps])

    def close(self) -> None:
        for game in self._games:
            game.close()

    def _take(self, row: int) -> None:
        self._latest[row] = self._games[row].receive()

    def _gather(self) -> None:
        self.observations = np.concatenate([game.observations for game in self._games])
