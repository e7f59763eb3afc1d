"""`RandomFeed`: lets routines draw the numbers that a NumPy generator would give."""

import math
from typing import Any

import numpy as np

from argmax.engine.arrays import fill_from_host
from argmax.engine.devices import Device

FEWEST_WORDS = 4096
STEPS_IN_A_FILL = 16  # at the least
SPARE_WORDS = 64  # for draws that are rejected, each with a chance of about one in a million
LOW = 0  # the halves of a 64-bit word, on a little-endian machine
HIGH = 1
# The entries of `RandomFeed._state`
TAKEN = 0  # how many words have been used
HAS_HALF = 1  # whether the high half of a word is left over, for the next small integer
HALF = 2  # that half


class RandomFeed:
    """A supply of a PCG64 generator's next 64-bit words, which routines turn into numbers by NumPy's own formulas.

    After `hand_back`, the generator is where it would be if it had made those draws itself.

    Args:
        most_words: The most words that are drawn between two looks at `is_low`.
    """

    def __init__(self, generator: np.random.Generator, most_words: int, device: Device) -> None:
        assert isinstance(generator.bit_generator, np.random.PCG64)
        self._bits = generator.bit_generator
        self._size = max(FEWEST_WORDS, STEPS_IN_A_FILL * most_words)
        self._low_mark = self._size - most_words - SPARE_WORDS
        self._words = device.zeros((self._size, 2), np.uint32)
        self._state = device.zeros((3,), np.int64)

    def borrow(self) -> None:
        """Fill the supply with the generator's next words."""
        state = self._bits.state
        fill_from_host(self._words, self._bits.random_raw(self._size).view(np.uint32).reshape(-1, 2))
        fill_from_host(self._state, [0, state["has_uint32"], state["uinteger"]])
        self._bits.state = state

    def hand_back(self) -> None:
        """Move the generator past the words that have been used."""
        taken, has_half, half = self._state.tolist()
        state = self._bits.advance(taken).state
        state["has_uint32"] = has_half
        state["uinteger"] = half
        self._bits.state = state

    def refill(self) -> None:
        """Drop the words that have been used, and fill the supply again."""
        self.hand_back()
        self.borrow()

    # The methods below are for routines, and for one thread at a time.

    def is_low(self) -> Any:
        """Whether the supply must be filled again before the next step's draws."""
        return self._state[TAKEN] > self._low_mark

    def take(self, count: int) -> Any:
        """Use up the next `count` words, and give the place of the first."""
        first = self._state[TAKEN]
        self._state[TAKEN] = first + count
        return first

    def uniform_at(self, place: int) -> Any:
        """What `Generator.random` makes of the word at this place: its 53 highest bits, as a fraction."""
        at = place % self._size
        return (int(self._words[at, HIGH]) * 2**21 + int(self._words[at, LOW]) // 2**11) * 2.0**-53

    def gumbel(self) -> float:
        """`Generator.gumbel()`."""
        uniform = 0.0
        while uniform == 0:
            uniform = self.uniform_at(self.take(1))
        return -math.log(-math.log(1 - uniform))

    def integer(self, count: int) -> int:
        """`Generator.integers(count)` for a count below 2**31, which is by Lemire's method (2019)."""
        product = 0
        if count > 1:
            product = self._half_word() * count
            while product % 2**32 < 2**32 % count:
                product = self._half_word() * count
        return product // 2**32

    def _half_word(self) -> int:
        half = int(self._state[HALF])
        if not self._state[HAS_HALF]:
            at = self.take(1) % self._size
            half = int(self._words[at, LOW])
            self._state[HALF] = self._words[at, HIGH]
        self._state[HAS_HALF] = not self._state[HAS_HALF]
        return half
