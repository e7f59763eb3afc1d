"""Atari games for playing whole episodes, of which some may last a hundred times as long as others."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from argmax.envs.atari.environments import AtariEnvironments
from argmax.envs.base import Environments, Info

_RESULTS = ("next_observations", "rewards", "scores", "terminated", "truncated", "life_lost", "observations")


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
        self._infos: list[Info] = [{} for _ in games]

    def rest(self, rows: Collection[int]) -> None:
        """Stop stepping the games with the indices `rows` until they are reset."""
        self._set_streams([row for row in self.streams if row not in rows])

    def start_step(self) -> None:
        pass

    def infos(self) -> Sequence[Info]:
        return self._infos.copy()

    def close(self) -> None:
        for game in self._games:
            game.close()

    def _reset(self, seeds: Mapping[int, int | None]) -> None:
        with ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(lambda row: self._games[row].reset({0: seeds[row]}), seeds))
        self._set_streams(sorted({*self.streams, *seeds}))
        for row in seeds:
            self.arrays.observations[row] = self._games[row].arrays.observations[0]

    def _finish_step(self) -> Sequence[int]:
        streams = self.streams
        self.arrays.clear_flags()
        for turn, row in enumerate(streams):
            if turn >= self._threads:  # so that no more games run at once than there are threads
                self._finish_row(streams[turn - self._threads])
            self._games[row].send(self.arrays.actions[row : row + 1])
        for row in streams[-self._threads :]:
            self._finish_row(row)
        return self.arrays.ended()

    def _finish_row(self, row: int) -> None:
        game = self._games[row]
        game.finish_step()
        for name in _RESULTS:
            getattr(self.arrays, name)[row] = getattr(game.arrays, name)[0]
        self._infos[row] = game.infos()[0]
