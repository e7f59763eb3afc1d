"""The two phases of training: updates on logged data alone, and then steps in the environments."""

import time

from argmax.agents.learning.learner import Learner
from argmax.training.driver.driver import Phase, Row
from argmax.training.driver.signals import Interruption
from argmax.training.driver.step_loop import StepLoop
from argmax.training.logs.episode_returns import Episode, episode_metrics
from argmax.training.logs.progress import Progress

UPDATES_BETWEEN_SIGNAL_CHECKS = 8


class Pretraining(Phase):
    """The phase of updates before the first step. For a run with no environment, it is the whole training."""

    unit = "updates"

    def __init__(self, learner: Learner) -> None:
        self.end = learner.schedule.pretrain_updates
        self._learner = learner

    @property
    def count(self) -> int:
        return self._learner.updates

    def advance(self, until: int, progress: Progress, interrupted: Interruption) -> Row:
        learner = self._learner
        while learner.updates < until:
            learner.pretrain(min(UPDATES_BETWEEN_SIGNAL_CHECKS, until - learner.updates))
            progress.update(learner.updates)
            if interrupted:
                break
        return {"step": learner.steps, "updates": learner.updates, **learner.take_metrics()}


class Stepping(Phase):
    """The phase of steps in the environments, up to the step `end`, with the updates that fall due along the way.

    Attributes:
        episodes: The episodes that ended in the latest stretch.
    """

    unit = "steps"

    def __init__(self, loop: StepLoop, end: int) -> None:
        self.end = end
        self.episodes: list[Episode] = []
        self._loop = loop

    @property
    def count(self) -> int:
        return self._loop.learner.steps

    def advance(self, until: int, progress: Progress, interrupted: Interruption) -> Row:
        learner = self._loop.learner
        first = learner.steps
        started = time.monotonic()
        ended = self._loop.episode_stats.episodes
        self.episodes = []
        for _ in self._loop.until(until, interrupted, self.end):
            if ended:
                self.episodes += ended
                progress.add_episodes(ended)
                ended.clear()
            progress.update(learner.steps)
            if interrupted:
                break
        row = {"step": learner.steps, "updates": learner.updates, **episode_metrics(self.episodes)}
        row |= self._loop.take_metrics()
        row["steps_per_second"] = (learner.steps - first) / max(time.monotonic() - started, 1e-9)
        return row


def remaining_phases(learner: Learner, stepping: Stepping | None) -> list[Phase]:
    """The phases that a learner has yet to go through. `stepping` is None if there is no environment."""
    phases: list[Phase] = [] if learner.steps else [Pretraining(learner)]
    return [*phases, stepping] if stepping else phases
