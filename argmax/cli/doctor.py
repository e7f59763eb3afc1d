"""Say why a run does not learn. With no run, check this machine's CPU and GPU."""

import argparse
import sys
from pathlib import Path

from argmax.errors import ArgmaxError
from argmax.files import as_path
from argmax.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `argmax doctor` to its parser."""
    parser.add_argument("folder", metavar="RUN", type=as_path, nargs="?", help="a run, or a folder with runs inside")
    parser.add_argument("--out", metavar="DIR", type=as_path, help="the folder for the page; by default RUN/doctor")
    parser.add_argument("--small", action="store_true", help="with no RUN, time a small network, not the Nature DQN's")


def run(arguments: argparse.Namespace) -> None:
    """Examine the given runs or, with none, this machine."""
    if arguments.folder is None:
        if arguments.out:
            raise ArgmaxError("--out is for the page about a run. Name the run too, as in argmax doctor runs/first.")
        _examine_machine(arguments.small)
    elif arguments.small:
        raise ArgmaxError("--small is for timing this machine. Leave out either that or the run.")
    else:
        _examine_runs(arguments.folder, arguments.out or arguments.folder / "doctor")


def _examine_runs(folder: Path, out: Path) -> None:
    """Print the findings about each run under `folder`, and write the page of their curves to `out`."""
    from argmax.training.health.report import examine

    examinations = examine(folder)
    print(printable("\n\n".join(map(str, examinations))), flush=True)
    from argmax.training.health.page import write_page  # only now, since Matplotlib is slow to import

    write_page(examinations, out)
    print(printable(f"The curves are in {out / 'index.html'}."), file=sys.stderr)


def _examine_machine(small: bool) -> None:
    """Print each finding about this machine, and exit with status 1 if any is a failure."""
    from argmax.cli.diagnosis import diagnose

    is_healthy = True
    for finding in diagnose(small):
        print(f"{finding.subject:<12}{finding.text}", flush=True)
        is_healthy &= not finding.is_failure
    if not is_healthy:
        sys.exit(1)
