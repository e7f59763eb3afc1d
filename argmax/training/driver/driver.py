"""`Driver`: the one training loop. It takes an agent through its phases, and pauses for periodic tasks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from argmax.training.driver.signals import Interruption
from argmax.training.logs.progress import Progress

Unit = Literal["updates", "steps"]
Row = dict[str, float]
"""One line of the log: each metric's value by its name."""


class Phase(ABC):
    """A stage of training that is counted in one unit: pretraining in updates, or stepping in steps.

    Attributes:
        end: The count at which the phase is over.
    """

    unit: Unit
    end: int

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of steps or updates, by this phase's unit, that the agent has made so far."""

    @abstractmethod
    def advance(self, until: int, progress: Progress, interrupted: Interruption) -> Row:
        """Train until the phase's count reaches `until`, or a signal comes. Returns the metrics of this stretch."""


@dataclass
class Pause:
    """A moment between two stretches of training, at which the periodic tasks run.

    Attributes:
        row: The metrics of the stretch that has just ended, to which tasks may add. Empty at the start of a phase.
        is_finished: Tells whether the whole run has reached its goal.
        stop_requested: A task sets this to end the training here.
    """

    phase: Phase
    row: Row
    progress: Progress
    interrupted: Interruption
    is_finished: Callable[[], bool]
    stop_requested: bool = False

    @property
    def is_last(self) -> bool:
        """Whether the training ends at this pause, other than by a signal."""
        return self.stop_requested or self.is_finished()


class PeriodicTask(ABC):
    """Something to do between stretches of training, such as logging, evaluating or saving.

    Attributes:
        every: For each unit, the interval at which the training must pause for it. 0 is never.
    """

    every: Mapping[Unit, int] = {}

    @abstractmethod
    def run(self, pause: Pause) -> None:
        """Do the task's work. The driver calls this at every pause, including those that other tasks asked for."""

    def is_due(self, pause: Pause) -> bool:
        """Whether the pause is at a multiple of this task's own interval."""
        every = self.every.get(pause.phase.unit, 0)
        return every > 0 and pause.phase.count > 0 and pause.phase.count % every == 0


class Driver:
    """The training loop. It runs phases in turn, and the periodic tasks at each one's start and after each stretch.

    Args:
        is_finished: Tells whether the whole run has reached its goal, which may be before its phases end.
        show_progress: Whether to show progress on standard error.

    Attributes:
        latest_row: The metrics of the latest stretch of training.
    """

    def __init__(
        self, tasks: Sequence[PeriodicTask], show_progress: bool, is_finished: Callable[[], bool] = lambda: False
    ) -> None:
        self.latest_row: Row = {}
        self._tasks = tasks
        self._show_progress = show_progress
        self._is_finished = is_finished

    def run(self, phases: Sequence[Phase], interrupted: Interruption) -> None:
        """Train until the last phase is over, the run is finished, a task stops it, or a signal comes."""
        for phase in phases:
            if not self._run_phase(phase, interrupted):
                return

    def _run_phase(self, phase: Phase, interrupted: Interruption) -> bool:
        """Run one phase with its pauses. Returns whether training should go on to the next phase."""
        row: Row = {}
        with Progress(phase.count, phase.end, phase.unit, self._show_progress) as progress:
            while True:
                pause = Pause(phase, row, progress, interrupted, self._is_finished)
                with progress.paused():
                    for task in self._tasks:
                        task.run(pause)
                if interrupted or pause.is_last:
                    return False
                if phase.count >= phase.end:
                    return True
                row = phase.advance(self._next_pause(phase), progress, interrupted)
                self.latest_row = row

    def _next_pause(self, phase: Phase) -> int:
        """The count at which a task is next due, or the phase's end if that comes first."""
        intervals = filter(None, (task.every.get(phase.unit) for task in self._tasks))
        return min([phase.end, *(phase.count + every - phase.count % every for every in intervals)])
