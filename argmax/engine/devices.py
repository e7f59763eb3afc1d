"""The CPU and the GPU behind one interface, and choosing between them."""

from __future__ import annotations

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import psutil

from argmax.engine.arrays import Array
from argmax.engine.cpu import backend
from argmax.engine.cpu.processor import available_cores, container_memory
from argmax.engine.plan.operations import Operation
from argmax.errors import ArgmaxError

DEVICE_PATTERN = r"auto|cpu|gpu(:\d+)?"

logger = logging.getLogger(__name__)


class Device(ABC):
    """Work on a device's arrays happens inside `with device:`."""

    name: str
    chainer_name: str
    xp: ModuleType

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: Any = np.float32) -> Array: ...

    @abstractmethod
    def load(self, operations: Sequence[Operation]) -> Callable[[], None]:
        """Compile a plan's operations, and allocate their buffers. The result runs them."""

    @abstractmethod
    def free_memory(self) -> int: ...

    def __enter__(self) -> Device:
        return self

    def __exit__(self, *exception: Any) -> None:
        return None


class Cpu(Device):
    name = "cpu"
    chainer_name = "@numpy"
    xp = np

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or available_cores()

    def zeros(self, shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
        return backend.aligned_zeros(int(np.prod(shape)), np.dtype(dtype)).reshape(shape)

    def load(self, operations: Sequence[Operation]) -> Callable[[], None]:
        return backend.load(operations, self.threads)

    def free_memory(self) -> int:
        return int(min(psutil.virtual_memory().available, container_memory()))


def choose_device(name: str, threads: int | None = None) -> Device:
    if not re.fullmatch(DEVICE_PATTERN, name):
        raise ArgmaxError(f"device should be auto, cpu, gpu or gpu:N, not {name!r}.")
    if name == "cpu":
        return Cpu(threads)
    from argmax.engine.cuda.discovery import why_no_gpu

    index = int(name.partition(":")[2] or 0)
    reason = why_no_gpu(index)
    if reason is None:
        from argmax.engine.cuda.device import Gpu

        return Gpu(index)
    if name != "auto":
        raise ArgmaxError(f"device '{name}' was asked for, but {reason} Or train on the CPU, with --device cpu.")
    logger.info("Using the CPU: %s", reason)
    return Cpu(threads)
