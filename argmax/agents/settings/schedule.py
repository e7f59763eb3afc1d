"""`UpdateSchedule`: when updates and target syncs are due, by the count of steps over all environments together."""

import math
from dataclasses import dataclass

import numpy as np

from argmax.engine.plan.formulas import Term
from argmax.engine.schedules import CURVES, Schedule, linear

NEVER = 2**62  # an interval that no run reaches


@dataclass(frozen=True)
class UpdateSchedule:
    """The environment steps at which updates and target syncs are due.

    Attributes:
        first: The step of the first update.
        every: The steps between one burst of updates and the next.
        burst: The updates in each burst.
        sync_every: The steps between syncs of the target network.
        pretrain_updates: The updates that come before the first step.
        pretrain_sync_every: The updates between syncs of the target network during pretraining.
    """

    first: int
    every: int
    burst: int
    sync_every: int
    pretrain_updates: int = 0
    pretrain_sync_every: int = NEVER

    def updates_between(self, done: int, end: int) -> int:
        """How many updates fall due after the step `done`, up to and including the step `end`."""
        return self.burst * max(end // self.every - max(done, self.first - 1) // self.every, 0)

    def updates_by(self, step: int) -> int:
        """How many updates there have been by this step, counting those of pretraining."""
        return self.pretrain_updates + self.updates_between(0, step)

    def next_update(self, step: int) -> int:
        """The first step after this one at which updates are due."""
        return max(step + self.every - step % self.every, self.first)

    def next_sync(self, step: int) -> int:
        """The first step after this one at which the target network is synced."""
        return step + self.sync_every - step % self.sync_every

    def syncs_at(self, step: int) -> bool:
        """Whether the target network is synced at this step."""
        return step % self.sync_every == 0

    def step_of(self, update: Term) -> Term:
        """The environment step at which an update happens, given how many updates came before it. 0 in pretraining."""
        since = update - self.pretrain_updates
        return (since >= 0) * (self.first + np.floor(since / self.burst) * self.every)

    def ramp(self, start: float, end: float | None, steps: int | None, curve: str = "linear") -> Schedule:
        """A value that moves from `start` to `end` over `steps` environment steps, as a function of the update count.

        Without an `end` or `steps`, it stays at `start`.
        """
        return _Ramp(self, start, end, steps, curve)

    def fall_to_zero(self, start: float, steps: int) -> Schedule:
        """A value that falls linearly to 0 over `steps` environment steps, as a function of the update count.

        It never stays there. After `steps`, it has the value that a fall twice as long would have, and so on.
        """
        return _RepeatedFall(self, start, steps)


@dataclass(frozen=True)
class _RepeatedFall:
    schedule: UpdateSchedule
    start: float
    steps: int

    def __call__(self, update: Term) -> Term:
        step = self.schedule.step_of(update)
        # Half a step is taken off so that no rounding decides which fall a step belongs to.
        lengths = np.maximum((step - 0.5) / self.steps, 0.75)
        doublings = np.floor(np.log(lengths) / math.log(2)) + 1
        stretch = np.floor(np.exp(doublings * math.log(2)) + 0.5)
        return linear(self.start, 0.0, self.steps, step / stretch)


@dataclass(frozen=True)
class _Ramp:
    schedule: UpdateSchedule
    start: float
    end: float | None
    steps: int | None
    curve: str

    def __call__(self, update: Term) -> Term:
        if self.end is None or self.steps is None:
            return self.start
        return CURVES[self.curve](self.start, self.end, self.steps, self.schedule.step_of(update))
