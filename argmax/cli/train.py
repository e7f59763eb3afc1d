"""Train an agent, or go on with a run."""

import argparse
import contextlib
import sys
from pathlib import Path
from typing import Any

from argmax.cli.slow_imports import gc_paused_for_imports
from argmax.errors import ArgmaxError
from argmax.files import as_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `argmax train` to its parser."""
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="set any key, such as optimizer.lr=1e-4")
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="a YAML file, or a shipped one (default: one that suits env.id)",
    )
    parser.add_argument("--resume", metavar="DIR", type=as_path, help="go on with the run in this folder")
    parser.add_argument(
        "--out", metavar="DIR", help="the run folder; the same run in it goes on (default: under runs/)"
    )
    parser.add_argument("--seed", metavar="N", type=int, help="the same as seed=N")
    parser.add_argument("--device", metavar="D", help="auto, cpu, gpu or gpu:N")
    parser.add_argument("--dry-run", action="store_true", help="print the resolved config and the memory needed")
    parser.add_argument("--time", action="store_true", help="with --dry-run, say how long the run would take here")
    parser.add_argument("--trust", action="store_true", help="with --resume, import the code that the run names")


def run(arguments: argparse.Namespace) -> None:
    """Start or resume a run and print its scores. With `--dry-run`, only describe the run."""
    if arguments.config is not None and arguments.resume:
        raise ArgmaxError("give either --config FILE to start a run, or --resume DIR to go on with one.")
    if arguments.config is None and not (arguments.resume or arguments.overrides):
        raise ArgmaxError("give env.id=ID or --config FILE to start a run, or --resume DIR to go on with one.")
    if arguments.resume and arguments.out:
        raise ArgmaxError("--resume goes on in the run's own folder, so it takes no --out.")
    if arguments.time and not arguments.dry_run:
        raise ArgmaxError("--time is for --dry-run. A run itself shows the time that it has left.")
    flags = {"seed": arguments.seed, "device": arguments.device}
    overrides = [*arguments.overrides, *(f"{key}={value}" for key, value in flags.items() if value is not None)]
    with gc_paused_for_imports():
        from argmax.training.train import resume, train

    with contextlib.redirect_stdout(sys.stderr):  # whatever an environment prints is not a result
        if arguments.dry_run:
            from argmax.training.dry_run.description import describe

            source = arguments.resume / "config.yaml" if arguments.resume else arguments.config
            is_trusted = arguments.trust or not arguments.resume
            result, description = describe(source, overrides, is_trusted, arguments.time)
            print(description)
        else:
            if arguments.resume:
                finished = resume(arguments.resume, overrides, trust=arguments.trust)
            else:
                finished = train(arguments.config, overrides, arguments.out)
            result = _summary_text(finished.path, finished.summary)
    print(result, end="")


def _summary_text(path: Path, summary: dict[str, Any]) -> str:
    from argmax.storage.scores import score_lines

    length = f"{path}: {summary['steps']:,} steps and {summary['updates']:,} updates in {summary['seconds']:,.0f} s"
    return "\n".join([length, *score_lines(summary), ""])
