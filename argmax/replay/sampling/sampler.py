"""What drawing a batch means, on any device."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from argmax.engine.arrays import Array, State
from argmax.engine.feeds import Feed
from argmax.engine.schedules import Schedule
from argmax.replay.sampling.rollouts import RolloutShape
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.sequence_index import Sequencing
from argmax.replay.storage.side_tables import Shapes
from argmax.replay.storage.storage import Storage


@dataclass(frozen=True)
class Prioritization:
    alpha: float
    bonus: float
    demo_bonus: float  # in all
    beta: Schedule


@dataclass(frozen=True)
class Sampling:
    batch_size: int
    gamma: float
    horizons: tuple[int, ...]  # a window of each length starts at each step that is drawn
    seed: int
    demo_rows: int | None = None  # a fixed number of each batch's first rows, or None to let all steps compete
    priorities: Prioritization | None = None
    sequencing: Sequencing | None = None  # if set, `batch_size` counts sequences
    rollout: RolloutShape | None = None  # if set, the rows are not drawn, and follow a course
    future_steps: int = 0  # to read after each step that is drawn
    moving_horizon: Schedule | None = None  # in the place of the first, which is then the longest that it gets
    moving_gamma: Schedule | None = None

    @property
    def steps(self) -> int:
        """Those that an update trains on."""
        return self.batch_size * (self.sequencing.length if self.sequencing else 1)

    def side_shapes(self, layout: Layout) -> Shapes:
        if self.rollout:
            return self.rollout.shapes
        return self.sequencing.shapes(layout) if self.sequencing else {}


@dataclass(frozen=True)
class BatchArrays:
    """The same arrays, filled anew by each draw. Those about the future have one block of rows for each horizon."""

    observations: Array
    actions: Array
    masks: Array  # with no columns if there are no masks
    rewards: Array  # discounted and summed over the window
    discounts: Array  # γ to the window's real length, or 0 if it ends at a terminal
    next_observations: Array  # at the window's end
    next_masks: Array
    rows: Array
    is_demo: Array  # 1 or 0
    weights: Array  # importance weights; 1 without priorities. A sequence has one
    # The rest are empty where they do not apply.
    returns: Array  # of a rollout's steps
    states: Array  # from before each sequence, or from before each of a rollout's steps
    restarts: Array  # 1 for a rollout's step that does not follow the one before it in its sequence
    earlier: Array  # how many steps of each sequence's burn-in there really are
    later: Array  # how many steps really follow its anchor
    horizon: Array  # the first window's length, where that moves
    future_observations: Array  # a block of rows for each step ahead
    future_actions: Array  # that lead to those
    future_is_real: Array  # 0 past the end of the episode's stored steps

    @classmethod
    def allocate(cls, layout: Layout, sampling: Sampling, zeros: Callable[[tuple[int, ...], Any], Array]) -> Self:
        size, sequencing, rollout = sampling.batch_size, sampling.sequencing, sampling.rollout
        now, later = sampling.steps, sampling.steps * len(sampling.horizons)
        around = size * (sequencing.burn_in + sampling.horizons[0]) if sequencing else 0
        state_size = kind.state_size if (kind := sequencing or rollout) else 0
        batch = cls(
            observations=zeros((now + around, *layout.shape), layout.dtype),
            actions=zeros((now,), np.int32),
            masks=zeros((now, layout.mask_size), np.bool_),
            rewards=zeros((later,), np.float32),
            discounts=zeros((later,), np.float32),
            next_observations=zeros((0 if sequencing else later, *layout.shape), layout.dtype),
            next_masks=zeros((later, layout.mask_size), np.bool_),
            rows=zeros((now,), np.int32),
            is_demo=zeros((now,), np.float32),
            weights=zeros((size,), np.float32),
            returns=zeros((size if rollout else 0,), np.float32),
            states=zeros((size, state_size), np.float32),
            restarts=zeros((size if rollout and state_size else 0,), np.float32),
            earlier=zeros((size if sequencing else 0,), np.int32),
            later=zeros((size if sequencing else 0,), np.int32),
            horizon=zeros((1 if sampling.moving_horizon else 0,), np.float32),
            future_observations=zeros((now * sampling.future_steps, *layout.shape), layout.dtype),
            future_actions=zeros((now * sampling.future_steps,), np.int32),
            future_is_real=zeros((now * sampling.future_steps,), np.float32),
        )
        batch.weights.fill(1)
        return batch


class Sampler(ABC):
    """Updates come between `prepare` and `finish`.

    Attributes:
        feed: The part of each update that fills `batch`, and sets its priorities from the output `errors`.
    """

    storage: Storage
    batch: BatchArrays
    feed: Feed

    @abstractmethod
    def prepare(self) -> None:
        """Take in the steps that were stored since the last draw."""

    def finish(self) -> None:  # noqa: B027
        """What is left for the host to do."""

    @abstractmethod
    def seek(self, draws: int) -> None:
        """Go on as after that many draws."""

    @abstractmethod
    def get_state(self) -> State:
        """The priorities."""

    @abstractmethod
    def set_state(self, state: State) -> None:
        """Call once the storage is back."""
