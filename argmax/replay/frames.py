"""Where frames are kept."""

from typing import Protocol

import numpy as np


class FrameStore(Protocol):
    def put(self, slot: int, frame: bytes) -> None: ...

    def read(self, start: int, stop: int) -> np.ndarray:
        """(frames, bytes) on the host."""

    def write(self, start: int, frames: np.ndarray) -> None: ...


class HostFrames:
    """The system gives memory to a frame only when it is first written."""

    def __init__(self, count: int, size: int) -> None:
        self._frames, self._size = np.zeros((count, size), np.uint8), size
        self._bytes = self._frames.reshape(-1).data

    def put(self, slot: int, frame: bytes) -> None:
        self._bytes[slot * self._size : (slot + 1) * self._size] = frame

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._frames[start:stop]

    def write(self, start: int, frames: np.ndarray) -> None:
        self._frames[start : start + len(frames)] = frames

    def gather(self, slots: np.ndarray, out: np.ndarray) -> None:
        """`out` has the axes of `slots`, and one more for the bytes."""
        self._frames.take(slots, axis=0, out=out, mode="clip")  # the default mode would copy twice
