"""Atari games for playing whole episodes, of which some may last a hundred times as long as others."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from argmax.envs.atari import AtariEnvironments
from argmax.envs.base import Environments, Transitions

_ARRAY_FIELDS = ("observations", "actions", "rewards", "next_observations", "terminated", "truncated", "life_lost")


class SeparateAtariGames(Environments):
    """Atari games that each have an emulator of their own, so that a game can rest while the others step.

    ALE's vector environment always steps all its games.
    """

    reseed_every = AtariEnvironments.reseed_every
    has_few_starts = True

    def __init__(self, games: Sequence[AtariEnvironments], history: int, threads: int) -> None:
        first = games[0]
        super().__init__(len(games), first.observation_encoding.space, first.action_space, history, False)
        self._games = games
        self._threads = min(threads, len(games))
        self._latest: dict[int, Transitions] = {}

    def reset(self, seeds: Mapping[int, int]) -> None:
        with ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(lambda row: self._games[row].reset({0: seeds[row]}), seeds))
        self.streams = sorted({*self.streams, *seeds})
        self._gather_observations()

    def rest(self, rows: Collection[int]) -> None:
        """Stop stepping the games with the indices `rows` until they are reset.

        A resting game's row repeats its last transition, so a game that has had no step yet cannot rest.
        """
        self.streams = [row for row in self.streams if row not in rows or row not in self._latest]

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions

    def receive(self) -> Transitions:
        streams = self.streams
        for turn, row in enumerate(streams):
            if turn >= self._threads:  # so that no more games run at once than there are threads
                self._receive_row(streams[turn - self._threads])
            self._games[row].send(self._actions[row : row + 1])
        for row in streams[-self._threads :]:
            self._receive_row(row)
        self._gather_observations()
        steps = [self._latest[row] for row in range(self.count)]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(step, name) for step in steps]) for name in _ARRAY_FIELDS
        }
        return Transitions(**arrays, streams=streams, infos=[step.infos[0] for step in steps])

    def close(self) -> None:
        for game in self._games:
            game.close()

    def _receive_row(self, row: int) -> None:
        self._latest[row] = self._games[row].receive()

    def _gather_observations(self) -> None:
        self.observations = np.concatenate([game.observations for game in self._games])
