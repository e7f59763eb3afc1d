"""The periodic tasks of a run with a folder: logging, evaluating, sending to trackers and saving."""

from collections.abc import Callable, Sequence

from argmax.agents.agent import Agent
from argmax.config.schema import RunConfig
from argmax.storage.metrics_file import LOG_FILES
from argmax.training.driver.driver import Pause, PeriodicTask
from argmax.training.evaluation.best_policy import BestPolicy
from argmax.training.evaluation.evaluator import Evaluator
from argmax.training.health.names import RANDOM_RETURN
from argmax.training.health.vital_signs import VitalSigns
from argmax.training.logs.metrics import MetricsLog
from argmax.training.logs.tracking import Tracking

UPDATES_BETWEEN_LINES = 100  # the log's interval during pretraining


def position_of(agent: Agent) -> str:
    """How far an agent has come, for a message: "step 5,000", or before its first step "update 200"."""
    return f"update {agent.updates:,}" if agent.updates and not agent.steps else f"step {agent.steps:,}"


class EvaluationTask(PeriodicTask):
    """Evaluates the policy at intervals and at the run's end, logs the scores, and keeps the best policy."""

    def __init__(
        self,
        agent: Agent,
        config: RunConfig,
        evaluator: Evaluator,
        best: BestPolicy,
        log: MetricsLog,
        vital_signs: VitalSigns,
    ) -> None:
        if evaluator.has_work:
            self.every = {"steps": config.eval.every, "updates": config.eval.every_updates}
        self._agent = agent
        self._evaluator = evaluator
        self._best = best
        self._log = log
        self._vital_signs = vital_signs

    def run(self, pause: Pause) -> None:
        is_wanted = self._evaluator.has_work and (self.is_due(pause) or pause.is_last)
        if pause.interrupted or not is_wanted or self._best.is_current:
            return
        scores, signs = self._vital_signs.evaluate(self._evaluator, pause.interrupted)
        is_best = None if scores is None else self._best.add(scores, pause.is_last, pause.interrupted)
        if scores is None or is_best is None:  # a signal cut the evaluation short, and a resume repeats it
            return
        agent = self._agent
        counts = {"step": agent.steps, "updates": agent.updates} if agent.core.dataset else {"step": agent.steps}
        row = counts | scores.as_metrics() | signs
        self._log.write(row, replace=True)  # a finished run may be scored again in another way
        pause.row |= row
        floor = signs.get(RANDOM_RETURN)
        if floor is not None and row["eval_mean_return"] <= floor:
            verdict = f", no better than random play's {floor:.4g}"
        else:
            verdict = ", the best so far" if is_best else ""
        pause.progress.say(f"{position_of(agent)}: {scores}{verdict}")


class WatchedTasks(PeriodicTask):
    """Runs tasks that may change the policy, such as callbacks. If they do, its evaluation at this pause is void."""

    def __init__(self, tasks: Sequence[PeriodicTask], best: BestPolicy) -> None:
        self._tasks = tasks
        self._best = best

    def run(self, pause: Pause) -> None:
        with self._best.watching_for_changes():
            for task in self._tasks:
                task.run(pause)


class LogTask(PeriodicTask):
    """Writes each line of metrics to the run's log.

    Lines from before the first step have a file of their own. Only the last of them, and those that an evaluation will
    add to, go to `metrics.jsonl` too.
    """

    def __init__(self, every: int, log: MetricsLog, seconds: Callable[[], float], evaluation: PeriodicTask) -> None:
        self.every = {"steps": every, "updates": UPDATES_BETWEEN_LINES}
        self._log = log
        self._seconds = seconds
        self._evaluation = evaluation

    def run(self, pause: Pause) -> None:
        if not pause.row:
            return
        if pause.phase.unit == "steps":
            pause.row["seconds"] = self._seconds()
            self._log.write(pause.row)
            return
        self._log.write({name: value for name, value in pause.row.items() if name != "step"}, LOG_FILES["updates"])
        if pause.phase.count == pause.phase.end or self._evaluation.is_due(pause):
            self._log.write(pause.row)


class LastSignsTask(PeriodicTask):
    """Adds the vital signs to the log's last line, where an evaluation or a callback has ended the run early."""

    def __init__(self, vital_signs: VitalSigns, log: MetricsLog) -> None:
        self._vital_signs = vital_signs
        self._log = log

    def run(self, pause: Pause) -> None:
        if pause.is_last and self._vital_signs.has_skipped(pause):
            self._vital_signs.run(pause)
            self._log.write(pause.row)


class TrackingTask(PeriodicTask):
    """Hands the finished lines of the log to the experiment trackers, such as W&B and MLflow."""

    def __init__(self, tracking: Tracking) -> None:
        self._tracking = tracking

    def run(self, pause: Pause) -> None:
        if not pause.interrupted:  # or else the resume may still add an evaluation to this line
            self._tracking.send()


class CheckpointTask(PeriodicTask):
    """Saves a checkpoint every `checkpoint.every` steps.

    During pretraining, the interval is the number of updates that so many steps would bring. The checkpoint at the end
    of a run is left to `FolderRun`.
    """

    def __init__(self, config: RunConfig, save: Callable[[], None], is_saved: Callable[[], bool]) -> None:
        steps = config.checkpoint.every
        self.every = {"steps": steps, "updates": -(-steps * config.agent.updates_per_train // config.agent.train_every)}
        self._save = save
        self._is_saved = is_saved

    def run(self, pause: Pause) -> None:
        if self.is_due(pause) and not (pause.interrupted or pause.is_last or self._is_saved()):
            self._save()
