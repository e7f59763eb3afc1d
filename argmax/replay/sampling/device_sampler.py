"""Samples batches on the device that holds the replay, with kernels compiled from `row_sampling.py`."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from types import SimpleNamespace

import numpy as np

from argmax.engine.arrays import Array, State, to_numpy
from argmax.engine.devices import Device
from argmax.engine.feeds import Feed
from argmax.engine.plan.operations import Map, Operation, Take
from argmax.engine.plan.random_numbers import stream_formula
from argmax.engine.plan.translation import routine
from argmax.engine.plan.views import View
from argmax.replay.sampling import row_sampling
from argmax.replay.sampling.sampler import BatchArrays, Sampler, Sampling
from argmax.replay.sampling.sum_tree import SumTree
from argmax.replay.storage.storage import Storage


class DeviceSampler(Sampler):
    """The base of the samplers that run compiled sampling code on the device, CPU or GPU, that holds the replay.

    A subclass keeps the device's tables up to date, and fetches the frames.

    Attributes:
        choosing: The first half of `feed.before`, which picks a batch's steps and reads them from the table.
        fetching: The second half, which fetches their frames and their rows of the side tables.
    """

    def __init__(
        self,
        storage: Storage,
        sampling: Sampling,
        device: Device,
        table: Array,
        side: Mapping[str, Array],
        batch: BatchArrays,
    ) -> None:
        """Allocate the sampling code's arrays on `device`, and build the operations that fill `batch`.

        Args:
            table: The storage's table of steps on the device, as (steps, bytes).
            side: The storage's side tables (the extra arrays that algorithms store) on the device, by name.
        """
        layout = storage.layout
        scheme = sampling.scheme
        self.storage = storage
        self.batch = batch
        self._device = device
        self._columns = sampling.columns(layout)
        slots = {
            name: device.zeros((*column.shape, layout.stack), np.int32)
            for name, column in self._columns.items()
            if column.kind == "observations"
        }
        self.workspace = row_sampling.Workspace(
            layout=layout,
            sampling=sampling,
            table=_fields(table, layout.row),
            side=SimpleNamespace(**side),
            batch=SimpleNamespace(**batch),
            slots=SimpleNamespace(**slots),
            extent=device.zeros((2,), np.int64),
            batches=device.zeros((1,), np.float64),
            uniform=device.zeros((sampling.batch_size,), np.float64),
            gamma=device.zeros((1,)),
            tree=SumTree(layout.rows, device) if sampling.priorities or scheme.samples_some_rows else None,
            tree_extent=device.zeros((2,), np.int64),
            highest=device.zeros((1,), np.float64),
            beta=device.zeros((1,)),
            lowest=device.zeros((2,), np.float64),
            extremes=device.zeros((2, math.isqrt(sampling.batch_size)), np.float64),
            errors=device.zeros((sampling.batch_size,)),
            priorities=device.zeros((sampling.batch_size,), np.float64),
        )
        self.feed = self._make_feed()
        is_pinned = np.arange(layout.rows) < layout.pinned_rows
        priorities = is_pinned * scheme.can_sample(SimpleNamespace(**storage.side.arrays), slice(None))
        self.set_state({"priorities": priorities, "highest": 1.0})

    @abstractmethod
    def _gather(self, slots: Array, stacks: Array) -> Operation:
        """An operation that copies the stored frames at the indices `slots` to `stacks`, which is (frames, bytes)."""

    def seek(self, batches: int) -> None:
        self.workspace.batches.fill(batches)

    def get_state(self) -> State:
        work = self.workspace
        if not work.tree:
            return {}
        self.prepare()
        self._sync_tree()
        return {"priorities": to_numpy(work.tree.leaves), "highest": float(work.highest[0])}

    def set_state(self, state: State) -> None:
        work = self.workspace
        extent = self._device.xp.asarray(np.array([self.storage.ring.oldest, self.storage.ring.added]))
        work.extent[...] = extent
        work.tree_extent[...] = extent
        if work.tree:
            work.tree.set_all(state["priorities"])
            work.highest.fill(state["highest"])

    @functools.cached_property
    def _sync_tree(self) -> Callable[[], None]:
        return self._device.load([routine(row_sampling.sync_tree, self.workspace)])

    def _make_feed(self) -> Feed:
        work = self.workspace
        sampling = work.sampling
        batches = View.of(work.batches)
        schedules = [
            (work.beta, sampling.priorities.beta if sampling.priorities else None),
            *((self.batch[name], column.schedule) for name, column in self._columns.items()),
            (work.gamma, sampling.gamma_schedule),
        ]
        scheduled = [(View.of(array), schedule(batches)) for array, schedule in schedules if schedule]
        self.choosing: list[Operation] = [
            Map.of((View.of(work.uniform), stream_formula(sampling.seed, batches, work.uniform.shape))),
            Map.of((batches, batches + 1), *scheduled),
            routine(sampling.scheme.sample, work),
        ]
        self.fetching: list[Operation] = []
        for name, column in self._columns.items():
            if column.kind == "observations":
                frames = self.batch[name].reshape(-1).view(np.uint8).reshape(-1, work.layout.frame_bytes)
                self.fetching.append(self._gather(getattr(work.slots, name).reshape(-1), frames))
            elif column.side_table:
                source = _as_bytes(getattr(work.side, column.side_table))
                self.fetching.append(Take(source, View.of(self.batch[column.rows_from]), _as_bytes(self.batch[name])))
        before = [*self.choosing, *self.fetching]
        if not sampling.priorities:
            return Feed(before)
        return Feed(before, [routine(row_sampling.update_priorities, work)], {"errors": work.errors})


def _as_bytes(array: Array) -> View:
    return View.of(array.reshape(len(array), -1).view(np.uint8))


def _fields(table: Array, row: np.dtype) -> SimpleNamespace:
    """A strided array for each field of a table of bytes, by name. CuPy has no structured arrays to do this."""
    columns = {}
    for name, (kind, offset, *_) in (row.fields or {}).items():
        words = table.view(kind.base)
        first = offset // kind.base.itemsize
        columns[name] = words[:, first : first + kind.shape[0]] if kind.shape else words[:, first]
    return SimpleNamespace(**columns)
