"""A replay's contents as segments: runs of steps or of frames, by the numbers that they were given on arrival."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from argmax.engine.devices import Device
from argmax.replay.storage.frames import CompressedFrames, unpack
from argmax.replay.storage.storage import Storage
from argmax.storage.checkpoints import Segment

LARGEST_SEGMENT = 2**26  # bytes: all the memory that saving or loading takes
UNPACKED_AT_ONCE = 2**22  # bytes


class Segments:
    """What a checkpoint needs to save a replay a piece at a time, and to bring it back."""

    def __init__(self, storage: Storage, device: Device) -> None:
        self._storage = storage
        self._device = device

    def describe_layout(self) -> dict[str, Any]:
        """Segments fit only a storage for which this is the same."""
        names = ("stack", "frame_bytes", "mask_size", "capacity", "own_frames", "reach")
        layout = self._storage.layout
        pinned = {"demo_rows": layout.pinned_rows, "demo_frames": layout.pinned_frames}  # the manifest's names
        return {name: getattr(layout, name) for name in names} | pinned

    def live_range(self, part: str) -> range:
        ring = self._storage.own
        return range(ring.oldest, ring.added) if part == "rows" else range(ring.oldest_frame, ring.frames_added)

    def unsaved(self, saved_up_to: Mapping[str, int]) -> Iterator[Segment]:
        """The segments that hold what is new. Each lies in one piece in memory."""
        layout = self._storage.layout
        for part, size in (("rows", layout.row.itemsize), ("frames", layout.frame_bytes)):
            live = self.live_range(part)
            length = len(self._places(part))
            start = max(live.start, saved_up_to.get(part, 0))
            while start < live.stop:
                stop = min(live.stop, start + max(LARGEST_SEGMENT // size, 1), start - start % length + length)
                yield Segment(part, start, stop)
                start = stop

    def to_arrays(self, segment: Segment) -> dict[str, np.ndarray]:
        """The arrays of a segment's file. Frames that are kept compressed stay so."""
        frames = self._storage.frames
        if segment.part == "rows" or not isinstance(frames, CompressedFrames):
            return {"data": self.read(segment)}
        packed = frames.read_packed(*self._span(segment))
        lengths = np.array([len(frame) for frame in packed], np.uint32)
        return {"lz4": np.frombuffer(b"".join(packed), np.uint8), "lengths": lengths}

    def from_arrays(self, segment: Segment, arrays: Mapping[str, np.ndarray]) -> None:
        """Put back what `to_arrays` gave, from any kind of replay. Raises an error if it is not that segment."""
        layout = self._storage.layout
        count = segment.stop - segment.start
        if segment.part not in ("rows", "frames") or not self._lies_in_one_piece(segment):
            raise ValueError(f"the replay has no place for {segment.part} {segment.start} to {segment.stop}")
        if segment.part == "rows":
            self.restore(segment, _checked(arrays, "data", layout.row, (count,)))
        elif "lz4" in arrays:
            lengths = _checked(arrays, "lengths", np.uint32, (count,)).tolist()
            self._restore_packed(segment, _checked(arrays, "lz4", np.uint8, (sum(lengths),)), lengths)
        else:
            self.restore(segment, _checked(arrays, "data", np.uint8, (count, layout.frame_bytes)))

    def read(self, segment: Segment) -> np.ndarray:
        """A segment's steps, or its frames uncompressed."""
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

    def _restore_packed(self, segment: Segment, joined: np.ndarray, lengths: list[int]) -> None:
        """Even a compressed replay unpacks each frame once, so that a bad one is found now and not in some batch."""
        frames = self._storage.frames
        size = self._storage.layout.frame_bytes
        bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
        at_once = max(UNPACKED_AT_ONCE // size, 1)
        for first in range(*self._span(segment), at_once):
            packed = [joined[start:stop].tobytes() for start, stop in itertools.islice(bounds, at_once)]
            unpacked = unpack(packed, size)
            if isinstance(frames, CompressedFrames):
                for slot, frame in enumerate(packed, first):
                    frames.put_packed(slot, frame)
            else:
                with self._device:
                    frames.write(first, unpacked)

    def _lies_in_one_piece(self, segment: Segment) -> bool:
        return 0 <= segment.start < segment.stop and self._span(segment)[1] <= self._places(segment.part).stop

    def _places(self, part: str) -> range:
        return self._storage.own.rows if part == "rows" else self._storage.own.slots

    def _span(self, segment: Segment) -> tuple[int, int]:
        places = self._places(segment.part)
        start = places[segment.start % len(places)]
        return start, start + segment.stop - segment.start


def _checked(arrays: Mapping[str, np.ndarray], name: str, dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The array of that name, if it has that type and shape. NumPy would cast or broadcast another in silence."""
    array = arrays[name]
    if array.shape != shape:
        raise ValueError(f"'{name}' has the shape {array.shape}, and should have {shape}")
    if array.dtype != dtype:
        raise ValueError(f"'{name}' has the type {array.dtype}, and should have {np.dtype(dtype)}")
    return array
