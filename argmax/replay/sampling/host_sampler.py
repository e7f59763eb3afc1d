"""Samples batches from a replay in the host's memory."""

from collections.abc import Sequence

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.devices import Cpu
from argmax.engine.plan.operations import Operation, PythonCall, Take
from argmax.engine.plan.views import View
from argmax.replay.sampling.device_sampler import DeviceSampler
from argmax.replay.sampling.sampler import BatchArrays, Sampling
from argmax.replay.storage.device_arrays import ADDED, OLDEST, DeviceStorage
from argmax.replay.storage.frames import CompressedFrames, HostFrames
from argmax.replay.storage.storage import Storage


class HostSampler(DeviceSampler):
    """Samples on the CPU, straight from the storage's table and its frames, which may be compressed."""

    def __init__(self, storage: Storage, sampling: Sampling, device: Cpu, batch: BatchArrays) -> None:
        table = storage.table.view(np.uint8).reshape(len(storage.table), -1)
        super().__init__(storage, sampling, device, table, storage.side.arrays, batch)

    def prepare(self) -> None:
        ring = self.storage.ring
        extent = self.workspace.extent
        extent[OLDEST] = ring.oldest
        extent[ADDED] = ring.added

    def device_storage(self) -> DeviceStorage | None:
        storage = self.storage
        if not isinstance(storage.frames, HostFrames):
            return None
        frames = storage.frames.read(0, storage.layout.frames)
        return DeviceStorage(self.workspace.table, frames, storage.side.arrays, self.workspace.extent)

    def _gather(self, slots: Array, stacks: Array) -> Operation:
        frames = self.storage.frames
        if isinstance(frames, HostFrames):
            return Take(View.of(frames.read(0, self.storage.layout.frames)), View.of(slots), View.of(stacks))
        assert isinstance(frames, CompressedFrames)

        def decompress(inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
            frames.gather(*inputs, *outputs)

        return PythonCall(decompress, (View.of(slots),), (View.of(stacks),))
