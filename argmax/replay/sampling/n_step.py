"""A batch's arrays for an n-step return: the summed rewards, the discount, and the observation to bootstrap from."""

from dataclasses import dataclass

import numpy as np

from argmax.engine.schedules import Schedule
from argmax.replay.sampling.columns import Column, ColumnGroup, action_column
from argmax.replay.sampling.row_sampling import Workspace, n_step_return
from argmax.replay.storage.layout import Layout


@dataclass(frozen=True)
class NStepWindow(ColumnGroup):
    """Adds `rewards`, `discounts`, `next_observations` and `next_masks` to a batch, for n-step returns.

    Attributes:
        horizon: The number of steps, n. With a `schedule`, the largest value that n takes.
        prefix: Text to put before the columns' names, so that a batch can have returns for several n.
        schedule: Gives n from the number of updates so far. The batch then has it as the column `horizon`.
        has_observations: Whether to add `next_observations`. False if the batch's observations reach far enough ahead.
        has_last_rows: Whether to add `last_rows`, the table's row of the last step within each return.
    """

    horizon: int
    prefix: str = ""
    schedule: Schedule | None = None
    has_observations: bool = True
    has_last_rows: bool = False

    @property
    def steps_read(self) -> int:
        return self.horizon

    def columns(self, layout: Layout, steps: int) -> dict[str, Column]:
        columns = {
            "rewards": Column((steps,), kind="rewards"),
            "discounts": Column((steps,)),
            "next_masks": Column((steps, layout.mask_size), np.bool_),
        }
        if self.has_observations:
            columns["next_observations"] = Column((steps,), kind="observations")
        if self.has_last_rows:
            columns["last_rows"] = Column((steps,), np.int32, limit=steps)
        if self.schedule:
            columns["horizon"] = Column((1,), limit=self.horizon + 1, schedule=self.schedule)
        return {self.prefix + name: column for name, column in columns.items()}

    def read(self, work: Workspace, n: int, row: int) -> None:
        horizon = int(getattr(work.batch, self.prefix + "horizon")[0]) if self.schedule else self.horizon
        rewards = getattr(work.batch, self.prefix + "rewards")
        discounts = getattr(work.batch, self.prefix + "discounts")
        last = n_step_return(work, rewards, discounts, n, row, horizon)
        if self.has_last_rows:
            getattr(work.batch, self.prefix + "last_rows")[n] = last
        if self.has_observations:
            slots = getattr(work.slots, self.prefix + "next_observations")
            for frame in range(work.layout.stack):
                slots[n, frame] = work.table.next_observation[last, frame]
        if work.layout.mask_size:
            masks = getattr(work.batch, self.prefix + "next_masks")
            for action in range(work.layout.mask_size):
                masks[n, action] = work.table.next_mask[last, action]


@dataclass(frozen=True)
class FutureSteps(ColumnGroup):
    """Adds the next `count` steps of each sample to a batch, one by one, for learning a model of the environment.

    The steps stop at a terminal, at the episode's end, and at the environment's newest step. The last real step is then
    repeated, with `future_is_real` at 0.
    """

    count: int

    @property
    def steps_read(self) -> int:
        return self.count

    def columns(self, layout: Layout, steps: int) -> dict[str, Column]:
        return {
            "future_observations": Column((self.count, steps), kind="observations"),
            "future_actions": action_column(layout, self.count, steps),
            "future_is_real": Column((self.count, steps), limit=2),
        }

    def read(self, work: Workspace, n: int, row: int) -> None:
        is_real = 1
        for ahead in range(self.count):
            if work.layout.action_shape:
                for number in range(work.layout.action_shape[0]):
                    work.batch.future_actions[ahead, n, number] = work.table.action[row, number]
            else:
                work.batch.future_actions[ahead, n] = work.table.action[row]
            work.batch.future_is_real[ahead, n] = is_real
            for frame in range(work.layout.stack):
                work.slots.future_observations[ahead, n, frame] = work.table.next_observation[row, frame]
            is_real = work.table.following[row] >= 0
            row = work.table.following[row] if is_real else row
