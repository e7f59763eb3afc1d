"""Samples batches from a replay in the GPU's memory."""

import numpy as np

from argmax.engine.arrays import Array, State, to_numpy
from argmax.engine.devices import Device
from argmax.engine.plan.operations import Operation, Take
from argmax.engine.plan.routines import in_parallel
from argmax.engine.plan.translation import routine
from argmax.engine.plan.views import View
from argmax.errors import ArgmaxError
from argmax.replay.sampling.device_sampler import DeviceSampler
from argmax.replay.sampling.sampler import Sampling
from argmax.replay.storage.device_arrays import DeviceStorage
from argmax.replay.storage.gpu_frames import GpuFrames
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.storage import PinnedSteps

MAX_UPLOAD_ROWS = 1024  # the most changed rows that go to the GPU in one upload
COUNT = 2  # the index, in an upload's first line, of its number of rows. The extent comes before


class GpuSampler(DeviceSampler):
    """Samples on the GPU, from frames and a copy of the table of steps that are in the GPU's memory.

    The host decides where each step goes, and uploads the changed rows before the next batch is sampled. Where
    compiled code stores the steps on the GPU instead, the host fetches the rows when it needs them.
    """

    def __init__(self, layout: Layout, sampling: Sampling, device: Device, pinned: PinnedSteps = ()) -> None:
        self._frames = GpuFrames(layout.frames, layout.frame_bytes, device)
        self._table = device.zeros((layout.rows, layout.row.itemsize), np.uint8)
        self._added = 0  # how many steps had been added when the GPU's table was last updated
        self._has_checked_upload = False
        batch = sampling.allocate(layout, device.zeros)
        storage = sampling.make_storage(layout, self._frames, pinned)
        self._side = {name: device.zeros(array.shape, array.dtype) for name, array in storage.side.arrays.items()}
        super().__init__(storage, sampling, device, self._table, self._side, batch)
        words = self._table.view(np.int64)
        self._changes = device.mirror((1 + MAX_UPLOAD_ROWS, 1 + words.shape[1]), np.int64)
        self._apply_changes = device.load([routine(apply_changes, self._changes.array, words, self.workspace.extent)])

    def prepare(self) -> None:
        ring = self.storage.ring
        side = self.storage.side
        xp = self._device.xp
        for name, rows in side.pop_changes():
            self._side[name][xp.asarray(rows)] = xp.asarray(side.arrays[name][rows])
        if ring.added == self._added:
            return
        self._frames.flush()
        new = ring.rows_between(max(self._added, ring.oldest), ring.added)
        rows = np.union1d(ring.links_since(self._added)[0], new)
        for start in range(0, len(rows), MAX_UPLOAD_ROWS):
            self._send(rows[start : start + MAX_UPLOAD_ROWS])
        self._added = ring.added

    def set_state(self, state: State) -> None:
        self._frames.flush()
        host_table = self.storage.table.view(np.uint8).reshape(self._table.shape)
        self._table.set(host_table)  # type: ignore[attr-defined]  # only CuPy's arrays have `set`
        self._added = self.storage.ring.added
        super().set_state(state)

    def device_storage(self) -> DeviceStorage:
        work = self.workspace
        return DeviceStorage(work.table, self._frames.array, self._side, work.extent, self._fetch, self._fetch_side)

    def _fetch(self) -> None:
        """Copy to the host's table the steps that were stored on the GPU, and the links to them."""
        ring = self.storage.ring
        table = self.storage.table
        self._copy_rows(
            self._table, table.view(np.uint8).reshape(len(table), -1), ring.rows_between(self._added, ring.added)
        )
        earlier, later = ring.links_since(self._added)
        table["following"][earlier] = later
        self._added = ring.added

    def _fetch_side(self, name: str, rows: np.ndarray) -> None:
        self._copy_rows(self._side[name], self.storage.side.arrays[name], rows)

    def _copy_rows(self, source: Array, target: np.ndarray, rows: np.ndarray) -> None:
        if len(rows):
            target[rows] = to_numpy(source[self._device.xp.asarray(rows)])

    def _gather(self, slots: Array, stacks: Array) -> Operation:
        return Take(View.of(self._frames.array), View.of(slots), View.of(stacks))

    def _send(self, rows: np.ndarray) -> None:
        """Upload up to `MAX_UPLOAD_ROWS` rows of the table of steps to the GPU, with the range of steps still kept."""
        ring = self.storage.ring
        staging = self._changes.host()
        end = 1 + len(rows)
        staging[0, : COUNT + 1] = (ring.oldest, ring.added, len(rows))
        staging[1:end, 0] = rows
        staging[1:end, 1:] = self._bytes_of(rows).view(np.int64)
        self._changes.upload(end)
        self._apply_changes()
        if not self._has_checked_upload:
            self._check_upload(rows)

    def _check_upload(self, rows: np.ndarray) -> None:
        """Raise ArgmaxError unless the GPU and the host agree on these rows of steps, and on which steps are kept.

        The engine's check of sampling starts from the GPU's table, so it cannot see a mistake in getting there.
        """
        ring = self.storage.ring
        has_rows = to_numpy(self._table[self._device.xp.asarray(rows)]).tobytes() == self._bytes_of(rows).tobytes()
        if not has_rows or self.workspace.extent.tolist() != [ring.oldest, ring.added]:
            raise ArgmaxError("The replay's steps did not reach the GPU as they were sent. Set replay.device to cpu.")
        self._has_checked_upload = True

    def _bytes_of(self, rows: np.ndarray) -> np.ndarray:
        """A copy of some rows of the host's table of steps, as (rows, bytes)."""
        table = self.storage.table
        chosen: np.ndarray = table.view(np.uint8).reshape(len(table), -1).take(rows, axis=0)
        return chosen


def apply_changes(changes: Array, table: Array, extent: Array) -> None:
    """Write uploaded rows into the GPU's table of steps, and update `extent`. It is compiled into a kernel.

    The extent is two numbers: that of the oldest kept step, and how many steps have been added. The first line of
    `changes` has the new extent and the number of rows. Each later line has a row's index, and then that row's 64-bit
    words.
    """
    for n in in_parallel(changes[0, COUNT]):
        for word in range(table.shape[1]):
            table[changes[1 + n, 0], word] = changes[1 + n, 1 + word]
    for n in in_parallel(COUNT):
        extent[n] = changes[0, n]
