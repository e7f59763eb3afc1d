"""Turn runs into learning curves, tables and one HTML page."""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", metavar="DIR", type=Path, nargs="+", help="runs, or folders with runs anywhere inside"
    )
    parser.add_argument("--out", metavar="REPORT", type=Path, required=True, help="the folder to write")


def run(arguments: argparse.Namespace) -> None:
    from argmax.experiments.report import write_report

    print(write_report(arguments.folders, arguments.out).markdown(), end="")
    print(f"The report is {arguments.out / 'index.html'}.", file=sys.stderr)
