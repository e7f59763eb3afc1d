"""Runs a tuning's trials in a pool: starts new ones, follows their evaluations, and prunes those that lag."""

import contextlib
import logging
import math
import shutil
import statistics
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from argmax.config.layers import value_text
from argmax.errors import ArgmaxError
from argmax.experiments.jobs.job import Job
from argmax.experiments.jobs.pools import JobPool
from argmax.experiments.tuning.adviser import RANDOM_TRIALS, OptunaAdviser
from argmax.experiments.tuning.trials import Trial, ranked
from argmax.experiments.tuning.tuning_file import Point, Tuning
from argmax.reports.results import RunResult, logged_curve, read_result
from argmax.storage.metrics_file import LogFollower
from argmax.storage.run_folder import RunFolder
from argmax.storage.scores import score_text

PROGRESS_PER_SEED = 100  # a trial's progress is counted in percent of one seed's run

logger = logging.getLogger(__name__)


class Search:
    """The loop of a hyperparameter search, which trains trials in a pool, each trial's seeds one after another.

    It appends to the list `trials` and updates them in place, and calls `save` after each change that a resume needs.
    """

    def __init__(
        self,
        tuning: Tuning,
        adviser: OptunaAdviser,
        trials: list[Trial],
        folder: Path,
        pool: JobPool,
        save: Callable[[], None],
    ) -> None:
        self._tuning = tuning
        self._adviser = adviser
        self._trials = trials
        self._folder = folder
        self._pool = pool
        self._save = save
        self._running: dict[str, tuple[Job, Trial]] = {}  # by the job's name
        self._logs: dict[str, tuple[RunResult, LogFollower]] = {}  # each job as first read, and its log from there on

    def run(self, total: int) -> None:
        """Run trials until `total` of them have ended, or until the search space has no untried point.

        A trial that failed before is tried again: the cause may have been a full disk or a missing module.
        """
        for trial in self._trials:
            if trial.status in ("running", "failed"):
                trial.status = "running"
                trial.error = None
                self._start_next_seed(trial)
        self._start_new_trials(total)
        while self._running:
            for job, error in self._pool.wait():
                _, trial = self._running.pop(job.name)
                self._logs.pop(job.name, None)
                self._take_result(job, trial, error)
                self._start_new_trials(total)
            for job, trial in self._running.values():
                self._poll_evaluations(job, trial)
        if len(self._trials) < total:
            logger.warning("The space has only %d points, and all have been tried.", len(self._trials))

    def _start_new_trials(self, total: int) -> None:
        """Start trials at new points, up to `total` in all and up to a limit on how many run at once.

        However large the pool, most trials should start after others have ended, to learn from them.
        """
        at_once = min(self._pool.size, max(RANDOM_TRIALS, total // 4))
        while len(self._trials) < total and len(self._running) < at_once:
            if (point := self._adviser.next_point(self._trials)) is None:
                return
            trial = Trial(number=len(self._trials), values=point)
            self._trials.append(trial)
            self._save()
            self._start_next_seed(trial)

    def _start_next_seed(self, trial: Trial) -> None:
        seed = self._tuning.seeds[len(trial.scores)]
        name = f"trial-{trial.number:03}/seed={seed}"
        job = Job(name, self._folder / name, self._tuning.config({**trial.values, "seed": seed}))
        self._running[name] = job, trial
        self._pool.submit(job)

    def _poll_evaluations(self, job: Job, trial: Trial) -> None:
        """Add a running job's new evaluations to its trial's curve, and prune the trial if it lags."""
        with contextlib.suppress(OSError, ArgmaxError):  # it has not begun, or is writing just now
            if trial.status != "running":
                return
            if job.name not in self._logs:
                self._logs[job.name] = read_result(job.folder), LogFollower(job.folder / "metrics.jsonl")
            result, log = self._logs[job.name]
            evaluations = logged_curve(log.read_on(), result.unit, result.scored_by.metric)
            before = dict(trial.curve)
            trial.curve |= _curve_of(replace(result, evaluations=evaluations), trial.scores)
            is_over = max(trial.curve, default=0) == PROGRESS_PER_SEED * len(self._tuning.seeds)
            if trial.curve == before or is_over or not self._should_prune(trial):
                return
            self._pool.stop(job)
            trial.status = "pruned"

    def _take_result(self, job: Job, trial: Trial, error: str | None) -> None:
        """Record how one of a trial's jobs ended, and start the trial's next seed unless the trial is over."""
        if trial.status == "running":
            try:
                if error:
                    raise ArgmaxError(error)
                self._add_seed(trial, read_result(job.folder))
            except ArgmaxError as failure:
                trial.status = "failed"
                trial.error = str(failure)
        self._save()
        if trial.status != "failed":
            shutil.rmtree(RunFolder(job.folder).state, ignore_errors=True)  # the replay, which nothing will resume
        if trial.status == "running":
            self._start_next_seed(trial)
        else:
            self._log_outcome(trial)

    def _add_seed(self, trial: Trial, result: RunResult) -> None:
        """Add a finished run's score to its trial, and mark the trial as finished or pruned if it should be."""
        if result.score is None or not math.isfinite(result.score):
            raise ArgmaxError(f"its last evaluation gave no score; see {result.path}")
        trial.curve |= _curve_of(result, trial.scores)
        trial.scores.append(result.score)
        trial.curve[PROGRESS_PER_SEED * len(trial.scores)] = statistics.fmean(trial.scores)
        if len(trial.scores) == len(self._tuning.seeds):
            trial.status = "finished"
        elif self._should_prune(trial):
            trial.status = "pruned"

    def _should_prune(self, trial: Trial) -> bool:
        return self._tuning.settings.prune and self._adviser.should_prune(trial, self._trials)

    def _log_outcome(self, trial: Trial) -> None:
        if trial.status == "failed" or trial.score is None:
            outcome = f"failed: {trial.error}"
        elif trial.status == "pruned":
            outcome = f"pruned at {score_text(trial.score)}"
        else:
            outcome = f"{score_text(trial.score)}{', the best so far' if ranked(self._trials)[0] is trial else ''}"
        logger.info("trial %d (%s): %s", trial.number, describe_point(trial.values), outcome)


def describe_point(point: Point) -> str:
    """A point of the search space as text, such as `optimizer.lr=0.001, agent.n_step=3`."""
    return ", ".join(f"{key}={value_text(value)}" for key, value in point.items())


def _curve_of(result: RunResult, earlier_scores: list[float]) -> dict[int, float]:
    """A trial's score so far at each evaluation of one of its runs, by which a lagging trial is stopped early.

    A trial trains its seeds in turn, so that score is the mean of the evaluation and the finished seeds' final scores.
    The keys say how far the trial has come: each seed's whole run adds `PROGRESS_PER_SEED`.
    """
    start = PROGRESS_PER_SEED * len(earlier_scores)
    return {
        start + int(PROGRESS_PER_SEED * at / max(result.length, 1)): statistics.fmean([*earlier_scores, score])
        for at, score in result.evaluations.tolist()
    }
