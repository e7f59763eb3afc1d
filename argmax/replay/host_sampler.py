"""Draws batches from a replay in the host's memory. `replay.cu` does the same on a GPU, and is tested against this."""

import numpy as np

from argmax.engine.arrays import Array, State
from argmax.engine.random_streams import HostRandomStream
from argmax.replay.frames import CompressedFrames, HostFrames
from argmax.replay.sampler import BatchArrays, Prioritization, Sampler, Sampling
from argmax.replay.storage import Storage
from argmax.replay.sum_tree import SumTree


class HostSampler(Sampler):
    def __init__(self, storage: Storage, sampling: Sampling, batch: BatchArrays) -> None:
        assert isinstance(storage.frames, HostFrames | CompressedFrames)
        self.storage, self.sampling, self.batch, self._frames = storage, sampling, batch, storage.frames
        self._random = HostRandomStream(sampling.seed, sampling.batch_size)
        layout = storage.layout
        self._stacks, self._next_stacks = (
            stacks.reshape(len(stacks), -1).view(np.uint8).reshape(len(stacks), layout.stack, layout.frame_bytes)
            for stacks in (batch.observations, batch.next_observations)
        )

    def prepare(self) -> None:
        pass

    def draw(self) -> None:
        batch, rows = self.batch, self._choose_rows(self._random.draw())
        steps = self.storage.table.take(rows)
        batch.rows[...], batch.actions[...] = rows, steps["action"]
        self._frames.gather(steps["observation"], self._stacks)
        if self.storage.layout.demo_rows:
            batch.is_demo[...] = rows < self.storage.layout.demo_rows
        if batch.masks.size:
            batch.masks[...] = steps["mask"]
        for number, horizon in enumerate(self.sampling.horizons):
            self._fill_window(rows, steps, horizon, slice(number * len(rows), (number + 1) * len(rows)))

    def prioritize(self, errors: Array) -> None:
        pass

    def seek(self, draws: int) -> None:
        self._random.seek(draws)

    def get_state(self) -> State:
        return {}

    def set_state(self, state: State) -> None:
        pass

    def _choose_rows(self, uniform: np.ndarray) -> np.ndarray:
        own, demos = self.storage.own, self.storage.layout.demo_rows
        if not demos:
            return np.asarray(own.row_of(own.oldest + (uniform * len(own)).astype(np.intp)))
        places = np.empty(len(uniform), np.intp)
        for group, low, high in self._groups(demos, len(self.storage)):
            places[group] = low + (uniform[group] * (high - low)).astype(np.intp)
        return np.where(places < demos, places, own.row_of(own.oldest + places - demos))

    def _groups(self, demos: float, total: float) -> list[tuple[slice, float, float]]:
        """Which rows of the batch are drawn from which part of the total, in which the demonstrations come first."""
        fixed, size = self.sampling.demo_rows, self.sampling.batch_size
        if fixed is None or not len(self.storage.own):
            return [(slice(0, size), 0, total)]
        groups = [(slice(0, fixed), 0, demos), (slice(fixed, size), demos, total)]
        return [group for group in groups if group[0].start < group[0].stop]

    def _fill_window(self, rows: np.ndarray, last: np.ndarray, horizon: int, block: slice) -> None:
        """A window stops early at a terminal, at an episode's end, and at the newest step of its stream."""
        batch, gamma = self.batch, np.float32(self.sampling.gamma)
        reward, discount = last["reward"], gamma * last["continues"]
        if horizon > 1:
            windows, is_inside = self._follow(rows, horizon)
            table = self.storage.table
            discounts = np.where(is_inside, gamma * table["continues"][windows], 1).cumprod(axis=0)
            rewards = np.where(is_inside, table["reward"][windows], 0)
            rewards[1:] *= discounts[:-1]
            reward, discount, last = rewards.cumsum(axis=0)[-1], discounts[-1], table.take(windows[-1])
        batch.rewards[block], batch.discounts[block] = reward, discount
        self._frames.gather(last["next_observation"], self._next_stacks[block])
        if batch.masks.size:
            batch.next_masks[block] = last["next_mask"]

    def _follow(self, rows: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of each window, as (horizon, batch), and which are inside it. A short one repeats its last row."""
        following = self.storage.table["following"]
        windows = np.empty((horizon, len(rows)), np.intp)
        windows[0] = rows
        for place in range(1, horizon):
            after = following[rows]
            rows = windows[place] = np.where(after >= 0, after, rows)
        is_inside = np.ones(windows.shape, bool)
        is_inside[1:] = windows[1:] != windows[:-1]
        return windows, is_inside


class PrioritizedHostSampler(HostSampler):
    """Proportional prioritization (Schaul et al., 2016). A new step gets the highest priority so far."""

    def __init__(self, storage: Storage, sampling: Sampling, batch: BatchArrays, priorities: Prioritization) -> None:
        super().__init__(storage, sampling, batch)
        self._settings, self._draws = priorities, 0
        self.tree, self._highest = SumTree(storage.layout.rows), 1.0
        self.tree.set(np.arange(storage.layout.demo_rows), self._highest)
        self._oldest = self._added = 0

    def prepare(self) -> None:
        own = self.storage.own
        if own.added > self._added:
            if len(own) < len(own.rows) and own.oldest > self._oldest:  # otherwise the new steps took their rows
                self.tree.set(own.rows_between(self._oldest, own.oldest), 0.0)
            self.tree.set(own.rows_between(max(self._added, own.oldest), own.added), self._highest)
            self._oldest, self._added = own.oldest, own.added

    def prioritize(self, errors: Array) -> None:
        settings = self._settings
        bonus = np.where(self.batch.is_demo, settings.demo_bonus, settings.bonus)
        priorities = (np.where(np.isfinite(errors), np.abs(errors), 0) + bonus) ** settings.alpha
        self.tree.set(self.batch.rows, priorities)
        self._highest = max(self._highest, float(priorities.max()))

    def seek(self, draws: int) -> None:
        super().seek(draws)
        self._draws = draws

    def get_state(self) -> State:
        self.prepare()
        return {"priorities": self.tree.leaves.copy(), "highest": self._highest}

    def set_state(self, state: State) -> None:
        self.tree.set_all(state["priorities"])
        self._highest, self._oldest, self._added = state["highest"], self.storage.own.oldest, self.storage.own.added

    def _choose_rows(self, uniform: np.ndarray) -> np.ndarray:
        """One row from each of equal slices of the total. Weights are relative to the largest in their group."""
        rows, beta = np.empty(len(uniform), np.intp), np.float32(self._settings.beta(self._draws))
        demos = 0.0 if self.sampling.demo_rows is None else self.tree.sum_before(self.storage.layout.demo_rows)
        for group, low, high in self._groups(demos, self.tree.total):
            count = group.stop - group.start
            rows[group] = self.tree.find(low + (np.arange(count) + uniform[group]) / count * (high - low))
            priorities = self.tree.leaves[rows[group]]
            self.batch.weights[group] = (priorities.min() / priorities) ** beta
        self._draws += 1
        return rows


def host_sampler(storage: Storage, sampling: Sampling, batch: BatchArrays) -> HostSampler:
    if sampling.priorities:
        return PrioritizedHostSampler(storage, sampling, batch, sampling.priorities)
    return HostSampler(storage, sampling, batch)
