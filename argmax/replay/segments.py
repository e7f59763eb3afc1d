"""A replay's contents as segments: runs of steps or of frames, by the numbers that they were given on arrival."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from argmax.replay.storage import Storage

LARGEST_SEGMENT = 2**26  # bytes: all the memory that saving or loading takes


class Segment(NamedTuple):
    part: str  # "rows" or "frames"
    start: int
    stop: int


def describe_layout(storage: Storage) -> dict[str, Any]:
    """Segments fit only a storage for which this is the same."""
    layout = storage.layout
    names = ("stack", "frame_bytes", "mask_size", "capacity", "own_frames", "reach", "demo_rows", "demo_frames")
    return {name: getattr(layout, name) for name in names}


def live_range(storage: Storage, part: str) -> range:
    ring = storage.own
    return range(ring.oldest, ring.added) if part == "rows" else range(ring.oldest_frame, ring.frames_added)


def unsaved(storage: Storage, saved_up_to: Mapping[str, int]) -> Iterator[Segment]:
    """Each lies in one piece in memory."""
    for part, size in (("rows", storage.layout.row.itemsize), ("frames", storage.layout.frame_bytes)):
        live, length = live_range(storage, part), len(_places(storage, part))
        start = max(live.start, saved_up_to.get(part, 0))
        while start < live.stop:
            stop = min(live.stop, start + max(LARGEST_SEGMENT // size, 1), start - start % length + length)
            yield Segment(part, start, stop)
            start = stop


def contents(storage: Storage, segment: Segment) -> np.ndarray:
    start, stop = _span(storage, segment)
    return storage.table[start:stop] if segment.part == "rows" else storage.frames.read(start, stop)


def restore(storage: Storage, segment: Segment, data: np.ndarray) -> None:
    """Restore older segments first: the newer ones overwrite what they have pushed out."""
    start, stop = _span(storage, segment)
    if segment.part == "rows":
        storage.table[start:stop] = data
    else:
        storage.frames.write(start, data)


def _places(storage: Storage, part: str) -> range:
    return storage.own.rows if part == "rows" else storage.own.slots


def _span(storage: Storage, segment: Segment) -> tuple[int, int]:
    places = _places(storage, segment.part)
    start = places[segment.start % len(places)]
    return start, start + segment.stop - segment.start
