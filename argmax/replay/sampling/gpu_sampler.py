"""Draws batches from a replay in the GPU's memory."""

import numpy as np

from argmax.engine.arrays import Array, State
from argmax.engine.devices import Device
from argmax.engine.plan.operations import Operation, Take
from argmax.engine.plan.routines import in_parallel
from argmax.engine.plan.translation import routine
from argmax.engine.plan.views import View
from argmax.replay.sampling.device_sampler import DeviceSampler
from argmax.replay.sampling.sampler import Sampling
from argmax.replay.storage.gpu_frames import GpuFrames
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.storage import PinnedSteps

MOST_CHANGES = 1024  # rows in one upload
COUNT = 2  # its place in an upload's first line, after the extent


class GpuSampler(DeviceSampler):
    """The host decides where each step goes, and sends the rows that have changed before the next draw."""

    def __init__(self, layout: Layout, sampling: Sampling, device: Device, pinned: PinnedSteps = ()) -> None:
        self._frames = GpuFrames(layout.frames, layout.frame_bytes, device)
        self._table = device.zeros((layout.rows, layout.row.itemsize), np.uint8)
        self._added = 0  # the steps that the GPU knows
        batch = sampling.allocate(layout, device.zeros)
        storage = sampling.make_storage(layout, self._frames, pinned)
        self._side = {name: device.zeros(array.shape, array.dtype) for name, array in storage.side.arrays.items()}
        super().__init__(storage, sampling, device, self._table, self._side, batch)
        words = self._table.view(np.int64)
        self._changes = device.mirror((1 + MOST_CHANGES, 1 + words.shape[1]), np.int64)
        self._take_changes = device.load([routine(take_changes, self._changes.array, words, self.workspace.extent)])

    def prepare(self) -> None:
        own = self.storage.own
        side = self.storage.side
        xp = self._device.xp
        for name, rows in side.take_changes():
            self._side[name][xp.asarray(rows)] = xp.asarray(side.arrays[name][rows])
        if own.added == self._added:
            return
        self._frames.flush()
        new = own.rows_between(max(self._added, own.oldest), own.added)
        rows = np.union1d(own.links_since(self._added)[0], new)
        for start in range(0, len(rows), MOST_CHANGES):
            self._send(rows[start : start + MOST_CHANGES])
        self._added = own.added

    def set_state(self, state: State) -> None:
        self._frames.flush()
        self._table.set(self.storage.table.view(np.uint8).reshape(self._table.shape))
        self._added = self.storage.own.added
        super().set_state(state)

    def _gather(self, slots: Array, stacks: Array) -> Operation:
        return Take(View.of(self._frames.array), View.of(slots), View.of(stacks))

    def _send(self, rows: np.ndarray) -> None:
        own = self.storage.own
        staging = self._changes.host()
        end = 1 + len(rows)
        staging[0, : COUNT + 1] = own.oldest, own.added, len(rows)
        staging[1:end, 0] = rows
        staging[1:end, 1:] = self.storage.table.take(rows).view(np.int64).reshape(len(rows), -1)
        self._changes.upload(end)
        self._take_changes()


def take_changes(changes: Array, table: Array, extent: Array) -> None:
    """A routine. After its first line, each line of `changes` is the number of a row, and then that row's words."""
    for n in in_parallel(changes[0, COUNT]):
        for word in range(table.shape[1]):
            table[changes[1 + n, 0], word] = changes[1 + n, 1 + word]
    for n in in_parallel(COUNT):
        extent[n] = changes[0, n]
