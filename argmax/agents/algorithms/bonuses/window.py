"""The single steps within each sample's n-step return, each of which has a bonus of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from argmax.agents.algorithms.recurrent import SequenceBatch
from argmax.agents.learning.batch import Batch
from argmax.engine.chainer_loader import F, Variable
from argmax.engine.frontend.functions import greater
from argmax.replay.sampling.columns import Column, ColumnGroup, action_column
from argmax.replay.sampling.row_sampling import Workspace
from argmax.replay.storage.layout import Layout

WINDOW = "window_"  # the prefix of the columns that `WindowSteps` adds


@dataclass(frozen=True)
class WindowSteps(ColumnGroup):
    """Adds each step of a sample's n-step window to a batch, in columns of the shape (n, batch, ...).

    `window_factors` is what each step's reward is multiplied by in the return. It is 0 after the window's end, where
    the last step is repeated.

    Attributes:
        horizon: The largest value that n takes.
        has_observations: False if the batch's own observations reach far enough ahead, as those of sequences do.
    """

    horizon: int
    has_observations: bool

    @property
    def steps_read(self) -> int:
        return self.horizon

    def columns(self, layout: Layout, steps: int) -> dict[str, Column]:
        shape = (self.horizon, steps)
        columns = {
            "factors": Column(shape),
            "actions": action_column(layout, *shape),
            "rewards": Column(shape, kind="rewards"),
            "discounts": Column(shape),
            "next_masks": Column((*shape, layout.mask_size), np.bool_),
        }
        if self.has_observations:
            columns["next_observations"] = Column(shape, kind="observations")
        return {WINDOW + name: column for name, column in columns.items()}

    def read(self, work: Workspace, n: int, row: int) -> None:
        table = work.table
        batch = work.batch
        horizon = int(batch.horizon[0]) if work.sampling.window.schedule else self.horizon
        gamma = work.gamma[0] if work.sampling.gamma_schedule else work.sampling.gamma
        factor = 1.0
        for ahead in range(self.horizon):
            batch.window_factors[ahead, n] = factor
            batch.window_rewards[ahead, n] = table.reward[row]
            batch.window_discounts[ahead, n] = gamma * table.continues[row]
            if work.layout.action_shape:
                for number in range(work.layout.action_shape[0]):
                    batch.window_actions[ahead, n, number] = table.action[row, number]
            else:
                batch.window_actions[ahead, n] = table.action[row]
            if work.layout.mask_size:
                for action in range(work.layout.mask_size):
                    batch.window_next_masks[ahead, n, action] = table.next_mask[row, action]
            if self.has_observations:
                for frame in range(work.layout.stack):
                    work.slots.window_next_observations[ahead, n, frame] = table.next_observation[row, frame]
            goes_on = table.following[row] >= 0 and ahead + 1 < horizon
            factor = factor * gamma if goes_on else 0.0
            row = table.following[row] if goes_on else row


class SingleSteps(NamedTuple):
    """The steps that a batch's returns are made of.

    Attributes:
        batch: The steps, each with a window of 1. The sampled ones come first. Its `weights` are 0 for padding, and
            otherwise 1.
        summed: Turns a reward for each of these steps into the discounted sum over each sample's window.
    """

    batch: Batch
    summed: Callable[[Variable], Variable]


def single_steps(batch: Batch, burn_in: int) -> SingleSteps:
    """Take apart a batch's n-step windows. `burn_in` is the length of that of its sequences, if it has any."""
    is_real = greater(batch.weights, batch.weights * 0)
    window = {name.removeprefix(WINDOW): x for name, x in batch.columns.items() if name.startswith(WINDOW)}
    if not window:
        return SingleSteps(replace(batch, weights=is_real, one_step=None), lambda rewards: rewards)
    factors = window.pop("factors")
    horizon, rows = factors.shape
    window["weights"] = greater(factors, factors * 0) * is_real
    window["is_demo"] = F.broadcast_to(batch.is_demo, factors.shape)
    window["rows"] = F.broadcast_to(batch.rows, factors.shape)
    if batch.masks is not None:
        window["masks"] = F.concat([batch.masks[None], window["next_masks"][:-1]], axis=0)

    # The windows of a sequence's steps overlap, so only that of its last step adds any. `added` is how many steps each
    # further place in the windows adds.
    added = len(batch.columns["states"]) if isinstance(batch, SequenceBatch) else rows
    fields = {name: F.concat([x[0], _joined(x[1:, -added:])], axis=0) for name, x in window.items()}
    count = len(fields["weights"])
    if isinstance(batch, SequenceBatch):
        observations = batch.sequences.observations[burn_in * added :]
        fields["next_observations"] = observations[added : added + count]
    else:
        observations = F.concat([batch.observations, fields["next_observations"]], axis=0)

    def summed(rewards: Variable) -> Variable:
        return F.sum(F.stack([rewards[ahead * added :][:rows] for ahead in range(horizon)]) * factors, axis=0)

    return SingleSteps(Batch(observations=observations[:count], **fields), summed)  # type: ignore[arg-type]


def _joined(x: Variable) -> Variable:
    return F.reshape(x, (-1, *x.shape[2:]))
