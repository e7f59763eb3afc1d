"""Draws batches on the device that holds the replay, with the routines of `drawing.py`."""

import functools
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
from argmax.replay.sampling import routines as drawing
from argmax.replay.sampling import sequences as sequence_drawing
from argmax.replay.sampling.sampler import BatchArrays, Sampler, Sampling
from argmax.replay.sampling.sum_tree import SumTree
from argmax.replay.storage.sequence_index import IS_ANCHOR
from argmax.replay.storage.storage import Storage


class DeviceSampler(Sampler):
    """A subclass brings the host's news to `table` and `memory.extent`, and fetches the frames."""

    def __init__(
        self,
        storage: Storage,
        sampling: Sampling,
        device: Device,
        table: Array,
        side: Mapping[str, Array],
        batch: BatchArrays,
    ) -> None:
        """`table` is the storage's table as (rows, bytes) on the device, and `side` has its side tables there."""
        layout, size, sequencing = storage.layout, sampling.batch_size, sampling.sequencing
        all_slots = device.zeros((len(batch.observations), layout.stack), np.int32)
        self.storage = storage
        self.batch = batch
        self._device = device
        self._draws = device.zeros((1,), np.float64)
        self.memory = drawing.Memory(
            layout=layout,
            sampling=sampling,
            table=_fields(table, layout.row),
            batch=batch,
            extent=device.zeros((2,), np.int64),
            uniform=device.zeros((size,), np.float64),
            slots=all_slots[size * sequencing.burn_in :] if sequencing else all_slots,
            next_slots=device.zeros((len(batch.rewards), layout.stack), np.int32),
            future_slots=device.zeros((len(batch.future_actions), layout.stack), np.int32),
            all_slots=all_slots,
            state_slots=device.zeros((size,), np.int32),
            side=SimpleNamespace(**side),
            sequencing=sequencing,
            draws=self._draws,
            gamma=device.zeros((1,)),
            fixed_demos=drawing.NO_SPLIT if sampling.demo_rows is None else sampling.demo_rows,
            prioritization=sampling.priorities,
            tree=SumTree(layout.rows, device) if sampling.priorities or sequencing else None,
            tree_extent=device.zeros((2,), np.int64),
            highest=device.zeros((1,), np.float64),
            beta=device.zeros((1,)),
            lowest=device.zeros((2,), np.float64),
            errors=device.zeros((size,)),
            priorities=device.zeros((size,), np.float64),
        )
        self.feed = self._make_feed()
        can_be_drawn = np.arange(layout.rows) < layout.demo_rows
        if sequencing:
            can_be_drawn &= storage.side.arrays["links"][:, IS_ANCHOR] > 0
        self.set_state({"priorities": can_be_drawn, "highest": 1.0})

    @abstractmethod
    def _gather(self, slots: Array, stacks: Array) -> Operation:
        """Copies the frame in each of the slots to a row of `stacks`, which is (frames, bytes)."""

    def seek(self, draws: int) -> None:
        self._draws.fill(draws)

    def get_state(self) -> State:
        if not self.memory.tree:
            return {}
        self.prepare()
        self._take_in_steps()
        return {"priorities": to_numpy(self.memory.tree.leaves), "highest": float(self.memory.highest[0])}

    def set_state(self, state: State) -> None:
        memory, own = self.memory, self.storage.own
        memory.extent[...] = memory.tree_extent[...] = self._device.xp.asarray(np.array([own.oldest, own.added]))
        if memory.tree:
            memory.tree.set_all(state["priorities"])
            memory.highest.fill(state["highest"])

    @functools.cached_property
    def _take_in_steps(self) -> Callable[[], None]:
        return self._device.load([routine(drawing.take_in_steps, self.memory)])

    def _make_feed(self) -> Feed:
        memory, batch, draws = self.memory, self.batch, View.of(self._draws)
        sampling, frame_bytes = memory.sampling, memory.layout.frame_bytes
        schedules = [
            (memory.beta, sampling.priorities.beta if sampling.priorities else None),
            (batch.horizon, sampling.moving_horizon),
            (memory.gamma, sampling.moving_gamma),
        ]
        scheduled = [(View.of(array), schedule(draws)) for array, schedule in schedules if schedule]
        before: list[Operation] = [
            Map.of((View.of(memory.uniform), stream_formula(sampling.seed, draws, memory.uniform.shape))),
            Map.of((draws, draws + 1), *scheduled),
            routine(sequence_drawing.draw if sampling.sequencing else drawing.draw, memory),
        ]
        for slots, stacks in (
            (memory.all_slots, batch.observations),
            (memory.next_slots, batch.next_observations),
            (memory.future_slots, batch.future_observations),
        ):
            if stacks.size:
                frames = stacks.reshape(-1).view(np.uint8).reshape(-1, frame_bytes)
                before.append(self._gather(slots.reshape(-1), frames))
        rows = memory.state_slots if sampling.sequencing else batch.rows
        for name in ("returns", "states", "restarts"):
            if (out := getattr(batch, name)).size:
                before.append(Take(_as_bytes(getattr(memory.side, name)), View.of(rows), _as_bytes(out)))
        if not sampling.priorities:
            return Feed(before)
        return Feed(before, [routine(drawing.prioritize, memory)], {"errors": memory.errors})


def _as_bytes(array: Array) -> View:
    return View.of(array.reshape(len(array), -1).view(np.uint8))


def _fields(table: Array, row: np.dtype) -> SimpleNamespace:
    """Views of the table's columns by their names, since CuPy has no structured arrays."""
    columns = {}
    for name, (kind, offset, *_) in (row.fields or {}).items():
        words, first = table.view(kind.base), offset // kind.base.itemsize
        columns[name] = words[:, first : first + kind.shape[0]] if kind.shape else words[:, first]
    return SimpleNamespace(**columns)
