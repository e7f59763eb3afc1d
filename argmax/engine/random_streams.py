"""Random numbers that are the same on every device, and whose whole state is a count.

Number n of a stream is SplitMix64 (Steele, Lea and Flood, 2014) of `seed + n * GOLDEN`, so any number can be made
without those before it. The kernels of both devices compute the same.
"""

from abc import ABC, abstractmethod

import numpy as np

from argmax.engine.arrays import Array

GOLDEN = 0x9E3779B97F4A7C15
NUMBERS_IN_A_BLOCK = 8192  # made at once, because NumPy's cost for a call is that of a thousand numbers


def derive_seed(seed: int, purpose: str, *numbers: int) -> int:
    """An unrelated 63-bit seed for each purpose."""
    sequence = np.random.SeedSequence(seed, spawn_key=(*purpose.encode(), *numbers))
    return int(sequence.generate_state(1, np.uint64)[0]) >> 1


class RandomStream(ABC):
    @abstractmethod
    def draw(self) -> Array:
        """The stream's next numbers, as float64 in [0, 1). A GPU gives the same array each time, with new values."""

    @abstractmethod
    def seek(self, draws: int) -> None:
        """Go on as after that many draws."""


class HostRandomStream(RandomStream):
    def __init__(self, seed: int, size: int) -> None:
        self._seed, self._size = seed, size
        self._draws, self._block, self._used = 0, np.empty((0, size)), 0

    def draw(self) -> Array:
        if self._used == len(self._block):
            first, draws = self._draws * self._size, max(NUMBERS_IN_A_BLOCK // self._size, 1)
            self._block = stream_numbers(self._seed, first, draws * self._size).reshape(draws, -1)
            self._used = 0
        self._draws += 1
        self._used += 1
        return self._block[self._used - 1]

    def seek(self, draws: int) -> None:
        self._draws, self._used = draws, len(self._block)


def stream_numbers(seed: int, first: int, count: int) -> Array:
    """`count` numbers of a stream, from number `first` on, as float64 in [0, 1)."""
    bits = np.arange(first, first + count, dtype=np.uint64) * GOLDEN + seed
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return ((bits ^ (bits >> 31)) >> 11).view(np.int64) * 2.0**-53
