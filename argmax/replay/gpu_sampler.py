"""Draws batches from a replay in the GPU's memory, with the kernels of `replay.cu`."""

import math
from pathlib import Path

import numpy as np

from argmax.engine.arrays import Array, State, to_numpy
from argmax.engine.cuda.kernels import Kernel, blocks_for, compile_kernels
from argmax.engine.devices import Device
from argmax.engine.schedules import ScheduledValue
from argmax.replay.gpu_frames import GpuFrames
from argmax.replay.layout import Layout
from argmax.replay.sampler import BatchArrays, Sampler, Sampling
from argmax.replay.storage import Pieces, Storage
from argmax.replay.sum_tree import SumTree, level_starts

SOURCE = Path(__file__).with_name("replay.cu")
MOST_CHANGES = 1024  # rows in one upload
LINKED, NEW, EVICTED = range(3)


class GpuSampler(Sampler):
    """The host decides where each step goes, and sends the rows that have changed before the next draw."""

    def __init__(self, layout: Layout, sampling: Sampling, device: Device, demonstrations: Pieces = ()) -> None:
        self._frames, self._priorities = GpuFrames(layout.frames, layout.frame_bytes, device), sampling.priorities
        self.storage, self.batch = (
            Storage(layout, self._frames, demonstrations),
            BatchArrays.allocate(layout, sampling, device.zeros),
        )
        self._table = device.zeros((layout.rows * layout.row.itemsize,), np.uint8)
        self._tree = device.zeros((level_starts(layout.rows)[-1] + 1 if self._priorities else 1,), np.float64)
        self._highest, self._extent = device.zeros((1,), np.float64), device.zeros((2,), np.int32)
        self._errors = device.zeros((sampling.batch_size,))
        self._changes = device.mirror((MOST_CHANGES * (8 + layout.row.itemsize),), np.uint8)
        self._random = device.random_stream(sampling.seed, sampling.batch_size)
        self._beta = ScheduledValue(device, self._priorities.beta if self._priorities else lambda update: 0.0)
        launches = compile_kernels(self._kernels(layout, sampling, device))
        self._take_changes, self._draw_steps, self._gather_frames, self._prioritize = launches
        self._oldest = self._added = 0  # of the steps that the GPU knows
        self.seek(0)
        self.set_state({"priorities": np.arange(layout.rows) < layout.demo_rows, "highest": 1.0})

    def prepare(self) -> None:
        own = self.storage.own
        if own.added == self._added:
            return
        self._frames.flush()
        new = own.rows_between(max(self._added, own.oldest), own.added)
        evicted = own.rows_between(max(self._oldest, own.added - len(own.rows)), own.oldest)
        linked = np.setdiff1d(own.links_since(self._added)[0], new, assume_unique=True)
        rows = np.concatenate([linked, new, evicted])
        kinds = np.repeat([LINKED, NEW, EVICTED], [len(linked), len(new), len(evicted)])
        for start in range(0, len(rows), MOST_CHANGES):
            self._send(rows[start : start + MOST_CHANGES], kinds[start : start + MOST_CHANGES])
        self._oldest, self._added = own.oldest, own.added

    def draw(self) -> None:
        self._random.draw()
        if self._priorities:
            self._beta.draw()
        self._draw_steps()
        self._gather_frames()

    def prioritize(self, errors: Array) -> None:
        if self._priorities:
            self._errors[...] = errors
            self._prioritize()

    def seek(self, draws: int) -> None:
        self._random.seek(draws)
        self._beta.seek(draws)

    def get_state(self) -> State:
        if not self._priorities:
            return {}
        self.prepare()
        return {"priorities": to_numpy(self._tree[: self.storage.layout.rows]), "highest": float(self._highest[0])}

    def set_state(self, state: State) -> None:
        own = self.storage.own
        self._frames.flush()
        self._table.set(self.storage.table.view(np.uint8))
        self._extent.set(np.array([own.oldest % len(own.rows), len(own)], np.int32))
        self._oldest, self._added = own.oldest, own.added
        if self._priorities:
            tree = SumTree(self.storage.layout.rows)
            tree.set_all(state["priorities"])
            self._tree.set(tree.nodes)
            self._highest.fill(state["highest"])

    def _send(self, rows: np.ndarray, kinds: np.ndarray) -> None:
        own, staging, header = self.storage.own, self._changes.host(), 8 * MOST_CHANGES
        staging[:header].view(np.int32).reshape(2, -1)[:, : len(rows)] = rows, kinds
        data = self.storage.table.take(rows).view(np.uint8)
        staging[header : header + len(data)] = data
        self._changes.upload(header + len(data))
        self._take_changes(len(rows), own.oldest % len(own.rows), len(own))

    def _kernels(self, layout: Layout, sampling: Sampling, device: Device) -> list[Kernel]:
        batch, size, priorities = self.batch, sampling.batch_size, self._priorities
        constants = {
            **{"STACK": layout.stack, "MASK_SIZE": layout.mask_size, "FRAME_BYTES": layout.frame_bytes},
            **{"ROWS": layout.rows, "DEMO_ROWS": layout.demo_rows, "ROW_BYTES": layout.row.itemsize},
            **{"BATCH": size, "HORIZONS": len(sampling.horizons), "MOST_CHANGES": MOST_CHANGES},
            "DEMOS_IN_A_BATCH": -1 if sampling.demo_rows is None else sampling.demo_rows,
            "LEVELS": len(level_starts(layout.rows)) - 1 if priorities else 0,
            "GAMMA": float(sampling.gamma),
            **{name.upper(): float(getattr(priorities, name, 0)) for name in ("alpha", "bonus", "demo_bonus")},
        }
        slots = device.zeros(((size + len(batch.rewards)) * layout.stack,), np.int32)
        horizons = device.xp.asarray(np.array(sampling.horizons, np.int32))
        word = np.dtype(f"u{math.gcd(layout.frame_bytes, 8)}")
        frames, now, later = (
            a.ravel().view(word) for a in (self._frames.array, batch.observations, batch.next_observations)
        )
        changes = [self._table, self._tree, self._highest, self._extent, self._changes.array, *np.zeros(3, np.int32)]
        steps = [self._table, self._tree, self._extent, self._random.draw(), self._beta.draw(), horizons, slots]
        steps += [batch.rows, batch.actions, batch.is_demo, batch.weights, batch.rewards, batch.discounts]
        scratch = device.zeros((size,), np.float64)
        return [
            Kernel(SOURCE, "take_changes", constants, changes),
            Kernel(SOURCE, "draw_steps", constants, [*steps, batch.masks, batch.next_masks]),
            Kernel(SOURCE, "gather_frames", constants, [frames, slots, now, later], blocks_for(now.size + later.size)),
            Kernel(SOURCE, "prioritize", constants, [self._tree, self._highest, scratch, batch.rows, self._errors]),
        ]
