"""The check that a GPU draws the batch, and sets the priorities, that the CPU does from the same replay."""

from collections.abc import Callable, Sequence

import numpy as np

from argmax.engine.arrays import Array, to_numpy
from argmax.engine.feeds import Feed
from argmax.engine.verification.host_copy import HostCopy

TOLERANCE = 1e-5  # as a share of an array's largest number. The devices' `pow` and `exp` differ in the last bits


def run_beside_cpu(feed: Feed, run: Callable[[], None]) -> str | None:
    """Call `run`, which runs the feed's operations on a GPU, and run them on the CPU from the same state.

    Returns what the GPU did differently, as a clause, or None if the two agree. The CPU is given the GPU's errors, so
    that the network's rounding does not count here.
    """
    host = HostCopy()
    before = host.load(feed.before)
    after = host.load(feed.after)
    before()
    run()
    for array in feed.outputs.values():
        host.array(array)[...] = to_numpy(array)
    after()

    def agree(arrays: Sequence[Array]) -> bool:
        return all(_is_same(to_numpy(array), host.array(array)) for array in arrays)

    priorities = Feed(after=feed.after).state()
    if not agree([array for array in feed.state() if not any(array is other for other in priorities)]):
        return "drew another batch than the CPU"
    return None if agree(priorities) else "set other priorities than the CPU"


def _is_same(found: np.ndarray, expected: np.ndarray) -> bool:
    if expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(found, expected, rtol=0, atol=TOLERANCE * largest, equal_nan=True)
