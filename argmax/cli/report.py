"""Turn runs into learning curves, tables and one HTML page."""

import argparse
import sys
from pathlib import Path

from argmax.errors import ArgmaxError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", metavar="DIR", type=Path, nargs="+", help="runs, or folders with runs anywhere inside"
    )
    parser.add_argument("--out", metavar="REPORT", type=Path, required=True, help="the folder to write")
    parser.add_argument("--episodes", metavar="N", type=int, help="score each best and last policy in N new episodes")
    parser.add_argument("--trust", action="store_true", help="with --episodes, import the code that a policy names")


def run(arguments: argparse.Namespace) -> None:
    if arguments.episodes is not None and arguments.episodes < 1:
        raise ArgmaxError(f"--episodes should be at least 1, not {arguments.episodes}.")
    from argmax.experiments.report import write_report

    print(write_report(arguments.folders, arguments.out, arguments.episodes, arguments.trust).markdown(), end="")
    print(f"The report is {arguments.out / 'index.html'}.", file=sys.stderr)
