"""ALE's emulators for several copies of one game, in groups that load side by side."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from typing import Any

import numpy as np

from argmax.engine.cpu.processor import available_cores

MAX_GROUPS = 4  # each costs a few calls in every step
HEAD_START = 0.005  # seconds in which a group's reset gets past its Python, before the next load takes the GIL


def group_count(games: int, threads: int) -> int:
    """Into how many groups to split the games, so that they start soonest.

    Each group has its own threads, so there is only one if `threads` is meant to leave some cores free. And the more
    threads there are, the less of the start is left to overlap.
    """
    if threads == 1 or threads < available_cores():
        return 1
    return max(min(games // (2 * threads), MAX_GROUPS), 1)


class Emulators:
    """Copies of one game, in one or more of ALE's vector environments. A game depends on its seed, and not its group.

    ALE loads a game when it makes an emulator, and again at each seeded reset, which takes 0.1 s each time. It makes
    emulators one by one and holds the GIL meanwhile, but it resets them in its own threads. So only the first group is
    made at once, and each of the others while the one before has its first reset.

    Args:
        make: Makes a vector environment, given `num_envs` and `num_threads`.
        threads: The most cores to use.

    Attributes:
        first: The first group's vector environment.
    """

    def __init__(self, make: Callable[..., Any], games: int, threads: int) -> None:
        groups = group_count(games, threads)
        edges = [games * number // groups for number in range(groups + 1)]
        self._rows = [slice(start, stop) for start, stop in itertools.pairwise(edges)]
        self._make = make
        self._threads = threads
        self.first = self._make_group(self._rows[0])
        self._groups = [self.first]
        self._infos: list[dict[str, np.ndarray]] = [{} for _ in self._rows]

    def info(self, name: str) -> np.ndarray:
        """One entry of ALE's latest `info`, such as "lives", for all the games."""
        return np.concatenate([info[name] for info in self._infos])

    def reset(self, seeds: Mapping[int, int | None], observations: np.ndarray) -> None:
        """Reset the games that `seeds` has, and write their rows of `observations`. The first call must reset all."""
        with futures.ThreadPoolExecutor(len(self._rows)) as pool:
            resets: list[futures.Future[None]] = []
            for number, rows in enumerate(self._rows):
                if number == len(self._groups):
                    futures.wait(resets, HEAD_START)
                    self._groups.append(self._make_group(rows))
                if chosen := {row - rows.start: seeds[row] for row in sorted(seeds) if rows.start <= row < rows.stop}:
                    resets.append(pool.submit(self._reset_group, number, chosen, observations[rows]))
        for reset in resets:
            reset.result()

    def send(self, actions: np.ndarray) -> None:
        """Start a step of all the games."""
        for group, rows in zip(self._groups, self._rows, strict=True):
            group.send(actions[rows])

    def receive(self) -> Iterator[tuple[slice, tuple[Any, ...]]]:
        """Wait for each group's step in turn, and yield the group's rows and what Gymnasium's `step` would return."""
        for number, (group, rows) in enumerate(zip(self._groups, self._rows, strict=True)):
            step = group.recv()
            self._infos[number] = step[-1]
            yield rows, step

    def close(self) -> None:
        """Close the vector environments. No step may be under way."""
        for group in self._groups:
            group.close()

    def _make_group(self, rows: slice) -> Any:
        """A vector environment for these games. All but the last leave a core for making the next one."""
        threads = self._threads if rows is self._rows[-1] else self._threads - 1
        games = rows.stop - rows.start
        return self._make(num_envs=games, num_threads=min(games, threads))

    def _reset_group(self, number: int, seeds: Mapping[int, int | None], observations: np.ndarray) -> None:
        mask = np.isin(range(len(observations)), list(seeds))
        numbers = np.array([-1 if seed is None else seed % 2**31 for seed in seeds.values()])  # -1 keeps ALE's own
        firsts, self._infos[number] = self._groups[number].reset(seed=numbers, options={"reset_mask": mask})
        observations[mask] = firsts[mask]
