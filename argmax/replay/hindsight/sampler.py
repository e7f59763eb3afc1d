"""Samples batches on the host, and gives a share of their steps a goal that the episode did reach."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from argmax.engine.arrays import State
from argmax.engine.devices import Cpu, Device
from argmax.engine.plan.operations import Map
from argmax.engine.plan.random_numbers import stream_formula
from argmax.engine.plan.routines import in_parallel
from argmax.engine.plan.translation import routine
from argmax.engine.plan.views import View
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Transitions
from argmax.replay.codec import ObservationCodec
from argmax.replay.hindsight.episode_index import EpisodeIndex
from argmax.replay.hindsight.goal_task import GoalTask
from argmax.replay.rewards import RewardClipper
from argmax.replay.sampling.sampler import Sampling
from argmax.replay.sampling.staged_sampler import StagedSampler
from argmax.replay.settings import HindsightSettings
from argmax.replay.storage.device_arrays import OLDEST
from argmax.replay.storage.frames import CompressedFrames, HostFrames
from argmax.replay.storage.storage import Storage

NONE = -1  # in the place of a row


class HindsightSampler(StagedSampler):
    """Relabels each batch between the choice of its steps and the fetching of their frames. Nothing stored changes.

    A relabelled step and those after it are copied to a small table, where they get their rewards and ends under the
    new goal. The batch's n-step returns, and whatever else reads ahead, are then read again from that table by their
    usual code. Choosing and reading are compiled, and between the two the environment's functions run in Python.
    """

    def __init__(
        self,
        storage: Storage,
        sampling: Sampling,
        device: Device,
        settings: HindsightSettings,
        codec: ObservationCodec,
        rewards: RewardClipper,
    ) -> None:
        super().__init__(storage, sampling, device)
        layout = storage.layout
        work = self.host.workspace
        self.goal_task = GoalTask(codec, layout.rows)
        self._settings = settings
        self._rewards = rewards
        self._index = EpisodeIndex(storage.ring)
        self._work = work
        self._groups = [group for group in sampling.all_groups if group.steps_read]
        self._depth = max(group.steps_read for group in self._groups)
        size = sampling.batch_size * self._depth
        self._uniform = np.zeros((2, sampling.batch_size))  # whether to relabel a sample, and with which goal
        self._goal_rows = np.zeros(sampling.batch_size, np.int64)  # of the steps that achieved the new goals
        self._sources = np.zeros(size, np.int64)  # the row that each row of the small table is a copy of
        fields = {name: np.zeros((size, *field.shape[1:]), field.dtype) for name, field in vars(work.table).items()}
        self._copies = replace(work, table=SimpleNamespace(**fields))
        columns = sampling.columns(layout).items()
        self._observations = [getattr(work.batch, name) for name, column in columns if column.kind == "observations"]
        cpu = Cpu(threads=1)
        seed = derive_seed(sampling.seed, "hindsight")
        draw = Map.of((View.of(self._uniform), stream_formula(seed, View.of(work.batches), self._uniform.shape)))
        self._choose = cpu.load([draw, *self.host.choosing, routine(self._choose_goals)])
        self._read = cpu.load([routine(self._read_again), *self.host.fetching])

    def note(self, steps: Transitions, before: np.ndarray, after: np.ndarray, step: int) -> None:
        ring = self.storage.ring
        if rows := [int(ring.row_of(ring.added + n)) for n in range(len(steps.streams))]:
            # The rewards at the goals count toward the rewards' size, since no real step may ever have got one.
            self._rewards.clip(self.goal_task.note(steps, before, after, rows, step))

    def get_state(self) -> State:
        return super().get_state() | {"hindsight": self.goal_task.get_state()}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.goal_task.set_state(state["hindsight"])
        self._index.clear()

    def sample(self) -> None:
        self._index.catch_up()
        self._choose()
        samples = np.flatnonzero(self._goal_rows >= 0)
        if not len(samples):
            self._read()
            return
        task = self.goal_task
        copies = np.flatnonzero(self._sources >= 0)
        rows = self._sources[copies]
        achieved = task.achieved.read(self._next_observations(np.concatenate([rows, self._goal_rows[samples]])))
        goals = achieved[len(rows) :]
        encoded = task.desired.encode(goals)
        rewards, ends = task.outcomes(rows, achieved[: len(rows)], goals[samples.searchsorted(copies // self._depth)])
        clip = self._rewards.function
        self._copies.table.reward[copies] = clip(rewards) if clip else rewards
        self._copies.table.continues[copies] = ~ends
        self._read()
        for observations in self._observations:
            task.desired.write(observations, samples, encoded)

    def _next_observations(self, rows: np.ndarray) -> np.ndarray:
        layout = self.storage.layout
        frames = self.storage.frames
        assert isinstance(frames, HostFrames | CompressedFrames)
        found = np.empty((len(rows), layout.stack, layout.frame_bytes), np.uint8)
        frames.gather(self._work.table.next_observation[rows], found)
        return found.view(layout.dtype).reshape(len(rows), *layout.shape)

    def _choose_goals(self) -> None:
        """Pick the samples to relabel and their goals, and copy their steps. Demonstrations keep their goals."""
        work = self._work
        for n in in_parallel(work.sampling.batch_size):
            row = work.batch.rows[n]
            self._goal_rows[n] = NONE
            if self._uniform[0, n] < self._settings.share and row >= work.layout.pinned_rows:
                self._goal_rows[n] = self._goal_row(row, self._uniform[1, n])
            else:
                row = NONE
            for ahead in range(self._depth):
                self._sources[n * self._depth + ahead] = row
                if row >= 0:
                    self._copy_step(row, n * self._depth + ahead)
                    row = work.table.following[row]

    def _goal_row(self, row: int, uniform: float) -> Any:
        """The row of the step that achieved the new goal for the step in `row`, among those that are stored by now."""
        index = self._index
        stop = index.length(row)
        start = stop - 1
        if self._settings.strategy == "future":
            start = index.position(row)
        if self._settings.strategy == "episode":
            start = index.first_kept(row, self._work.extent[OLDEST])
        return index.row_at(row, start + int(uniform * (stop - start)))

    def _copy_step(self, row: int, copy: int) -> None:
        layout = self._work.layout
        table = self._work.table
        copies = self._copies.table
        for frame in range(layout.stack):
            copies.next_observation[copy, frame] = table.next_observation[row, frame]
        if layout.action_shape:
            for number in range(layout.action_shape[0]):
                copies.action[copy, number] = table.action[row, number]
        else:
            copies.action[copy] = table.action[row]
        if layout.mask_size:
            for action in range(layout.mask_size):
                copies.next_mask[copy, action] = table.next_mask[row, action]

    def _read_again(self) -> None:
        """Link each relabelled sample's copies up to their end under the new goal, and read the batch from them."""
        copies = self._copies.table
        for n in in_parallel(self._work.sampling.batch_size):
            if self._goal_rows[n] >= 0:
                first = n * self._depth
                copies.following[first + self._depth - 1] = NONE
                for ahead in range(self._depth - 1):
                    goes_on = self._sources[first + ahead + 1] >= 0 and copies.continues[first + ahead] > 0
                    copies.following[first + ahead] = first + ahead + 1 if goes_on else NONE
                for group in self._groups:
                    group.read(self._copies, n, first)
