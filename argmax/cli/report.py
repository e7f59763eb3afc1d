"""Compare runs, in tables, learning curves and one HTML page."""

import argparse
import sys

from argmax.files import as_path
from argmax.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `argmax report` to its parser."""
    parser.add_argument(
        "folders", metavar="DIR", type=as_path, nargs="+", help="runs, or folders with runs anywhere inside"
    )
    parser.add_argument("--out", metavar="REPORT", type=as_path, required=True, help="the folder to write")
    parser.add_argument("--baseline", metavar="NAME", help="the variant or the group to compare the others with")
    parser.add_argument("--width", metavar="INCHES", type=float, help="of the figures; by default 3.25 or 6.75")
    parser.add_argument("--episodes", metavar="N", type=int, help="score each best and last policy in N new episodes")
    parser.add_argument(
        "--key", metavar="NAME", action="append", default=[], help="also draw this logged key, such as loss; repeatable"
    )
    parser.add_argument("--trust", action="store_true", help="with --episodes, import the code that a policy names")


def run(arguments: argparse.Namespace) -> None:
    """Write the report on the given runs to `--out`, and print its main tables."""
    from argmax.reports.report import report

    written = report(
        arguments.folders,
        arguments.out,
        baseline=arguments.baseline,
        episodes=arguments.episodes,
        keys=arguments.key,
        width=arguments.width,
        trust=arguments.trust,
    )
    print(printable(str(written)), end="")
    print(f"The report is {arguments.out / 'index.html'}.", file=sys.stderr)
