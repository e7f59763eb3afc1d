"""Picks spans of steps out of demonstrations: to hold some out, and to encode a large log a piece at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from argmax.datasets.demonstrations import Demonstrations
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.errors import ArgmaxError
from argmax.replay.storage.episodes import Episodes

PIECE_BYTES = 2**23  # about how many bytes of observations are encoded at once
MID_EPISODE = -1  # in place of an episode's number, for a span that stops before its episode's end


@dataclass(frozen=True)
class Selection:
    """Spans of consecutive steps in some demonstrations, which have a row for each step. A span counts as an episode.

    For every selected row, the observation that the step led to is known.

    Attributes:
        source: The demonstrations that the rows are in.
        starts: The first row of each span.
        ends: The last row of each span.
        finished_episodes: For each span, the number of the episode whose end it reaches, or else `MID_EPISODE`.
    """

    source: Demonstrations
    starts: np.ndarray
    ends: np.ndarray
    finished_episodes: np.ndarray

    @staticmethod
    def of(source: Demonstrations) -> "Selection":
        """Select every step of the demonstrations, except a truncated episode's last if its outcome was not logged."""
        ends = source.ends
        is_whole = source.terminated[ends].astype(bool) | (source.final_observations is not None)
        finished_episodes = np.where(is_whole, np.arange(len(ends)), MID_EPISODE)
        return Selection(source, np.append(0, ends[:-1] + 1), ends - ~is_whole, finished_episodes).without_empty_spans()

    def __len__(self) -> int:
        return int(self._lengths.sum())

    def split(self, share: float) -> tuple["Selection", "Selection"]:
        """Split the selection into the steps to learn from and a held-out `share` of the episodes.

        If that share is less than one episode, it is taken from the end of each episode instead. Every run on the same
        data holds out the same steps, so that their scores compare.
        """
        count = len(self.starts)
        if share and share * count < 1:
            cuts = self.ends - (self._lengths * share).astype(np.intp)
            kept = replace(
                self, ends=cuts, finished_episodes=np.where(cuts < self.ends, MID_EPISODE, self.finished_episodes)
            )
            return kept, replace(self, starts=cuts + 1).without_empty_spans()
        is_held_out = np.random.default_rng(0).permutation(count) < min(round(share * count), count - 1)
        return self._spans(~is_held_out), self._spans(is_held_out)

    def pieces(self) -> Iterator["Selection"]:
        """Cut the selection into smaller ones of whole spans, so that a copy of each one's observations is small."""
        numbers = self._lengths.cumsum() * self.source.observations[0].nbytes // PIECE_BYTES
        edges = [*np.flatnonzero(np.diff(numbers, prepend=-1)), len(numbers)]
        return (self._spans(slice(start, stop)) for start, stop in itertools.pairwise(edges))

    def encoded(self, observations: ObservationEncoding, actions: ActionEncoding, masked: bool) -> Episodes:
        """Encode the selected steps as episodes for a replay, with the rewards as they were logged.

        They have action masks only if `masked`.
        """
        source = self.source
        rows = self._rows(self._lengths)
        last = np.zeros(len(rows), bool)
        last[self._lengths.cumsum() - 1] = True
        terminal = source.terminated[rows].astype(bool)
        if source.life_lost is not None:
            terminal |= source.life_lost[rows].astype(bool)
        try:
            stored = self._with_next_rows(source.observations, source.final_observations)
            episodes = Episodes(
                observations=observations.encode_stored(stored),
                masks=self._masks(actions) if masked else np.zeros((len(stored), 0), bool),
                actions=actions.encode(source.actions[rows]),
                rewards=source.rewards[rows].astype(np.float64),
                terminal=terminal,
                last=last,
            )
            if masked:
                illegal = rows[~actions.are_legal(episodes.actions, episodes.masks[episodes.observation_indices])]
                if len(illegal):
                    raise ArgmaxError(f"the action in row {illegal[0]} is one that its mask forbids.")
        except ArgmaxError as error:
            raise ArgmaxError(f"the demonstrations do not fit the environment: {error}") from None
        return episodes

    @property
    def _lengths(self) -> np.ndarray:
        return np.asarray(self.ends - self.starts + 1)

    @property
    def _next_positions(self) -> np.ndarray:
        """For each span, the index of the extra row that follows it in the result of `_with_next_rows`."""
        return np.asarray((self._lengths + 1).cumsum() - 1)

    def _spans(self, which: np.ndarray | slice) -> "Selection":
        return Selection(self.source, self.starts[which], self.ends[which], self.finished_episodes[which])

    def without_empty_spans(self) -> "Selection":
        """The same selection without the spans that have no steps."""
        return self._spans(self._lengths > 0)

    def _rows(self, lengths: np.ndarray) -> np.ndarray:
        """The indices of the first `lengths[i]` steps from the start of each span `i`, in one array."""
        return np.asarray(np.arange(lengths.sum()) + np.repeat(self.starts - (lengths.cumsum() - lengths), lengths))

    def _with_next_rows(self, column: np.ndarray, finals: np.ndarray | None) -> np.ndarray:
        """Gather a column's values for each span's rows, and for the one row that follows the span.

        After an episode's end, that value comes from `finals`, which has one for each episode or one for all. If
        `finals` is None, the last row repeats.
        """
        rows = self._rows(self._lengths + 1)
        is_finished = self.finished_episodes != MID_EPISODE
        rows[self._next_positions[is_finished]] -= 1
        if finals is None:
            return np.asarray(column[rows])
        values = column[rows].astype(np.result_type(column, finals), copy=False)
        if finals.ndim == column.ndim:
            finals = finals[self.finished_episodes[is_finished]]
        values[self._next_positions[is_finished]] = finals
        return np.asarray(values)

    def _masks(self, actions: ActionEncoding) -> np.ndarray:
        """The action masks of each span's steps and of the one after. Where none was logged, every action is legal."""
        logged = self.source.action_masks
        finals = self.source.final_action_masks
        if logged is None:
            return np.ones((len(self) + len(self.starts), actions.count), bool)
        masks = actions.encode_masks(
            self._with_next_rows(logged, np.ones_like(logged[0]) if finals is None else finals)
        )
        masks[self._next_positions[~masks[self._next_positions].any(axis=1)]] = True
        return masks
