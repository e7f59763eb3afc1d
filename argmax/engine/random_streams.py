"""Counter-based random numbers, which are the same on every device and whose whole state is a count.

A stream is the endless sequence of one seed. Its number n is SplitMix64 (Steele, Lea and Flood, 2014) of
`seed + n * GOLDEN`, so any number can be made without those before it. The kernels of both devices compute the same
numbers.
"""

import numpy as np

from argmax.engine.arrays import Array

GOLDEN = 0x9E3779B97F4A7C15  # SplitMix64's increment: 2**64 divided by the golden ratio


def derive_seed(seed: int, purpose: str, *numbers: int) -> int:
    """A 63-bit seed made from `seed`. Each `purpose`, and each choice of `numbers`, gives an unrelated one."""
    sequence = np.random.SeedSequence(seed, spawn_key=(*purpose.encode(), *numbers))
    return int(sequence.generate_state(1, np.uint64)[0]) >> 1


def stream_numbers(seed: int, first: int, count: int) -> Array:
    """`count` consecutive numbers of the seed's random sequence, from index `first` on, as float64 in [0, 1)."""
    return stream_numbers_at(seed, np.arange(first, first + count, dtype=np.uint64))


def stream_numbers_at(seed: int, indices: np.ndarray) -> Array:
    """The numbers at the given indices of the seed's random sequence, as float64 in [0, 1)."""
    bits = indices.astype(np.uint64, copy=False) * GOLDEN + seed
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return ((bits ^ (bits >> 31)) >> 11).view(np.int64) * 2.0**-53
