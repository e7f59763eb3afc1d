"""Picks runs of steps out of demonstrations: to hold some out, and to encode a large log a piece at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from argmax.datasets.demonstrations import Demonstrations
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.errors import ArgmaxError
from argmax.replay.storage.episodes import Episodes

PIECE_BYTES = 2**23  # of observations
WITHIN = -1


@dataclass(frozen=True)
class Selection:
    """Runs of rows, each of which counts as an episode. For each row, it is known what the step led to.

    Attributes:
        starts: The first row of each run.
        ends: Its last row.
        finishes: The number of the episode that it goes to the end of, or else `WITHIN`.
    """

    source: Demonstrations
    starts: np.ndarray
    ends: np.ndarray
    finishes: np.ndarray

    @staticmethod
    def of(source: Demonstrations) -> "Selection":
        """Every step, but for a truncated episode's last if what that led to was not logged."""
        ends = source.ends
        is_whole = source.terminated[ends].astype(bool) | (source.final_observations is not None)
        finishes = np.where(is_whole, np.arange(len(ends)), WITHIN)
        return Selection(source, np.append(0, ends[:-1] + 1), ends - ~is_whole, finishes).without_empty_runs()

    def __len__(self) -> int:
        return int(self._lengths.sum())

    def split(self, share: float) -> tuple["Selection", "Selection"]:
        """Those to learn from, and that share of the episodes. Of too few episodes, it takes that share of each's end.

        Every run on the same data holds out the same steps, so that their measures compare.
        """
        count = len(self.starts)
        if share and share * count < 1:
            cuts = self.ends - (self._lengths * share).astype(np.intp)
            kept = replace(self, ends=cuts, finishes=np.where(cuts < self.ends, WITHIN, self.finishes))
            return kept, replace(self, starts=cuts + 1).without_empty_runs()
        is_held_out = np.random.default_rng(0).permutation(count) < min(round(share * count), count - 1)
        return self._runs(~is_held_out), self._runs(is_held_out)

    def thinned(self, steps: int) -> "Selection":
        """Evenly spaced runs, with about that many steps in all."""
        return self._runs(slice(None, None, max(round(len(self) / steps), 1)))

    def pieces(self) -> Iterator["Selection"]:
        """The same runs, so few at a time that a copy of them is small."""
        numbers = self._lengths.cumsum() * self.source.observations[0].nbytes // PIECE_BYTES
        edges = [*np.flatnonzero(np.diff(numbers, prepend=-1)), len(numbers)]
        return (self._runs(slice(start, stop)) for start, stop in itertools.pairwise(edges))

    def encoded(self, observations: ObservationEncoding, actions: ActionEncoding, masked: bool) -> Episodes:
        """With the rewards as they were logged."""
        source, rows = self.source, self._rows(self._lengths)
        last = np.zeros(len(rows), bool)
        last[self._lengths.cumsum() - 1] = True
        terminal = source.terminated[rows].astype(bool)
        if source.life_lost is not None:
            terminal |= source.life_lost[rows].astype(bool)
        try:
            seen = self._with_what_follows(source.observations, source.final_observations)
            episodes = Episodes(
                observations=observations.encode_stored(seen),
                masks=self._masks(actions) if masked else np.zeros((len(seen), 0), bool),
                actions=actions.encode(source.actions[rows]),
                rewards=source.rewards[rows].astype(np.float64),
                terminal=terminal,
                last=last,
            )
            if masked and len(illegal := rows[~actions.are_legal(episodes.actions, episodes.masks[episodes.places])]):
                raise ArgmaxError(f"the action in row {illegal[0]} is one that its mask forbids.")
        except ArgmaxError as error:
            raise ArgmaxError(f"the demonstrations do not fit the environment: {error}") from None
        return episodes

    @property
    def _lengths(self) -> np.ndarray:
        return np.asarray(self.ends - self.starts + 1)

    @property
    def _afters(self) -> np.ndarray:
        """Where `_with_what_follows` puts what follows each run."""
        return np.asarray((self._lengths + 1).cumsum() - 1)

    def _runs(self, which: np.ndarray | slice) -> "Selection":
        return Selection(self.source, self.starts[which], self.ends[which], self.finishes[which])

    def without_empty_runs(self) -> "Selection":
        return self._runs(self._lengths > 0)

    def _rows(self, lengths: np.ndarray) -> np.ndarray:
        """So many rows from the start of each run."""
        return np.asarray(np.arange(lengths.sum()) + np.repeat(self.starts - (lengths.cumsum() - lengths), lengths))

    def _with_what_follows(self, column: np.ndarray, finals: np.ndarray | None) -> np.ndarray:
        """Each run's rows and one more. `finals` has that for each episode, or one for all; or the last row repeats."""
        rows, is_finished = self._rows(self._lengths + 1), self.finishes != WITHIN
        rows[self._afters[is_finished]] -= 1
        if finals is None:
            return np.asarray(column[rows])
        values = column[rows].astype(np.result_type(column, finals), copy=False)
        values[self._afters[is_finished]] = finals[self.finishes[is_finished]] if finals.ndim == column.ndim else finals
        return np.asarray(values)

    def _masks(self, actions: ActionEncoding) -> np.ndarray:
        """Where no mask was logged, every action is legal."""
        given, finals = self.source.action_masks, self.source.final_action_masks
        if given is None:
            return np.ones((len(self) + len(self.starts), actions.count), bool)
        masks = actions.encode_masks(
            self._with_what_follows(given, np.ones_like(given[0]) if finals is None else finals)
        )
        masks[self._afters[~masks[self._afters].any(axis=1)]] = True
        return masks
