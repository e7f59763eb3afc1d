"""The store for a replay's frames in the GPU's memory. Each frame is uploaded only once."""

import cupy
import numpy as np

from argmax.engine.cuda.device import PinnedBuffer
from argmax.engine.devices import Device

STAGING_BYTES = 2**22


class GpuFrames:
    """A frame store in the GPU's memory. New frames wait in a page-locked buffer, and are uploaded together."""

    def __init__(self, count: int, size: int, device: Device) -> None:
        self.array = cupy.zeros((count, size), np.uint8)
        self._device = device
        self._staging_capacity = max(STAGING_BYTES // size, 1)
        self._staging = PinnedBuffer((self._staging_capacity, size), np.uint8)
        self._first = 0  # the slot of the first frame that waits in the buffer
        self._waiting = 0  # how many frames wait there

    def put(self, slot: int, frame: bytes) -> None:
        if self._waiting == self._staging_capacity or slot != self._first + self._waiting:
            self.flush()
            self._first = slot
        self._staging.writable()[self._waiting] = np.frombuffer(frame, np.uint8)
        self._waiting += 1

    def flush(self) -> None:
        """Upload the frames that are waiting in the host's buffer to the GPU."""
        if self._waiting:
            with self._device:
                self._staging.send(self.array[self._first : self._first + self._waiting])
            self._first = self._first + self._waiting
            self._waiting = 0

    def read(self, start: int, stop: int) -> np.ndarray:
        self.flush()
        return np.asarray(self.array[start:stop].get())

    def write(self, start: int, frames: np.ndarray) -> None:
        self.flush()
        self.array[start : start + len(frames)].set(frames)
