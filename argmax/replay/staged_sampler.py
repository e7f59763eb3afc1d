"""Feeds a GPU from a replay that stays on the host, with one copy from pinned memory for each batch."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, State, to_numpy
from argmax.engine.devices import Device
from argmax.replay.host_sampler import host_sampler
from argmax.replay.sampler import BatchArrays, Sampler, Sampling
from argmax.replay.storage import Storage

ALIGNMENT = 256  # bytes


class StagedSampler(Sampler):
    """The host draws the next batch while the GPU learns, unless it has to wait for new priorities."""

    def __init__(self, storage: Storage, sampling: Sampling, device: Device) -> None:
        self.storage, layout = storage, storage.layout
        size = sum(_padded(array.nbytes) for array in vars(BatchArrays.allocate(layout, sampling, np.zeros)).values())
        self._mirror = device.mirror((size,), np.uint8)
        self.batch = BatchArrays.allocate(layout, sampling, _carver(self._mirror.array))
        self._host = host_sampler(
            storage, sampling, BatchArrays.allocate(layout, sampling, _carver(self._mirror.host()))
        )
        self._errors = device.zeros((sampling.batch_size,)) if sampling.priorities else None

    def prepare(self) -> None:
        self._mirror.host()
        self._host.prepare()
        self._host.draw()
        self._mirror.upload()

    def draw(self) -> None:
        pass

    def prioritize(self, errors: Array) -> None:
        if self._errors is not None:
            self._errors[...] = errors

    def finish(self) -> None:
        if self._errors is not None:
            self._host.prioritize(to_numpy(self._errors))

    def trial(self, draws: int) -> Any:
        """There is nothing to undo, since the host draws in `prepare` and sets priorities in `finish`."""
        return contextlib.nullcontext()

    def seek(self, draws: int) -> None:
        self._host.seek(draws)

    def get_state(self) -> State:
        return self._host.get_state()

    def set_state(self, state: State) -> None:
        self._host.set_state(state)


def _padded(size: int) -> int:
    return math.ceil(size / ALIGNMENT) * ALIGNMENT


def _carver(memory: Array) -> Callable[[tuple[int, ...], Any], Array]:
    """Hands out one array after another from a block of bytes."""

    def carve(shape: tuple[int, ...], dtype: Any) -> Array:
        nonlocal memory
        size = math.prod(shape) * np.dtype(dtype).itemsize
        array, memory = memory[:size].view(dtype).reshape(shape), memory[_padded(size) :]
        return array

    return carve
