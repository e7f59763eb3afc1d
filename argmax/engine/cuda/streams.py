"""Records independent work on several streams, so that it runs side by side in the graph.

At batch 32 no one kernel fills a large card. Outside a recording, all work runs in turn on the current stream.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cupy

from argmax.engine.plan.hazards import Hazards
from argmax.engine.plan.views import View

LANES = 4


class Place(NamedTuple):
    lane: int
    waits_for: list[int]  # earlier steps, in other lanes


def place_steps(accesses: Sequence[tuple[Sequence[View], Sequence[View]]], lanes: int) -> list[Place]:
    """Choose a lane for each step, given what it reads and what it writes.

    Each step comes after all earlier ones that it conflicts with, and after as few others as the lanes allow.
    """
    places: list[Place] = []
    hazards = Hazards[int]()
    last = [-1] * lanes  # the latest step in each lane
    done_with = {-1: last.copy()}  # for each step, the latest in each lane that is sure to have ended when it ends

    def together(*progresses: list[int]) -> list[int]:
        return [max(steps) for steps in zip(*progresses, strict=True)]

    for step, (reads, writes) in enumerate(accesses):
        needed = sorted({clash.owner for clash in hazards.clashes(reads, writes)})
        implied = together(done_with[-1], *(done_with[earlier] for earlier in needed))
        free = [lane for lane in range(lanes) if last[lane] == implied[lane]]
        lane = max(free, key=last.__getitem__) if free else min(range(lanes), key=last.__getitem__)
        done, waits_for = done_with[last[lane]].copy(), []
        for earlier in reversed(needed):
            if earlier > done[places[earlier].lane]:
                waits_for.append(earlier)
                done = together(done, done_with[earlier])
        places.append(Place(lane, waits_for))
        last[lane] = done[lane] = step
        done_with[step] = done
        hazards.add(step, reads, writes)
    return places


class Streams:
    """Lane 0 is the current stream, and the others are streams of the card that is current at the start."""

    def __init__(self) -> None:
        self._others = [cupy.cuda.Stream(non_blocking=True) for _ in range(LANES - 1)]
        self.count = LANES
        self.current = 0

    def run(self, steps: Sequence[Callable[[], None]], places: Sequence[Place]) -> None:
        if not cupy.cuda.get_current_stream().is_capturing():
            for step in steps:
                step()
            return
        ends: list[Any] = []
        with self._forked() as streams:
            for step, place in zip(steps, places, strict=True):
                self.current = place.lane
                with streams[place.lane] as stream:
                    for earlier in place.waits_for:
                        stream.wait_event(ends[earlier])
                    step()
                    ends.append(stream.record())

    @contextlib.contextmanager
    def _forked(self) -> Iterator[list[Any]]:
        first = cupy.cuda.get_current_stream()
        start = first.record()
        for stream in self._others:
            stream.wait_event(start)
        try:
            yield [first, *self._others]
        finally:
            self.current = 0
            for stream in self._others:
                first.wait_event(stream.record())
