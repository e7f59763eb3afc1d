"""How an algorithm asks a replay for more than the usual arrays, without the replay's knowing who asks.

A `ColumnGroup` declares the side tables that it stores beside the steps, and the columns that it adds to each batch.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from argmax.engine.schedules import Schedule
from argmax.replay.sampling.routines import Workspace, sample_steps
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.side_tables import Recorder, Shapes, SideTables


@dataclass(frozen=True)
class Column:
    """One of a batch's arrays.

    Attributes:
        shape: For observations, only the axes before an observation's own. A routine then writes the slots of their
            frames to `work.slots.NAME`, and the sampler fetches the frames.
        kind: An update decodes `observations` as the network takes them, and scales `rewards`.
        limit: If set, the column holds whole numbers from 0 to below this.
        side_table: If set, the sampler fills the column with rows of the side table of this name.
        rows_from: The column that says which rows those are.
        schedule: If set, the sampler fills the column with this function of the number of updates so far.
    """

    shape: tuple[int, ...]
    dtype: Any = np.float32
    kind: Literal["observations", "rewards", "plain"] = "plain"
    limit: int | None = None
    side_table: str | None = None
    rows_from: str = "rows"
    schedule: Schedule | None = None


def action_column(layout: Layout, *rows: int) -> Column:
    """A column of actions, with these axes before an action's own."""
    return Column((*rows, *layout.action_shape), layout.action_dtype, limit=layout.action_limit)


class ColumnGroup:
    """Some columns of a batch, with whatever must be stored to fill them. Every method is optional."""

    def side_tables(self, layout: Layout) -> Shapes:
        """The arrays to store beside the replay's table, and to save with it."""
        return {}

    def recorders(self, side: SideTables) -> list[Recorder]:
        """What fills those side tables as steps are stored."""
        return []

    def columns(self, layout: Layout, steps: int) -> dict[str, Column]:
        """The columns to add to a batch that trains on this many steps, by name."""
        return {}

    def read(self, work: Workspace, n: int, row: int) -> None:
        """Fill the columns for the batch's step `n`, which is the table's `row`.

        It is compiled as a routine, so it may use only what `engine/plan/translation.py` allows.
        """


class Scheme(ColumnGroup):
    """The column group that also decides which rows a batch has. This one samples independent steps.

    Attributes:
        samples_some_rows: Whether only the rows that `can_sample` names may start a sample.
    """

    samples_some_rows = False

    @property
    def steps_in_sample(self) -> int:
        """How many consecutive steps each sample brings to train on."""
        return 1

    def sample(self, work: Workspace) -> None:
        """Fill in all of a batch but its frames and the columns that the sampler fills. It is compiled as a routine."""
        sample_steps(work)

    def can_sample(self, side: Any, row: Any) -> Any:
        """1 if a sample may start at the table's `row`, and otherwise 0, given the side tables.

        It is compiled as a routine, and also called with NumPy arrays and a slice of rows.
        """
        return 1
