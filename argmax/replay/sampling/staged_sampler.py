"""Samples for a GPU from a replay that stays on the host, with one copy from page-locked memory for each batch."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, State, to_numpy
from argmax.engine.devices import Cpu, Device
from argmax.engine.feeds import Feed
from argmax.replay.sampling.host_sampler import HostSampler
from argmax.replay.sampling.sampler import Sampler, Sampling
from argmax.replay.storage.storage import Storage

ALIGNMENT = 256  # each array in the uploaded block starts at a multiple of this many bytes


class StagedSampler(Sampler):
    """Samples each batch on the host, and uploads it to the GPU in one copy.

    The host samples the next batch while the GPU learns, unless it has to wait for new priorities. A subclass that
    needs Python to sample serves the CPU in the same way, where the upload is no copy.

    Attributes:
        host: Samples into the host's side of the batch.
    """

    def __init__(self, storage: Storage, sampling: Sampling, device: Device) -> None:
        self.storage = storage
        self._device = device
        layout = storage.layout
        size = sum(_padded(array.nbytes) for array in sampling.allocate(layout, np.zeros).values())
        self._mirror = device.mirror((size,), np.uint8)
        self.batch = sampling.allocate(layout, _bump_allocator(self._mirror.array))
        cpu = Cpu(threads=1)
        staged = sampling.allocate(layout, _bump_allocator(self._mirror.host()))
        self.host = HostSampler(storage, sampling, cpu, staged)
        self._update_priorities = cpu.load(self.host.feed.after)
        outputs = {name: device.zeros(array.shape) for name, array in self.host.feed.outputs.items()}
        self.feed = Feed(outputs=outputs, needs_host=True)

    def prepare(self) -> None:
        self._mirror.host()  # waits until the last upload has left the buffer
        self.host.prepare()
        self.sample()
        self._mirror.upload()

    def sample(self) -> None:
        """Fill the host's side of the batch."""
        self._sample()

    def finish(self) -> None:
        for name, array in self.feed.outputs.items():
            with self._device:  # which waits for an update in the background
                self.host.feed.outputs[name][...] = to_numpy(array)
        self._update_priorities()

    def seek(self, batches: int) -> None:
        self.host.seek(batches)

    def get_state(self) -> State:
        return self.host.get_state()

    def set_state(self, state: State) -> None:
        self.host.set_state(state)

    @functools.cached_property
    def _sample(self) -> Callable[[], None]:
        return Cpu(threads=1).load(self.host.feed.before)


def _padded(size: int) -> int:
    return math.ceil(size / ALIGNMENT) * ALIGNMENT


def _bump_allocator(memory: Array) -> Callable[[tuple[int, ...], Any], Array]:
    """Make a function of `(shape, dtype)` that hands out consecutive, aligned arrays from the bytes of `memory`."""

    def allocate(shape: tuple[int, ...], dtype: Any) -> Array:
        nonlocal memory
        size = math.prod(shape) * np.dtype(dtype).itemsize
        array: Array = memory[:size].view(dtype).reshape(shape)
        memory = memory[_padded(size) :]
        return array

    return allocate
