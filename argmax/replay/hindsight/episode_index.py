"""An index of the replay's steps by episode, which finds any step of an episode without walking through it."""

from typing import Any

import numpy as np

from argmax.replay.storage.ring import Ring

SLACK = 1.5  # the index starts anew once it has this many times the steps that the ring holds
ROOM_PER_STEP = 4  # an episode's blocks, each twice the last, take less than this for each of its steps


class EpisodeIndex:
    """Keeps the numbers of each episode's steps side by side, though the ring interleaves the environments.

    An episode has a block of `_numbers`, and moves to one of twice the size when that is full. All of it follows from
    the ring's links, so a checkpoint needs none of it. The methods but `catch_up` are compiled into a kernel.
    """

    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        self._most_steps = int(SLACK * len(ring.rows)) + 1
        self._numbers = np.zeros(ROOM_PER_STEP * self._most_steps, np.int64)
        self._starts = np.zeros(self._most_steps, np.int64)  # of each episode's block
        self._lengths = np.zeros(self._most_steps, np.int32)
        self._episodes = np.zeros(ring.rows.stop, np.int32)  # of each row's step
        self._positions = np.zeros(ring.rows.stop, np.int32)  # of each row's step within its block
        self.clear()

    def clear(self) -> None:
        """Forget all steps, so that `catch_up` reads the whole ring."""
        self._first = self._ring.oldest  # the number of the first step in the index
        self._added = self._first
        self._episode_count = 0
        self._used = 0  # of `_numbers`

    def catch_up(self) -> None:
        """Take in the steps that the ring has got since the last call."""
        ring = self._ring
        if ring.added - self._first > self._most_steps:
            self.clear()
        back = ring.table["back"]
        for number in range(max(self._added, ring.oldest), ring.added):
            row = ring.row_of(number)
            previous = number - int(back[row])
            if ring.oldest <= previous < number:
                episode = int(self._episodes[ring.row_of(previous)])
            else:
                episode = self._episode_count
                self._episode_count += 1
                self._lengths[episode] = 0
            self._episodes[row] = episode
            self._positions[row] = self._append(episode, number)
        self._added = ring.added

    def position(self, row: int) -> Any:
        """Where the step in `row` comes among the known steps of its episode."""
        return self._positions[row]

    def length(self, row: int) -> Any:
        """The position after the newest step of the episode that has the step in `row`."""
        return self._lengths[self._episodes[row]]

    def first_kept(self, row: int, oldest: int) -> int:
        """The first position in the episode of `row` whose step is not evicted, as those before `oldest` are."""
        start = self._starts[self._episodes[row]]
        low = 0
        high = self._positions[row]
        while low < high:
            middle = (low + high) // 2
            if self._numbers[start + middle] < oldest:
                low = middle + 1
            else:
                high = middle
        return low

    def row_at(self, row: int, position: int) -> Any:
        """The row of the step at `position` in the episode that has the step in `row`."""
        number = self._numbers[self._starts[self._episodes[row]] + position]
        return self._ring.rows.start + number % len(self._ring.rows)

    def _append(self, episode: int, number: int) -> int:
        """Put a step's number at the end of an episode, and return its position there."""
        start = int(self._starts[episode])
        length = int(self._lengths[episode])
        if length.bit_count() <= 1:  # the block is full, or there is none yet
            self._numbers[self._used : self._used + length] = self._numbers[start : start + length]
            start = self._used
            self._starts[episode] = start
            self._used += max(2 * length, 1)
        self._numbers[start + length] = number
        self._lengths[episode] = length + 1
        return length
