"""Records independent work on several CUDA streams, so that it runs side by side in a CUDA graph.

At batch 32 no one kernel fills a large card. Outside a recording, all work runs in turn on the current stream.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cupy

from argmax.engine.cuda.cupy_types import CudaEvent, CudaStream
from argmax.engine.plan.hazards import Hazards
from argmax.engine.plan.views import View

STREAM_COUNT = 4  # counting the current stream


class StreamAssignment(NamedTuple):
    """The stream that a command runs on, and the commands on other streams that it must wait for."""

    stream: int
    waits_for: list[int]  # the indices of earlier commands


def assign_streams(
    accesses: Sequence[tuple[Sequence[View], Sequence[View]]], stream_count: int
) -> list[StreamAssignment]:
    """Choose a stream for each command, given the views that it reads and the views that it writes.

    Each command comes after all earlier ones that it conflicts with, and after as few others as the streams allow.
    """
    assignments: list[StreamAssignment] = []
    hazards = Hazards[int]()
    last = [-1] * stream_count  # the latest command on each stream, or -1 for none
    # A command's vector clock has, for each stream, the latest command that is sure to have ended when it ends.
    clocks = {-1: last.copy()}

    for command, (reads, writes) in enumerate(accesses):
        needed = sorted({clash.owner for clash in hazards.clashes(reads, writes)})
        implied = _merge_clocks(clocks[-1], *(clocks[earlier] for earlier in needed))
        # On a free stream, the command waits for nothing that it would not have to wait for anyway.
        free = [stream for stream in range(stream_count) if last[stream] == implied[stream]]
        stream = max(free, key=last.__getitem__) if free else min(range(stream_count), key=last.__getitem__)
        clock = clocks[last[stream]].copy()
        waits_for = []
        for earlier in reversed(needed):
            if earlier > clock[assignments[earlier].stream]:
                waits_for.append(earlier)
                clock = _merge_clocks(clock, clocks[earlier])
        assignments.append(StreamAssignment(stream, waits_for))
        last[stream] = command
        clock[stream] = command
        clocks[command] = clock
        hazards.add(command, reads, writes)
    return assignments


def _merge_clocks(*clocks: list[int]) -> list[int]:
    return [max(commands) for commands in zip(*clocks, strict=True)]


class Streams:
    """The CUDA streams over which a graph's commands are spread.

    Number 0 is whichever stream is current. The others belong to the card that is current when this object is made.
    """

    def __init__(self) -> None:
        self._side_streams: list[CudaStream] = [cupy.cuda.Stream(non_blocking=True) for _ in range(STREAM_COUNT - 1)]
        self.count = STREAM_COUNT
        self.current = 0  # the number of the stream that commands are going to

    def run(self, commands: Sequence[Callable[[], None]], assignments: Sequence[StreamAssignment]) -> None:
        """Issue each command on its assigned stream while a graph is being recorded, and otherwise all in order."""
        if not cupy.cuda.get_current_stream().is_capturing():
            for command in commands:
                command()
            return
        ends: list[CudaEvent] = []
        with self._forked() as streams:
            for command, assignment in zip(commands, assignments, strict=True):
                self.current = assignment.stream
                with streams[assignment.stream] as stream:
                    for earlier in assignment.waits_for:
                        stream.wait_event(ends[earlier])
                    command()
                    ends.append(stream.record())

    @contextlib.contextmanager
    def _forked(self) -> Iterator[list[CudaStream]]:
        """A block that forks the side streams from the current stream, gives all streams, and joins them at its end."""
        first = cupy.cuda.get_current_stream()
        start = first.record()
        for stream in self._side_streams:
            stream.wait_event(start)
        try:
            yield [first, *self._side_streams]
        finally:
            self.current = 0
            for stream in self._side_streams:
                first.wait_event(stream.record())
