"""How an algorithm asks a replay for more than the usual arrays, without the replay's knowing who asks.

A `ColumnGroup` declares the extra arrays (side tables) that it stores beside the steps, and the arrays (columns) that
it adds to each batch.
"""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from argmax.engine.schedules import Schedule
from argmax.replay.sampling.row_sampling import Workspace, read_observation, read_step, sample_batch
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.side_tables import Recorder, Shapes, SideTables


@dataclass(frozen=True)
class Column:
    """The declaration of one array in a batch: its shape, its type, and how it is filled.

    Attributes:
        shape: The array's shape. For observations, only the axes before an observation's own: the sampling code writes
            their frames' indices in the frame store to `work.slots.NAME`, and the sampler fetches the frames.
        kind: What an update does to the column first. It decodes "observations" into the network's input, scales
            "rewards", and takes a "plain" column as it is.
        limit: If set, the column holds whole numbers from 0 to below this.
        side_table: If set, the sampler fills the column with rows of the side table of this name: an extra array that
            is stored beside the replay's steps.
        rows_from: The column that says which rows of `side_table` to take.
        schedule: If set, the sampler fills the column with this function of the number of updates so far.
    """

    shape: tuple[int, ...]
    dtype: DTypeLike = np.float32
    kind: Literal["observations", "rewards", "plain"] = "plain"
    limit: int | None = None
    side_table: str | None = None
    rows_from: str = "rows"
    schedule: Schedule | None = None


def action_column(layout: Layout, *rows: int) -> Column:
    """Declare a batch's array of actions, whose shape is the sizes in `rows` followed by one action's shape."""
    return Column((*rows, *layout.action_shape), layout.action_dtype, limit=layout.action_limit)


class ColumnGroup:
    """The base class for adding named arrays (columns) to a replay's batches.

    A group may also store extra arrays (side tables) beside the steps, to fill them from. A subclass overrides only the
    methods that it needs.
    """

    @property
    def steps_read(self) -> int:
        """The most steps, from the sampled one on, whose outcomes `read` takes from the table. 0 if it takes none.

        Hindsight replay calls `read` again for such a group, with a table of just those steps under their new goal. Of
        its fields, `observation`, `mask` and `back` are blank, and its rows are not those of the side tables.
        """
        return 0

    def side_tables(self, layout: Layout) -> Shapes:
        """The shape and type of each extra array that this group stores and saves beside the steps, by name."""
        return {}

    def recorders(self, side: SideTables) -> list[Recorder]:
        """Make the objects that fill this group's extra arrays, in `side`, as each step is stored."""
        return []

    def columns(self, layout: Layout, steps: int) -> dict[str, Column]:
        """The arrays to add to a batch that trains on this many steps, by name."""
        return {}

    def read(self, work: Workspace, n: int, row: int) -> None:
        """Fill this group's arrays for step `n` of the batch, from the step in `row` of the replay's table.

        It is compiled into a kernel, so it may use only what `engine/plan/translation.py` allows.
        """


class SamplingScheme(ColumnGroup):
    """Picks the stored steps that a batch is made of, and may add arrays to it. This base class picks single steps.

    Attributes:
        samples_some_rows: Whether only the steps that `can_sample` names may start a sample.
    """

    samples_some_rows = False

    @property
    def steps_in_sample(self) -> int:
        """How many steps to train on there are in each of a batch's samples."""
        return 1

    def sample(self, work: Workspace) -> None:
        """Pick a batch's steps and fill its arrays, except for the frames and whatever else the sampler fills.

        It is compiled into a kernel. With priorities, samples of the same stored step must be neighbours in the batch,
        as those of `sample_row` are.
        """
        sample_batch(work)

    def read_sample(self, work: Workspace, n: int, row: int, count: int) -> None:
        """Fill the arrays of sample `n` of a batch's `count`, which starts at the step in the table's `row`.

        It is compiled into a kernel.
        """
        read_step(work, n, row)
        read_observation(work, n, row)

    def can_sample(self, side: SimpleNamespace, row: Any) -> Any:
        """1 if a sample may start at the step in the table's `row`, and otherwise 0.

        `side` has the extra arrays that are stored beside the steps. This is compiled into a kernel, and also called
        with NumPy arrays and a slice of rows.
        """
        return 1
