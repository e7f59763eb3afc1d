"""The stores for a replay's frames in the host's memory, plain or compressed, and the interface of all stores."""

from collections.abc import Sequence
from typing import Protocol

import lz4.block
import numpy as np

from argmax.errors import TrainingError, format_bytes

FRAME_OVERHEAD = 56  # bytes that Python adds to a compressed frame


class FrameStore(Protocol):
    """Numbered slots that each hold the bytes of one frame. All frames have the same size."""

    def put(self, slot: int, frame: bytes) -> None:
        """Store one frame's bytes at the index `slot`."""

    def read(self, start: int, stop: int) -> np.ndarray:
        """The frames at the indices from `start` up to `stop`, as a (frames, bytes) array on the host."""

    def write(self, start: int, frames: np.ndarray) -> None:
        """Store a (frames, bytes) array at consecutive indices, from `start` on."""


class HostFrames:
    """A frame store that is one uncompressed array in the host's memory.

    The operating system gives memory to a frame only when it is first written.
    """

    def __init__(self, count: int, size: int) -> None:
        self._frames = np.zeros((count, size), np.uint8)
        self._size = size
        self._bytes = self._frames.reshape(-1).data

    def put(self, slot: int, frame: bytes) -> None:
        self._bytes[slot * self._size : (slot + 1) * self._size] = frame

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._frames[start:stop]

    def write(self, start: int, frames: np.ndarray) -> None:
        self._frames[start : start + len(frames)] = frames

    def gather(self, slots: np.ndarray, out: np.ndarray) -> None:
        """Copy the frames at the indices `slots` to `out`, whose shape is that of `slots` and then the bytes."""
        self._frames.take(slots, axis=0, out=out, mode="clip")  # the default mode would copy twice


class CompressedFrames:
    """A frame store on the host that compresses each frame separately, and raises an error beyond `budget` bytes.

    It uses LZ4, whose output is larger than zlib's, but several times as fast to read.
    """

    def __init__(self, count: int, size: int, budget: float) -> None:
        self._frames = [b""] * count
        self._size = size
        self._budget = budget
        self.bytes = FRAME_OVERHEAD * count

    def put(self, slot: int, frame: bytes) -> None:
        self.put_packed(slot, lz4.block.compress(frame))

    def put_packed(self, slot: int, packed: bytes) -> None:
        """Store a frame that is compressed already. Raises an error if the store then exceeds its budget."""
        self.bytes += len(packed) - len(self._frames[slot])
        self._frames[slot] = packed
        if self.bytes > self._budget:
            raise TrainingError(
                f"the observations compress badly: {slot + 1:,} frames already take {format_bytes(self.bytes)}, all "
                "the memory that was free. Start again with a lower replay.capacity."
            )

    def read_packed(self, start: int, stop: int) -> list[bytes]:
        """The frames from `start` up to `stop`, still compressed: each is a 4-byte size and an LZ4 block."""
        return self._frames[start:stop]

    def read(self, start: int, stop: int) -> np.ndarray:
        frames = np.empty((stop - start, self._size), np.uint8)
        self.gather(np.arange(start, stop), frames)
        return frames

    def write(self, start: int, frames: np.ndarray) -> None:
        for slot, frame in enumerate(frames, start):
            self.put(slot, frame.tobytes())

    def gather(self, slots: np.ndarray, out: np.ndarray) -> None:
        """Decompress the frames at the indices `slots` into `out`, of the shape (*slots.shape, bytes)."""
        target = out.reshape(-1).data
        size = self._size
        frames = self._frames
        for at, slot in enumerate(slots.ravel().tolist()):
            target[at * size : (at + 1) * size] = lz4.block.decompress(frames[slot])


def unpack(packed: Sequence[bytes], size: int) -> np.ndarray:
    """Decompress frames that come from a file, into (frames, size). Raises an error if one is not of that size."""
    frames = np.empty((len(packed), size), np.uint8)
    header = size.to_bytes(4, "little")
    for frame, block in zip(frames, packed, strict=True):
        if not block.startswith(header):  # LZ4 would allocate whatever it claims
            raise ValueError(f"a compressed frame does not have the {size:,} bytes of this replay's frames")
        frame.data[:] = lz4.block.decompress(block)
    return frames
