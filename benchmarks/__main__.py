"""Runs each row's contenders in turn, each in a new process, several times. Use an idle machine."""

import argparse
import collections
import itertools
import math
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
WHOLE_PROCESS = "s"  # the unit of rows that are timed from outside
PEERS = ("stable_baselines.", "pytorch.")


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


def _idea(config: str, steps: int) -> Row:
    call = f"ideas.training('{config}', {steps}"
    return Row("steps/s", {config: f"{call})", "With a user's target and loss": f"{call}, own=True)"})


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
    "small": Row(
        "ms",
        {
            "Double DQN": "ideas.small_update('double_dqn')",
            "The same with a user's agent.loss": "ideas.small_update('double_dqn', loss=ideas.own_td_loss)",
            "C51": "ideas.small_update('c51')",
            "QR-DQN, 200 quantiles": "ideas.small_update('qr_dqn', network={'atoms': 200})",
            "IQN": "ideas.small_update('iqn')",
        },
    ),
    "idea-cartpole": _idea("cartpole.yaml", 30_000),
    "idea-atari": _idea("atari.yaml", 5_000),
    "compile": Row("seconds", {f"LSTM, {n} steps": f"ideas.lstm_compilation({n})" for n in (10, 20, 40, 80)}),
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


def measure(label: str, call: str, unit: str, checkout: Path = ROOT) -> float:
    """Another checkout uses its own benchmark modules, and ours where it has none. If it fails, the result is NaN."""
    script = (
        f"import benchmarks; benchmarks.__path__.append({str(ROOT / 'benchmarks')!r})\n"
        f"from benchmarks import {call.partition('.')[0]}; print({call})"
    )
    variables = os.environ | {"PYTHONPATH": str(checkout)} | ({"ARGMAX_CPU": "avx2"} if "AVX2" in label else {})
    started = time.perf_counter()
    result = subprocess.run([sys.executable, "-c", script], cwd=checkout, env=variables, capture_output=True, text=True)
    if result.returncode and checkout == ROOT:
        sys.exit(f"{label} failed. Peers come from benchmarks/requirements.txt.\n{result.stderr[-2000:]}")
    if result.returncode:
        print(f"{label} failed in {checkout}: {result.stderr.splitlines()[-1]}", file=sys.stderr)
        return math.nan
    return time.perf_counter() - started if unit == WHOLE_PROCESS else float(result.stdout.split()[-1])


def speed_ratio(ours: list[float], theirs: list[float], unit: str) -> float:
    """How many times as fast ours is, by the medians."""
    ratio = statistics.median(ours) / statistics.median(theirs)
    return ratio if unit == "steps/s" else 1 / ratio


def described(values: list[float]) -> str:
    return f"{statistics.median(values):.4g} | {min(values):.4g} to {max(values):.4g}"


def report(name: str, row: Row, repeats: int, other: Path | None) -> None:
    """With an `other` checkout, it takes the place of the peers."""
    checkouts = [ROOT, other] if other else [ROOT]
    calls = {label: call for label, call in row.contenders.items() if not (other and call.startswith(PEERS))}
    if row.unit == WHOLE_PROCESS:
        for checkout in checkouts:
            measure("Argmax", "ours.cartpole(1500)", row.unit, checkout)  # fills the kernel cache
    values: dict[tuple[str, Path], list[float]] = collections.defaultdict(list)
    for _ in range(repeats):
        checkouts.reverse()  # so that neither always goes first
        for (label, call), checkout in itertools.product(calls.items(), checkouts):
            values[label, checkout].append(measure(label, call, row.unit, checkout))

    columns = [name, f"median, {row.unit}", "range", "the first's speed over this one's"]
    columns += [f"median in {other.name}", "range", "our speed over that"] if other else []
    print(f"\n| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    first = values[next(iter(calls)), ROOT]
    for label in calls:
        ours = values[label, ROOT]
        cells = [label, described(ours), f"{speed_ratio(first, ours, row.unit):.2f}"]
        if other:
            cells += [described(values[label, other]), f"{speed_ratio(ours, values[label, other], row.unit):.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="compare with another version, not the peers")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    for name in arguments.rows:
        report(name, ROWS[name], arguments.repeats, arguments.against and arguments.against.resolve())


if __name__ == "__main__":
    main()
