"""Runs each row's contenders in turn, each in a new process, several times. Use an idle machine."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
WHOLE_PROCESS = "s"  # the unit of rows that are timed from outside


class Row(NamedTuple):
    unit: str
    contenders: dict[str, str]  # a call in this package for each; the first is the one that the others are set beside


def _atari(game: str) -> Row:
    peers = {f"Stable-Baselines3, {n} environments": f"stable_baselines.atari('{game}', {n})" for n in (8, 16)}
    return Row(
        "steps/s",
        {
            "Argmax, 8 environments": f"ours.atari('{game}', 8)",
            **peers,
            "Argmax, compressed replay": f"ours.atari('{game}', 8, compress=True)",
        },
    )


ROWS = {
    "pong": _atari("Pong"),
    "breakout": _atari("Breakout"),
    "update": Row(
        "ms",
        {
            "Argmax": "ours.update()",
            "PyTorch, tuned": "pytorch.update()",
            "PyTorch, torch.compile": "pytorch.update(compiled=True)",
            "2.2 GFLOP of a large product": "pytorch.large_product()",
            "Argmax, a user's own link": "ours.update(own_link=True)",
            "Argmax, with priorities": "ours.update(replay={'prioritized': True})",
            "Argmax, AVX2 only": "ours.update()",
        },
    ),
    "rainbow": Row("ms", {"Argmax": "ours.update('rainbow')", "PyTorch, tuned": "pytorch.update('rainbow')"}),
    "cartpole": Row(
        WHOLE_PROCESS,
        {
            "Argmax": "ours.cartpole()",
            "Stable-Baselines3": "stable_baselines.cartpole()",
            "SBX": "stable_baselines.cartpole_in_jax()",
        },
    ),
    "start": Row(
        "seconds",
        {
            "--help": "ours.command('--help')",
            "cartpole.yaml": "ours.first_step('cartpole.yaml')",
            "cartpole.yaml, first use": "ours.first_step('cartpole.yaml', cold=True)",
            "atari.yaml": "ours.first_step('atari.yaml')",
            "atari.yaml, first use": "ours.first_step('atari.yaml', cold=True)",
        },
    ),
    "compression": Row("bytes a step", {game: f"ours.compressed_step('{game}')" for game in ("Pong", "Breakout")}),
    "sampling": Row("ms", {"100,000 steps": "ours.sampling(100_000)", "1,000,000 steps": "ours.sampling(1_000_000)"}),
}


def measure(label: str, call: str, unit: str) -> float:
    script = f"from benchmarks import {call.partition('.')[0]}; print({call})"
    variables = os.environ | ({"ARGMAX_CPU": "avx2"} if "AVX2" in label else {})
    started = time.perf_counter()
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=variables, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{label} failed. Peers come from benchmarks/requirements.txt.\n{result.stderr[-2000:]}")
    return time.perf_counter() - started if unit == WHOLE_PROCESS else float(result.stdout.split()[-1])


def report(name: str, row: Row, repeats: int) -> None:
    if row.unit == WHOLE_PROCESS:
        measure("Argmax", "ours.cartpole(1500)", row.unit)  # fills the kernel cache
    rounds = [[measure(*contender, row.unit) for contender in row.contenders.items()] for _ in range(repeats)]
    print(f"\n| {name} | median, {row.unit} | range | the first's speed over this one's |\n| --- | --- | --- | --- |")
    first = statistics.median(values[0] for values in rounds)
    for label, values in zip(row.contenders, zip(*rounds, strict=True), strict=True):
        median = statistics.median(values)
        ratio = first / median if row.unit == "steps/s" else median / first
        print(f"| {label} | {median:.3g} | {min(values):.3g} to {max(values):.3g} | {ratio:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    for name in arguments.rows:
        report(name, ROWS[name], arguments.repeats)


if __name__ == "__main__":
    main()
