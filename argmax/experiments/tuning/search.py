"""Runs a tuning's trials in a pool: starts new ones, follows their evaluations, and prunes those that lag."""

import contextlib
import logging
import math
import shutil
import statistics
from collections.abc import Callable
from pathlib import Path

from argmax.config.layers import value_text
from argmax.errors import ArgmaxError
from argmax.experiments.jobs.job import Job
from argmax.experiments.jobs.pools import Pool
from argmax.experiments.tuning.adviser import RANDOM_TRIALS, Adviser
from argmax.experiments.tuning.trials import Trial, ranked
from argmax.experiments.tuning.tuning_file import Point, Tuning
from argmax.reports.results import Result, read_result
from argmax.storage.run_folder import RunFolder

ONE_SEED = 100  # of progress

logger = logging.getLogger(__name__)


class Search:
    """Adds to `trials`, and calls `save` after each change that a resume must know of."""

    def __init__(
        self, tuning: Tuning, adviser: Adviser, trials: list[Trial], folder: Path, pool: Pool, save: Callable[[], None]
    ) -> None:
        self._tuning = tuning
        self._adviser = adviser
        self._trials = trials
        self._folder = folder
        self._pool = pool
        self._save = save
        self._under_way: dict[str, tuple[Job, Trial]] = {}  # by the job's name
        self._log_sizes: dict[str, int] = {}

    def run(self, total: int) -> None:
        """A trial that failed before is tried again: the cause may have been a full disk or a missing module."""
        for trial in self._trials:
            if trial.status in ("running", "failed"):
                trial.status, trial.error = "running", None
                self._start_next_seed(trial)
        self._start_new_trials(total)
        while self._under_way:
            for job, error in self._pool.wait():
                self._take_result(*self._under_way.pop(job.name), error)
                self._start_new_trials(total)
            for job, trial in self._under_way.values():
                self._follow(job, trial)
        if len(self._trials) < total:
            logger.warning("The space has only %d points, and all have been tried.", len(self._trials))

    def _start_new_trials(self, total: int) -> None:
        """However large the pool, most trials should start after others have ended, to learn from them."""
        at_once = min(self._pool.size, max(RANDOM_TRIALS, total // 4))
        while len(self._trials) < total and len(self._under_way) < at_once:
            if (point := self._adviser.next_point(self._trials)) is None:
                return
            self._trials.append(trial := Trial(number=len(self._trials), values=point))
            self._save()
            self._start_next_seed(trial)

    def _start_next_seed(self, trial: Trial) -> None:
        seed = self._tuning.seeds[len(trial.scores)]
        name = f"trial-{trial.number:03}/seed={seed}"
        job = Job(name, self._folder / name, self._tuning.config({**trial.values, "seed": seed}))
        self._under_way[name] = job, trial
        self._pool.submit(job)

    def _follow(self, job: Job, trial: Trial) -> None:
        """Take in any new evaluations of a run that is under way."""
        with contextlib.suppress(OSError, ArgmaxError):  # it has not begun, or is writing just now
            size = (job.folder / "metrics.jsonl").stat().st_size
            if trial.status != "running" or size == self._log_sizes.get(job.name):
                return
            self._log_sizes[job.name] = size
            before = dict(trial.curve)
            trial.curve |= _curve_of(read_result(job.folder), trial.scores)
            is_over = max(trial.curve, default=0) == ONE_SEED * len(self._tuning.seeds)
            if trial.curve == before or is_over or not self._is_lagging(trial):
                return
            self._pool.stop(job)
            trial.status = "pruned"

    def _take_result(self, job: Job, trial: Trial, error: str | None) -> None:
        if trial.status == "running":
            try:
                if error:
                    raise ArgmaxError(error)
                self._add_seed(trial, read_result(job.folder))
            except ArgmaxError as failure:
                trial.status, trial.error = "failed", str(failure)
        self._save()
        if trial.status != "failed":
            shutil.rmtree(RunFolder(job.folder).state, ignore_errors=True)  # the replay, which nothing will resume
        if trial.status == "running":
            self._start_next_seed(trial)
        else:
            self._announce(trial)

    def _add_seed(self, trial: Trial, result: Result) -> None:
        if result.score is None or not math.isfinite(result.score):
            raise ArgmaxError(f"its last evaluation gave no score; see {result.path}")
        trial.curve |= _curve_of(result, trial.scores)
        trial.scores.append(result.score)
        trial.curve[ONE_SEED * len(trial.scores)] = statistics.fmean(trial.scores)
        if len(trial.scores) == len(self._tuning.seeds):
            trial.status = "finished"
        elif self._is_lagging(trial):
            trial.status = "pruned"

    def _is_lagging(self, trial: Trial) -> bool:
        return self._tuning.settings.prune and self._adviser.should_prune(trial, self._trials)

    def _announce(self, trial: Trial) -> None:
        if trial.status == "failed":
            outcome = f"failed: {trial.error}"
        elif trial.status == "pruned":
            outcome = f"pruned at {trial.score:.2f}"
        else:
            outcome = f"{trial.score:.2f}{', the best so far' if ranked(self._trials)[0] is trial else ''}"
        logger.info("trial %d (%s): %s", trial.number, described(trial.values), outcome)


def described(point: Point) -> str:
    return ", ".join(f"{key}={value_text(value)}" for key, value in point.items())


def _curve_of(result: Result, earlier_scores: list[float]) -> dict[int, float]:
    """A run's part of its trial's curve. Each evaluation is averaged with the scores of the seeds before it."""
    start = ONE_SEED * len(earlier_scores)
    return {
        start + int(ONE_SEED * at / max(result.length, 1)): statistics.fmean([*earlier_scores, score])
        for at, score in result.evaluations.tolist()
    }
