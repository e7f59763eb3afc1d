"""A replay's contents as segments: runs of steps or of frames, by the numbers that they were given on arrival."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from argmax.engine.devices import Device
from argmax.replay.storage import Storage
from argmax.storage.checkpoints import Segment

LARGEST_SEGMENT = 2**26  # bytes: all the memory that saving or loading takes


class Segments:
    """What a checkpoint needs to save a replay a piece at a time, and to bring it back."""

    def __init__(self, storage: Storage, device: Device) -> None:
        self._storage = storage
        self._device = device

    def describe_layout(self) -> dict[str, Any]:
        """Segments fit only a storage for which this is the same."""
        names = ("stack", "frame_bytes", "mask_size", "capacity", "own_frames", "reach", "demo_rows", "demo_frames")
        return {name: getattr(self._storage.layout, name) for name in names}

    def live_range(self, part: str) -> range:
        ring = self._storage.own
        return range(ring.oldest, ring.added) if part == "rows" else range(ring.oldest_frame, ring.frames_added)

    def unsaved(self, saved_up_to: Mapping[str, int]) -> Iterator[Segment]:
        """The segments that hold what is new. Each lies in one piece in memory."""
        layout = self._storage.layout
        for part, size in (("rows", layout.row.itemsize), ("frames", layout.frame_bytes)):
            live, length = self.live_range(part), len(self._places(part))
            start = max(live.start, saved_up_to.get(part, 0))
            while start < live.stop:
                stop = min(live.stop, start + max(LARGEST_SEGMENT // size, 1), start - start % length + length)
                yield Segment(part, start, stop)
                start = stop

    def read(self, segment: Segment) -> np.ndarray:
        start, stop = self._span(segment)
        with self._device:
            return self._storage.table[start:stop] if segment.part == "rows" else self._storage.frames.read(start, stop)

    def restore(self, segment: Segment, data: np.ndarray) -> None:
        """Put a segment back. Older ones come first: the newer ones overwrite what they have pushed out."""
        start, stop = self._span(segment)
        if segment.part == "rows":
            self._storage.table[start:stop] = data
        else:
            with self._device:
                self._storage.frames.write(start, data)

    def _places(self, part: str) -> range:
        return self._storage.own.rows if part == "rows" else self._storage.own.slots

    def _span(self, segment: Segment) -> tuple[int, int]:
        places = self._places(segment.part)
        start = places[segment.start % len(places)]
        return start, start + segment.stop - segment.start
