"""The CPU and the GPU behind one interface."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
import psutil

from argmax.engine.arrays import Array
from argmax.engine.cpu import backend
from argmax.engine.cpu.processor import available_cores, container_memory, processor
from argmax.engine.cpu.runner import NativeRun
from argmax.engine.plan.operations import Operation, Run

T = TypeVar("T")


class Mirror:
    """An array on the device, and its twin on the host. On the CPU they are one array."""

    def __init__(self, array: Array) -> None:
        self.array = self._host = array

    def host(self) -> np.ndarray:
        """The twin, ready to be written."""
        return self._host  # type: ignore[no-any-return]

    def upload(self, length: int | None = None) -> None:
        """Send the twin, or its first `length` rows, without waiting."""


class Device(ABC):
    """Work on a device's arrays happens inside `with device:`.

    Each agent has its own `Device`, and only one thread at a time is inside it, since compiled code has one set of
    buffers.
    """

    name: str
    chainer_name: str
    xp: ModuleType
    has_graphs: bool
    skips_zeros: bool  # its products do
    most_at_once: int  # runs of a plan that are worth joining into one

    def __init__(self) -> None:
        self._lock = threading.RLock()

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: Any = np.float32) -> Array: ...

    @abstractmethod
    def load(self, operations: Sequence[Operation]) -> Run:
        """Compile a plan's operations, and allocate their buffers. The result runs them."""

    @abstractmethod
    def free_memory(self) -> int: ...

    @abstractmethod
    def mirror(self, shape: tuple[int, ...], dtype: Any = np.float32) -> Mirror: ...

    @abstractmethod
    def has_bf16(self) -> bool:
        """Whether its hardware multiplies bfloat16 faster than float32."""

    def capture(self, work: Callable[[], T]) -> Callable[[], T]:
        """A faster way to repeat `work`, where the device has one. Raises NotCompilableError if it cannot be recorded.

        Recording first runs `work` once, for real. Its result is then the same arrays each time, with new values.
        """
        return work

    def start(self, run: Run, times: int) -> None:
        """As `run(times)`, but it may go on beside the caller until the device is next entered, as a GPU's does."""
        run(times)

    def synchronize(self) -> None:  # noqa: B027
        """Wait for all the work that has been started."""

    def __enter__(self) -> Device:
        self._lock.acquire()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._lock.release()


class Cpu(Device):
    name = "cpu"
    chainer_name = "@numpy"
    xp = np
    has_graphs = False
    skips_zeros = True
    most_at_once = 64  # so that Ctrl-C is heard within about a second

    def __init__(self, threads: int | None = None) -> None:
        super().__init__()
        self.threads = threads or available_cores()
        self._unfinished: NativeRun | None = None

    def __enter__(self) -> Cpu:
        self._lock.acquire()
        if self._unfinished:
            self.synchronize()
        return self

    def start(self, run: Run, times: int) -> None:
        if not isinstance(run, NativeRun):
            run(times)
            return
        self._unfinished = run
        if not run.start(times):
            self.synchronize()

    def synchronize(self) -> None:
        with self._lock:
            if self._unfinished:
                self._unfinished.finish()
                self._unfinished = None

    def zeros(self, shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
        return backend.aligned_zeros(int(np.prod(shape)), np.dtype(dtype)).reshape(shape)

    def load(self, operations: Sequence[Operation]) -> Run:
        return backend.load(operations, self.threads)

    def free_memory(self) -> int:
        return int(min(psutil.virtual_memory().available, container_memory()))

    def mirror(self, shape: tuple[int, ...], dtype: Any = np.float32) -> Mirror:
        return Mirror(self.zeros(shape, dtype))

    def has_bf16(self) -> bool:
        return processor().has_bf16
