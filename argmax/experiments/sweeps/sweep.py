"""Runs a sweep's jobs: in local processes, on Ray, or one by itself. A job that is finished is skipped."""

import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from argmax.config.loading import load_config
from argmax.errors import ArgmaxError
from argmax.experiments.jobs.job import Job
from argmax.experiments.jobs.pools import EndedJob, Resources, open_pool, run_all
from argmax.files import write_atomically
from argmax.reports.precision import warn_of_unused_precision
from argmax.storage.run_folder import RunFolder
from argmax.training.train import train

logger = logging.getLogger(__name__)


class JobOutcome(NamedTuple):
    """How one job of a sweep ended. The fields are the keys of its entry in `sweep.json`."""

    run: str
    status: str  # finished or failed
    steps: int | None
    eval_mean_return: float | None
    error: str | None


def run_sweep(jobs: Sequence[Job], resources: Resources, ray_address: str | None, summary: Path) -> list[JobOutcome]:
    """Run all of a sweep's jobs in a pool, and return their outcomes, which also go to the JSON file `summary`."""
    with open_pool(resources, ray_address, (job.config for job in jobs)) as pool:
        outcomes = _outcomes(jobs, run_all(pool, jobs))
    with write_atomically(summary) as file:
        file.write(json.dumps([outcome._asdict() for outcome in outcomes], indent=2).encode())
    return outcomes


def run_here(job: Job, resources: Resources) -> list[JobOutcome]:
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
