"""Records independent work on several streams, so that it runs side by side in the graph.

At batch 32 no one kernel fills a large card. Outside a recording, all work runs in turn on the current stream.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import cupy

LANES = 4
T = TypeVar("T")


class Access(NamedTuple):
    """The ranges of addresses that a step touches."""

    reads: Sequence[range]
    writes: Sequence[range]

    def conflicts_with(self, other: "Access") -> bool:
        return _overlap(self.writes, [*other.reads, *other.writes]) or _overlap(self.reads, other.writes)


class Place(NamedTuple):
    lane: int
    waits_for: list[int]  # earlier steps, in other lanes


def place_steps(accesses: Sequence[Access], lanes: int) -> list[Place]:
    """Each step comes after all earlier ones that it conflicts with, and after as few others as the lanes allow."""
    places: list[Place] = []
    before: list[set[int]] = []  # for each step, all that are done by the time that it starts
    last = [-1] * lanes

    def up_to(step: int) -> set[int]:
        return before[step] | {step} if step >= 0 else set()

    for step, access in enumerate(accesses):
        needed = [earlier for earlier in range(step) if access.conflicts_with(accesses[earlier])]
        implied = {-1}.union(*map(up_to, needed))
        free = [lane for lane in range(lanes) if last[lane] in implied]
        lane = max(free, key=last.__getitem__) if free else min(range(lanes), key=last.__getitem__)
        done, waits_for = up_to(last[lane]), []
        for earlier in reversed(needed):
            if earlier not in done:
                waits_for.append(earlier)
                done |= up_to(earlier)
        places.append(Place(lane, waits_for))
        before.append(done)
        last[lane] = step
    return places


class Lanes:
    """Lane 0 is the current stream, and the others are streams of the card that is current at the start."""

    def __init__(self) -> None:
        self._others = [cupy.cuda.Stream(non_blocking=True) for _ in range(LANES - 1)]
        self.count, self.current, self._is_forked = LANES, 0, False

    def run(self, steps: Sequence[Callable[[], T]], places: Sequence[Place]) -> list[T]:
        """Work that is inside a lane already stays there."""
        if self._is_forked or not cupy.cuda.get_current_stream().is_capturing():
            return [step() for step in steps]
        results, ends = [], list[Any]()
        with self._forked() as streams:
            for step, place in zip(steps, places, strict=True):
                self.current = place.lane
                with streams[place.lane] as stream:
                    for earlier in place.waits_for:
                        stream.wait_event(ends[earlier])
                    results.append(step())
                    ends.append(stream.record())
        return results

    def side_by_side(self, works: Sequence[Callable[[], T]]) -> list[T]:
        return self.run(works, [Place(number % self.count, []) for number in range(len(works))])

    @contextlib.contextmanager
    def _forked(self) -> Iterator[list[Any]]:
        first = cupy.cuda.get_current_stream()
        start = first.record()
        for stream in self._others:
            stream.wait_event(start)
        self._is_forked = True
        try:
            yield [first, *self._others]
        finally:
            self.current, self._is_forked = 0, False
            for stream in self._others:
                first.wait_event(stream.record())


def _overlap(these: Sequence[range], those: Sequence[range]) -> bool:
    return any(a.start < b.stop and b.start < a.stop for a in these for b in those)
