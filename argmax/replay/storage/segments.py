"""A replay's contents as segments: runs of steps or of frames, by the numbers that they were given on arrival."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from argmax.engine.devices import Device
from argmax.replay.storage.frames import CompressedFrames, unpack
from argmax.replay.storage.storage import Storage
from argmax.storage.checkpoints import Segment

LARGEST_SEGMENT = 2**26  # the most bytes in a segment, which is all the memory that saving or loading takes
UNPACKED_AT_ONCE = 2**22  # the bytes of frames that loading decompresses at a time


class Segments:
    """Saves and restores a replay's contents a segment at a time, for checkpoints.

    A segment is a run of consecutive steps (the part `rows`) or of frames (the part `frames`).
    """

    def __init__(self, storage: Storage, device: Device) -> None:
        self._storage = storage
        self._device = device

    def describe_layout(self) -> dict[str, Any]:
        """The replay's sizes, for a checkpoint's manifest. Saved segments fit only a replay with the same sizes."""
        names = ("stack", "frame_bytes", "mask_size", "capacity", "reach")
        layout = self._storage.layout
        under_stored_names = {
            "own_frames": layout.agent_frames,
            "demo_rows": layout.pinned_rows,
            "demo_frames": layout.pinned_frames,
        }
        return {name: getattr(layout, name) for name in names} | under_stored_names

    def live_range(self, part: str) -> range:
        """The numbers of the steps (for the part `rows`) or of the frames that the replay still needs."""
        self._device.recall()
        ring = self._storage.ring
        return range(ring.oldest, ring.added) if part == "rows" else range(ring.oldest_frame, ring.frames_added)

    def unsaved(self, saved_up_to: Mapping[str, int]) -> Iterator[Segment]:
        """Yield the segments that hold whatever came after `saved_up_to`, which has a number for each part.

        Each segment is contiguous in memory.
        """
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
        """The arrays to write to a segment's file, by name. Frames that are kept compressed stay compressed."""
        frames = self._storage.frames
        if segment.part == "rows" or not isinstance(frames, CompressedFrames):
            return {"data": self.read(segment)}
        packed = frames.read_packed(*self._span(segment))
        lengths = np.array([len(frame) for frame in packed], np.uint32)
        return {"lz4": np.frombuffer(b"".join(packed), np.uint8), "lengths": lengths}

    def from_arrays(self, segment: Segment, arrays: Mapping[str, np.ndarray]) -> None:
        """Restore a segment from the arrays that `to_arrays` gave, on any kind of replay, compressed or not.

        Raises an error if the arrays do not fit the segment.
        """
        layout = self._storage.layout
        count = segment.stop - segment.start
        if segment.part not in ("rows", "frames") or not self._is_contiguous(segment):
            raise ValueError(f"the replay has no place for {segment.part} {segment.start} to {segment.stop}")
        if segment.part == "rows":
            self.restore(segment, _checked(arrays, "data", layout.row, (count,)))
        elif "lz4" in arrays:
            lengths = _checked(arrays, "lengths", np.uint32, (count,)).tolist()
            self._restore_packed(segment, _checked(arrays, "lz4", np.uint8, (sum(lengths),)), lengths)
        else:
            self.restore(segment, _checked(arrays, "data", np.uint8, (count, layout.frame_bytes)))

    def read(self, segment: Segment) -> np.ndarray:
        """Read a run of stored steps as rows of the table, or a run of frames uncompressed."""
        start, stop = self._span(segment)
        with self._device:
            return self._storage.table[start:stop] if segment.part == "rows" else self._storage.frames.read(start, stop)

    def restore(self, segment: Segment, data: np.ndarray) -> None:
        """Write a run of steps, or of uncompressed frames, back into the replay.

        Restore older segments first, so that newer ones overwrite what they evicted.
        """
        start, stop = self._span(segment)
        if segment.part == "rows":
            self._storage.table[start:stop] = data
        else:
            with self._device:
                self._storage.frames.write(start, data)

    def _restore_packed(self, segment: Segment, joined: np.ndarray, lengths: list[int]) -> None:
        """Restore a segment of frames from their LZ4 blocks, which lie end to end in `joined`.

        Even a compressed replay unpacks each frame once, so that a bad one is found now and not in some batch.
        """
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

    def _is_contiguous(self, segment: Segment) -> bool:
        return 0 <= segment.start < segment.stop and self._span(segment)[1] <= self._places(segment.part).stop

    def _places(self, part: str) -> range:
        """The indices that the agent's ring buffer goes round: in the table for `rows`, or else in the frame store."""
        return self._storage.ring.rows if part == "rows" else self._storage.ring.slots

    def _span(self, segment: Segment) -> tuple[int, int]:
        """Where a run of steps or frames starts and stops in memory, as indices in the table or the frame store."""
        places = self._places(segment.part)
        start = places[segment.start % len(places)]
        return start, start + segment.stop - segment.start


def _checked(arrays: Mapping[str, np.ndarray], name: str, dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return `arrays[name]`, or raise an error unless it has this type and shape. NumPy would cast or broadcast it."""
    array = arrays[name]
    if array.shape != shape:
        raise ValueError(f"'{name}' has the shape {array.shape}, and should have {shape}")
    if array.dtype != dtype:
        raise ValueError(f"'{name}' has the type {array.dtype}, and should have {np.dtype(dtype)}")
    return array
