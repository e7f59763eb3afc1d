"""A tuning from start to end: the search, `best.yaml`, the winner's score on fresh seeds, and the page."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

import filelock

from argmax.config.yaml_reader import to_yaml
from argmax.errors import ArgmaxError, FolderBusyError, TrainingError
from argmax.experiments.jobs.job import Job
from argmax.experiments.jobs.pools import JobPool, open_pool, run_all
from argmax.experiments.tuning.adviser import OptunaAdviser
from argmax.experiments.tuning.page import BASE, WINNER, write_page
from argmax.experiments.tuning.search import Search, describe_point
from argmax.experiments.tuning.trials import TRIALS_FILE, Trial, ranked, read_trials, write_trials
from argmax.experiments.tuning.tuning_file import Tuning
from argmax.files import write_atomically
from argmax.reports.results import RunResult, read_result
from argmax.reports.tables import ReportTable

RETRYING = "The same command tries them again."

logger = logging.getLogger(__name__)


def tune(tuning: Tuning, out: Path, total: int, ray_address: str | None) -> ReportTable:
    """Run or resume a tuning in the folder `out` until it has `total` trials, and write `best.yaml` and the page.

    Returns the table of the winner's and the base config's scores on fresh seeds.
    """
    adviser = OptunaAdviser(tuning.space)
    trials_file = out / TRIALS_FILE
    with _locked(out), open_pool(tuning.settings.resources, ray_address, [tuning.base]) as pool:
        if trials := read_trials(trials_file, tuning):
            logger.info("Going on with the %d trials in %s.", len(trials), out)

        def save() -> None:
            write_trials(trials_file, tuning, trials)
            _write_best(out / "best.yaml", tuning, trials)

        Search(tuning, adviser, trials, out.absolute() / "trials", pool, save).run(total)
        failed = [trial for trial in trials if trial.status == "failed"]
        if not ranked(trials):
            raise TrainingError(f"no trial finished. The first failed with: {failed[0].error}\n{RETRYING}")
        if failed:
            logger.warning("%d of the %d trials failed. %s", len(failed), len(trials), RETRYING)
        save()
        fresh = _on_fresh_seeds(tuning, ranked(trials)[0], out.absolute() / "fresh", pool)
        return write_page(out, tuning, trials, adviser.importance(trials), fresh)


@contextlib.contextmanager
def _locked(out: Path) -> Iterator[None]:
    """Hold the lock on a tuning's folder. Refuses a folder that is in use, or has results but no `trials.json`."""
    if not (out / TRIALS_FILE).exists() and (found := [x for x in ("trials", "best.yaml") if (out / x).exists()]):
        raise ArgmaxError(f"{out} already has {found[0]}, but no trials.json to go on from. Choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(out / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise FolderBusyError(f"another process is tuning in {out}. Wait for it, or use another --out.") from None
    with lock:
        yield


def _write_best(path: Path, tuning: Tuning, trials: list[Trial]) -> None:
    if best := ranked(trials):
        heading = (
            f"# The best of {len(best)} finished trials, number {best[0].number}: {describe_point(best[0].values)}"
        )
        with write_atomically(path) as file:
            file.write(f"{' '.join(heading.split())}\n{to_yaml(tuning.config(best[0].values))}".encode())


def _on_fresh_seeds(tuning: Tuning, winner: Trial, folder: Path, pool: JobPool) -> dict[str, list[RunResult | None]]:
    """Train the winner and the base config on fresh seeds, and return the runs by label, with None for a failure.

    The winner's own score is the highest of many noisy ones, and so is too high.
    """
    logger.info("Trial %d is the best. It and the base are scored on fresh seeds.", winner.number)
    jobs: dict[str, list[Job]] = {WINNER: [], BASE: []}
    for label, group, point in ((WINNER, f"trial-{winner.number:03}", winner.values), (BASE, "base", {})):
        for seed in tuning.fresh_seeds:
            name = f"{group}/seed={seed}"
            jobs[label].append(Job(name, folder / name, tuning.config({**point, "seed": seed})))
    errors = {job.name: error for job, error in run_all(pool, [*jobs[WINNER], *jobs[BASE]]) if error}
    if all(job.name in errors for job in jobs[WINNER]):
        raise TrainingError(f"the winner failed on every fresh seed, with: {errors[jobs[WINNER][0].name]}\n{RETRYING}")
    for name, error in sorted(errors.items()):
        logger.warning("%s failed: %s", name, error)
    return {label: [None if job.name in errors else read_result(job.folder) for job in jobs[label]] for label in jobs}
