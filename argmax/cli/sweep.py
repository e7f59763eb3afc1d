"""Run a grid of configs and seeds. Running it again goes on with what is left."""

import argparse
import sys

from argmax.cli.slow_imports import gc_paused_for_imports
from argmax.errors import ArgmaxError
from argmax.files import as_path
from argmax.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `argmax sweep` to its parser."""
    parser.add_argument("file", metavar="SWEEP", help="a YAML file with base, grid and seeds")
    parser.add_argument("--out", metavar="DIR", type=as_path, required=True, help="the folder for all the runs")
    parser.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster; 'local' starts one")
    parser.add_argument(
        "--index", metavar="K", type=int, help="run only the run of that number, from 0: for job arrays"
    )
    parser.add_argument("--dry-run", action="store_true", help="list the runs with their numbers")


def run(arguments: argparse.Namespace) -> None:
    """Run or list a sweep's jobs, print each outcome, and exit with status 1 if any job failed."""
    with gc_paused_for_imports():
        from argmax.experiments.sweeps import sweep
        from argmax.experiments.sweeps.sweep_file import read_sweep

    jobs, resources = read_sweep(arguments.file, arguments.out)
    if arguments.index is not None and arguments.ray:
        raise ArgmaxError("--index runs one run in this process, so it does not go with --ray.")
    if arguments.index is not None and not 0 <= arguments.index < len(jobs):
        raise ArgmaxError(f"--index should be from 0 to {len(jobs) - 1}.")
    if arguments.dry_run:
        numbers = range(len(jobs)) if arguments.index is None else [arguments.index]
        print("\n".join(f"{number}\t{jobs[number].name}" for number in numbers))
        return
    try:
        if arguments.index is not None:
            outcomes = sweep.run_here(jobs[arguments.index], resources)
        else:
            outcomes = sweep.run_sweep(jobs, resources, arguments.ray, arguments.out / "sweep.json")
    except OSError as error:
        raise ArgmaxError(f"cannot write to {arguments.out}: {error.strerror}.") from error
    for outcome in outcomes:
        score = "" if outcome.eval_mean_return is None else f"mean return {outcome.eval_mean_return:.2f}"
        print(printable(f"{outcome.status:<10}{outcome.run}  {outcome.error or score}"))
    if any(outcome.error for outcome in outcomes):
        sys.exit(1)
