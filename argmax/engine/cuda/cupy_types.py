"""Types for CuPy's objects, which have members that NumPy's types lack. CuPy ships no types for them itself."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np


class MemoryPointer(Protocol):
    """A pointer into a GPU's memory: `cupy.cuda.MemoryPointer`."""

    ptr: int  # the address

    def __add__(self, offset: int) -> MemoryPointer: ...

    def copy_from_host_async(self, source: int, size: int) -> None:
        """Start to copy `size` bytes from the host's address `source`, on the current stream."""


class CupyArray(Protocol):
    """An array in a GPU's memory: `cupy.ndarray`, as far as the CUDA backend uses it."""

    data: MemoryPointer
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    size: int
    flags: Any

    def view(self, dtype: np.dtype[Any]) -> CupyArray:
        """An array that reads the same bytes as elements of another type."""


class CudaEvent(Protocol):
    """A marker in the work of a stream, which other streams can wait for: `cupy.cuda.Event`."""


class CudaStream(Protocol):
    """A queue of work for a GPU: `cupy.cuda.Stream`. It is the current stream inside `with stream:`."""

    def __enter__(self) -> CudaStream: ...

    def __exit__(self, *exception: object) -> None: ...

    def record(self) -> CudaEvent:
        """An event that happens when all the work queued on the stream so far is done."""

    def wait_event(self, event: CudaEvent) -> None:
        """Make the stream's later work wait for `event`."""

    def begin_capture(self) -> None:
        """Start to record the stream's work as a CUDA graph, instead of running it."""

    def end_capture(self) -> Any:
        """Stop recording the stream's work, and return the `cupy.cuda.CudaGraph`."""
