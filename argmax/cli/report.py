"""Turn runs into learning curves, tables and one HTML page."""

import argparse
import sys

from argmax.errors import ArgmaxError
from argmax.files import as_path
from argmax.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `argmax report` to its parser."""
    parser.add_argument(
        "folders", metavar="DIR", type=as_path, nargs="+", help="runs, or folders with runs anywhere inside"
    )
    parser.add_argument("--out", metavar="REPORT", type=as_path, required=True, help="the folder to write")
    parser.add_argument("--episodes", metavar="N", type=int, help="score each best and last policy in N new episodes")
    parser.add_argument(
        "--key", metavar="NAME", action="append", default=[], help="also draw this logged key, such as loss; repeatable"
    )
    parser.add_argument("--trust", action="store_true", help="with --episodes, import the code that a policy names")


def run(arguments: argparse.Namespace) -> None:
    """Write the report on the given runs to `--out`, and print its table of results."""
    if arguments.episodes is not None and arguments.episodes < 1:
        raise ArgmaxError(f"--episodes should be at least 1, not {arguments.episodes}.")
    from argmax.reports.report import write_report

    table = write_report(arguments.folders, arguments.out, arguments.episodes, arguments.trust, arguments.key)
    print(printable(table.markdown()), end="")
    print(f"The report is {arguments.out / 'index.html'}.", file=sys.stderr)
