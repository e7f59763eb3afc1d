"""When updates and target syncs are due. It follows from the steps alone, however many environments take them."""

import math
from dataclasses import dataclass

import numpy as np

from argmax.agents.settings.config import AgentConfig
from argmax.engine.plan.formulas import Term
from argmax.engine.schedules import CURVES, Schedule

NEVER = 2**62  # steps


@dataclass(frozen=True)
class UpdateSchedule:
    first: int  # the step of the first update
    every: int
    burst: int  # updates each time
    sync_every: int
    pretrain_updates: int

    @staticmethod
    def of(config: AgentConfig) -> "UpdateSchedule":
        agent = config.agent
        if rollout := agent.rollout:
            return UpdateSchedule(rollout.size, rollout.size, rollout.epochs * rollout.minibatches, rollout.size, 0)
        return UpdateSchedule(
            first=math.ceil(max(agent.learning_starts, 1) / agent.train_every) * agent.train_every,
            every=agent.train_every,
            burst=agent.updates_per_train,
            sync_every=NEVER if agent.target_sync_every == "update" else agent.target_sync_every,
            pretrain_updates=config.demos.pretrain_updates if config.demos else 0,
        )

    def updates_between(self, done: int, end: int) -> int:
        """How many fall due after the step `done`, up to and including `end`."""
        return self.burst * max(end // self.every - max(done, self.first - 1) // self.every, 0)

    def updates_by(self, step: int) -> int:
        """How many there have been by then, with those of pretraining."""
        return self.pretrain_updates + self.updates_between(0, step)

    def next_update(self, step: int) -> int:
        """The first step after this one at which updates are due."""
        return max(step + self.every - step % self.every, self.first)

    def next_sync(self, step: int) -> int:
        return step + self.sync_every - step % self.sync_every

    def syncs_at(self, step: int) -> bool:
        return step % self.sync_every == 0

    def step_of(self, update: Term) -> Term:
        """The step at which an update happens, given how many came before it."""
        since = update - self.pretrain_updates
        return (since >= 0) * (self.first + np.floor(since / self.burst) * self.every)

    def ramp(self, start: float, end: float | None, steps: int | None, curve: str = "linear") -> Schedule:
        """A schedule over steps, as a function of the updates so far. Without an `end` it is constant."""
        return _Ramp(self, start, end, steps, curve)


@dataclass(frozen=True)
class _Ramp:
    timetable: UpdateSchedule
    start: float
    end: float | None
    steps: int | None
    curve: str

    def __call__(self, update: Term) -> Term:
        if self.end is None or self.steps is None:
            return self.start
        return CURVES[self.curve](self.start, self.end, self.steps, self.timetable.step_of(update))
