"""`argmax.sweep`, which runs a sweep's jobs in local processes, on Ray, or one by itself."""

import json
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from argmax.config.loading import load_config
from argmax.errors import ArgmaxError, TrainingError
from argmax.experiments.jobs.job import JOB_VARIABLE, Job
from argmax.experiments.jobs.pools import EndedJob, Resources, open_pool, run_all
from argmax.experiments.sweeps.earlier_runs import record_variants, refuse_edited_settings, refuse_renamed_variants
from argmax.experiments.sweeps.folder_names import SUMMARY_FILE
from argmax.experiments.sweeps.sweep_file import SweepJob, SweepSource, read_sweep
from argmax.files import as_path, write_atomically
from argmax.reports.precision import warn_of_unused_precision
from argmax.settings.base import Settings
from argmax.settings.validation import validate
from argmax.settings.values import Integer, PositiveCount
from argmax.storage.run_folder import RunFolder
from argmax.storage.scores import score_text
from argmax.training.train import train

logger = logging.getLogger(__name__)


class JobOutcome(NamedTuple):
    """How one job of a sweep ended. The fields are the keys of its entry in `sweep.json`."""

    run: str  # its folder, within the sweep's
    status: str  # finished or failed
    steps: int | None
    eval_mean_return: float | None
    error: str | None


@dataclass(frozen=True, repr=False)
class Sweep:
    """A sweep that has ended. It can be passed wherever its folder's path can, such as to `argmax.report`.

    Attributes:
        path: The sweep's folder.
        runs: How each run ended, in the order of their numbers.
    """

    path: Path
    runs: list[JobOutcome]

    @property
    def failed(self) -> list[JobOutcome]:
        """The runs that failed, each with its `error`."""
        return [run for run in self.runs if run.error]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<Sweep {self.path}: {len(self.runs) - len(self.failed):,} finished, {len(self.failed):,} failed>"

    def __str__(self) -> str:
        lines = []
        for run in self.runs:
            score = "" if run.eval_mean_return is None else f"mean return {score_text(run.eval_mean_return)}"
            lines.append(f"{run.status:<10}{run.run}  {run.error or score}")
        return "\n".join(lines)


class SweepOptions(Settings):
    """Where a sweep's jobs run, and which of them do. `sweep` describes each option."""

    jobs: PositiveCount | None = None
    ray: str | None = None
    index: Integer | None = None


def sweep(
    source: SweepSource,
    out: str | os.PathLike[str],
    *,
    jobs: int | None = None,
    ray: str | None = None,
    index: int | None = None,
) -> Sweep:
    """Train each variant and grid point of a sweep with each seed, as `argmax sweep` does, or go on with what is left.

    Each run has a process of its own, which does not import the calling script. A run that fails stops no other, and
    gets a warning. If all fail, this raises `ArgmaxError`.

    Args:
        source: A sweep's file, the name of a shipped sweep, or a dictionary with the same keys.
        out: The folder for all the runs.
        jobs: How many runs train at once on this machine. By default, as many as the cores and GPUs allow.
        ray: The address of a Ray cluster to run on. "local" starts one.
        index: Train only the run of this number, counted from 0, and do so in this process.
    """
    options = validate(SweepOptions, {"jobs": jobs, "ray": ray, "index": index})
    ended = run_sweep(source, as_path(out, "out"), options)
    if len(ended.failed) == len(ended.runs):
        raise TrainingError(f"no run finished. {ended.runs[0].run} failed with: {ended.runs[0].error}")
    for run in ended.failed:
        logger.warning("%s failed: %s", run.run, run.error)
    return ended


def plan_sweep(source: SweepSource, out: Path, options: SweepOptions) -> tuple[list[SweepJob], Resources]:
    """Read a sweep and make every check, with nothing written. Returns all of its jobs, and a job's resources."""
    if JOB_VARIABLE in os.environ:
        raise ArgmaxError(
            "a run of a sweep has imported code that starts another sweep. Put the call of argmax.sweep under "
            "`if __name__ == '__main__':`, or move the code that the sweep names into a module of its own."
        )
    if options.index is not None and (options.ray or options.jobs):
        raise ArgmaxError("--index runs one run in this process, so it does not go with --ray or --jobs.")
    if options.ray and options.jobs:
        raise ArgmaxError("--jobs is for local processes. On Ray, `resources` and the cluster decide how many run.")
    jobs, resources = read_sweep(source, out)
    if options.index is not None and not 0 <= options.index < len(jobs):
        raise ArgmaxError(f"--index should be from 0 to {len(jobs) - 1}.")
    refuse_renamed_variants(jobs, out)
    refuse_edited_settings(jobs if options.index is None else [jobs[options.index]])
    return jobs, resources


def run_sweep(source: SweepSource, out: Path, options: SweepOptions) -> Sweep:
    """Run a sweep's jobs, of which those that are finished end at once. A pool's outcomes also go to `sweep.json`."""
    jobs, resources = plan_sweep(source, out, options)
    try:
        record_variants(jobs, out)
        if options.index is not None:
            return Sweep(out, _run_here(jobs[options.index], resources))
        with open_pool(resources, options.ray, (job.config for job in jobs), options.jobs) as pool:
            outcomes = _outcomes(jobs, run_all(pool, jobs))
        with write_atomically(out / SUMMARY_FILE) as file:
            file.write(json.dumps([outcome._asdict() for outcome in outcomes], indent=2).encode())
    except OSError as error:
        raise ArgmaxError(f"cannot write to {out}: {error.strerror}.") from error
    return Sweep(out, outcomes)


def _run_here(job: Job, resources: Resources) -> list[JobOutcome]:
    """Run one job of a sweep in this process, as `--index` does for job arrays, and return its outcome in a list.

    The jobs of an array may share a machine, so the job keeps to its `resources` as a pool's jobs do.
    """
    job.write_config()
    try:
        overrides: dict[str, Any] = {"device": "cpu"} if resources.gpus == 0 else {}
        if "cpus" in resources.model_fields_set or load_config(job.config).threads is None:
            overrides["threads"] = resources.cpus
        train(job.config_file, overrides, job.folder)
    except ArgmaxError as error:
        return _outcomes([job], [(job, str(error))])
    return _outcomes([job], [(job, None)])


def _outcomes(jobs: Sequence[Job], ended: Iterable[EndedJob]) -> list[JobOutcome]:
    """Log each job as `ended` yields it, and then return the outcomes in the order of `jobs`."""
    errors: dict[str, str | None] = {}
    for job, error in ended:
        errors[job.name] = error
        logger.info("%d/%d %s: %s", len(errors), len(jobs), job.name, f"failed: {error}" if error else "finished")
    outcomes = []
    for job in jobs:
        summary = RunFolder(job.folder).read_summary()
        error = errors[job.name]
        warn_of_unused_precision(job.name, job.config.get("precision"), summary)
        status = "failed" if error else "finished"
        outcomes.append(JobOutcome(job.name, status, summary.get("steps"), summary.get("eval_mean_return"), error))
    return outcomes
