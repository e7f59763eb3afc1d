"""Show versions, the CPU and the GPU, and time a real update on each."""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `argmax doctor` to its parser."""
    parser.add_argument("--small", action="store_true", help="time a small network, not the Nature DQN's")


def run(arguments: argparse.Namespace) -> None:
    """Print each finding about this machine, and exit with status 1 if any is a failure."""
    from argmax.cli.diagnosis import diagnose

    is_healthy = True
    for finding in diagnose(arguments.small):
        print(f"{finding.subject:<12}{finding.text}", flush=True)
        is_healthy &= not finding.is_failure
    if not is_healthy:
        sys.exit(1)
