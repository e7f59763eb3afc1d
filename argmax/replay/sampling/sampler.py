"""What a batch is, and the interface of the samplers that fill one on any device."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, State
from argmax.engine.feeds import Feed
from argmax.engine.schedules import Schedule
from argmax.envs.base import Transitions
from argmax.replay.sampling.columns import Column, ColumnGroup, SamplingScheme, action_column
from argmax.replay.sampling.n_step import NStepWindow
from argmax.replay.storage.device_arrays import DeviceStorage
from argmax.replay.storage.frames import FrameStore
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.side_tables import Shapes, SideTables
from argmax.replay.storage.storage import PinnedSteps, Storage

BatchArrays = dict[str, Array]
"""A batch's arrays by name, such as `actions`. Each sampling fills the same arrays anew."""


@dataclass(frozen=True)
class Prioritization:
    """The constants of prioritized replay. A step's priority is `(error + bonus) ** alpha`.

    Attributes:
        pinned_bonus: Takes the place of `bonus` for a pinned step: one that is never evicted, such as a demonstration.
        beta: Gives the exponent of the importance weights from the number of updates so far.
    """

    alpha: float
    bonus: float
    pinned_bonus: float
    beta: Schedule


@dataclass(frozen=True)
class Sampling:
    """Says how batches are sampled, and which named arrays (columns) they have.

    Attributes:
        batch_size: The samples in a batch. The scheme may make each of them several steps.
        window: The columns of each step's n-step return.
        groups: The columns that an algorithm adds.
        pinned_samples: How many samples at the start of a batch are pinned steps (the demonstrations, which are never
            evicted). With None, all steps share one pool.
        gamma_schedule: Takes the place of `gamma`, as a function of the number of updates so far.
    """

    batch_size: int
    gamma: float
    seed: int
    window: NStepWindow
    groups: tuple[ColumnGroup, ...] = ()
    scheme: SamplingScheme = field(default_factory=SamplingScheme)
    priorities: Prioritization | None = None
    pinned_samples: int | None = None
    gamma_schedule: Schedule | None = None

    @property
    def steps(self) -> int:
        """How many steps an update trains on."""
        return self.batch_size * self.scheme.steps_in_sample

    @property
    def all_groups(self) -> tuple[ColumnGroup, ...]:
        """All that adds arrays to a batch: the n-step return, the algorithms' groups, and the sampling scheme."""
        return (self.window, *self.groups, self.scheme)

    @property
    def shares_one_pool(self) -> bool:
        """Whether demonstrations compete with the agent's own steps, and have no fixed share of a batch."""
        return self.pinned_samples is None

    def columns(self, layout: Layout) -> dict[str, Column]:
        """The declaration of every array in a batch, by name. The sampling scheme may replace a usual one."""
        columns = {
            "observations": Column((self.steps,), kind="observations"),
            "actions": action_column(layout, self.steps),
            "masks": Column((self.steps, layout.mask_size), np.bool_),
            "rows": Column((self.steps,), np.int32, limit=self.steps),  # where in the table each step lies
            "is_pinned": Column((self.steps,), limit=2),
            "weights": Column((self.batch_size,)),  # importance weights, which stay 1 without priorities
        }
        for group in self.all_groups:
            columns |= group.columns(layout, self.steps)
        return columns

    def side_tables(self, layout: Layout) -> Shapes:
        """The shape and type of every extra array that these batches need stored beside the steps, by name."""
        return {name: shape for group in self.all_groups for name, shape in group.side_tables(layout).items()}

    def make_storage(self, layout: Layout, frames: FrameStore, pinned: PinnedSteps = ()) -> Storage:
        """Make a replay's storage, with the extra arrays that these batches need.

        It starts with the `pinned` steps, such as demonstrations, and never evicts those.
        """
        side = SideTables(self.side_tables(layout))
        recorders = [recorder for group in self.all_groups for recorder in group.recorders(side)]
        return Storage(layout, frames, side, recorders, pinned)

    def allocate(self, layout: Layout, zeros: Callable[[tuple[int, ...], Any], Array]) -> BatchArrays:
        """Allocate the arrays of one batch with `zeros(shape, dtype)`. The importance weights start at 1."""
        batch = {}
        for name, column in self.columns(layout).items():
            if column.kind == "observations":
                batch[name] = zeros((*column.shape, *layout.shape), layout.dtype)
            else:
                batch[name] = zeros(column.shape, column.dtype)
        batch["weights"].fill(1)
        return batch


class Sampler(ABC):
    """Fills a batch from a storage before each update, and sets the priorities after it.

    One or more runs of `feed` come between a call of `prepare` and one of `finish`: just one if `feed.needs_host`.

    Attributes:
        feed: The operations that fill `batch` before an update, and set the priorities from its output `errors`.
    """

    storage: Storage
    batch: BatchArrays
    feed: Feed

    @abstractmethod
    def prepare(self) -> None:
        """Make the steps that were stored since the last batch available for sampling. Call this before an update."""

    def note(self, steps: Transitions, before: np.ndarray, after: np.ndarray, step: int) -> None:  # noqa: B027
        """Take what the storage does not keep from steps that are about to be stored. Most samplers need nothing.

        `before` and `after` are their observations in the stored form, and `step` is the run's count, for messages. A
        sampler that overrides this can have no `device_storage`.
        """

    def finish(self) -> None:  # noqa: B027
        """After an update, set a host replay's priorities from the errors on the GPU. Other samplers do nothing."""

    def device_storage(self) -> DeviceStorage | None:
        """The replay's contents as arrays that the update's device can write. None if only Python can store steps."""
        return None

    @abstractmethod
    def seek(self, batches: int) -> None:
        """Set the random numbers and the schedules to where they are after this many batches."""

    @abstractmethod
    def get_state(self) -> State:
        """The priorities of the replay's steps, for a checkpoint. The state is empty if sampling needs none."""

    @abstractmethod
    def set_state(self, state: State) -> None:
        """Restore the priorities from a checkpoint. The storage's contents must be restored first."""
