"""Search for the values of a config's keys that score best. Running it again goes on."""

import argparse
import sys

from argmax.cli.slow_imports import gc_paused_for_imports
from argmax.errors import ArgmaxError
from argmax.files import as_path
from argmax.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `argmax tune` to its parser."""
    parser.add_argument("file", metavar="FILE", help="a YAML file with base, space, trials and seeds")
    parser.add_argument("--out", metavar="DIR", type=as_path, required=True, help="the folder for all that it makes")
    parser.add_argument("--trials", metavar="N", type=int, help="how many in all, in the place of the file's number")
    parser.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster; 'local' starts one")


def run(arguments: argparse.Namespace) -> None:
    """Run the trials of a hyperparameter search, and print the table of results."""
    if arguments.trials is not None and arguments.trials < 1:
        raise ArgmaxError(f"--trials should be at least 1, not {arguments.trials}.")
    with gc_paused_for_imports():
        from argmax.experiments.tuning.trials import TRIALS_FILE, is_unpinned
        from argmax.experiments.tuning.tuner import tune
        from argmax.experiments.tuning.tuning_file import read_tuning

    out = arguments.out
    tuning = read_tuning(arguments.file, is_unpinned(out / TRIALS_FILE))
    try:
        table = tune(tuning, out, arguments.trials or tuning.settings.trials, arguments.ray)
    except OSError as error:
        raise ArgmaxError(f"cannot write to {out}: {error.strerror}.") from error
    print(printable(table.text()), end="")
    print(f"The config is {out / 'best.yaml'}, and the page is {out / 'index.html'}.", file=sys.stderr)
