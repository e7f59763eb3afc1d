"""When updates and target syncs are due. It follows from the steps alone, however many environments take them."""

import math

import numpy as np

from argmax.agents.settings import AgentSettings
from argmax.engine.plan.formulas import Term
from argmax.engine.schedules import Schedule, linear


class Timetable:
    def __init__(self, settings: AgentSettings, pretrain_updates: int) -> None:
        self._every, self._burst, self.pretrain_updates = (
            settings.train_every,
            settings.updates_per_train,
            pretrain_updates,
        )
        self._first = math.ceil(max(settings.learning_starts, 1) / self._every) * self._every
        self._sync_every = settings.target_sync_every

    def updates_at(self, step: int) -> int:
        return self._burst if step >= self._first and step % self._every == 0 else 0

    def syncs_at(self, step: int) -> bool:
        return step % self._sync_every == 0

    def step_of(self, update: Term) -> Term:
        """The step at which an update happens, given how many came before it."""
        since = update - self.pretrain_updates
        return (since >= 0) * (self._first + np.floor(since / self._burst) * self._every)

    def linear(self, start: float, end: float | None, steps: int | None) -> Schedule:
        """A schedule over steps, as a function of the updates so far. Without an `end` it is constant."""
        if end is None or steps is None:
            return lambda update: start
        return lambda update: linear(start, end, steps, self.step_of(update))
