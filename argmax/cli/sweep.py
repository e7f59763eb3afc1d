"""Run variants or a grid of a config, over seeds. Running it again goes on with what is left."""

import argparse
import sys

from argmax.cli.slow_imports import gc_paused_for_imports
from argmax.files import as_path
from argmax.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `argmax sweep` to its parser."""
    parser.add_argument("file", metavar="SWEEP", help="a YAML file with base, variants or grid, and seeds")
    parser.add_argument("--out", metavar="DIR", type=as_path, required=True, help="the folder for all the runs")
    parser.add_argument("--jobs", metavar="N", type=int, help="how many runs at once; by default, as many as fit")
    parser.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster; 'local' starts one")
    parser.add_argument(
        "--index", metavar="K", type=int, help="run only the run of that number, from 0: for job arrays"
    )
    parser.add_argument("--dry-run", action="store_true", help="list the runs with their numbers")


def run(arguments: argparse.Namespace) -> None:
    """Run or list a sweep's jobs, print each outcome, and exit with status 1 if any job failed."""
    with gc_paused_for_imports():
        from argmax.experiments.sweeps.sweep import SweepOptions, plan_sweep, run_sweep
        from argmax.settings.validation import validate

    options = validate(SweepOptions, {"jobs": arguments.jobs, "ray": arguments.ray, "index": arguments.index})
    if arguments.dry_run:
        jobs, _ = plan_sweep(arguments.file, arguments.out, options)
        numbers = range(len(jobs)) if options.index is None else [options.index]
        print("\n".join(f"{number}\t{jobs[number].name}" for number in numbers))
        return
    ended = run_sweep(arguments.file, arguments.out, options)
    print(printable(str(ended)))
    if ended.failed:
        sys.exit(1)
