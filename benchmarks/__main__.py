"""Runs each row's contenders in turn, each in a new process, several times. Use an idle machine."""

import argparse
import collections
import itertools
import statistics
import sys
import time
from pathlib import Path

from benchmarks.harness import machine
from benchmarks.harness.measuring import ABSENT, FAILED, ROOT, Measurement, measure
from benchmarks.harness.rows import ROWS, WHOLE_PROCESS, Contender, Row

Figures = list[float] | str  # one for each repeat, or why there are none
Results = dict[tuple[str, Path], Figures]  # by contender and checkout
Measurements = dict[tuple[str, Path], list[Measurement] | str]  # likewise


def run_row(row: Row, repeats: int, other: Path | None) -> Measurements:
    """Measure the contenders by turns, so that a change in the machine's speed falls on all of them."""
    checkouts = [ROOT, other] if other else [ROOT]
    for call, checkout in itertools.product(row.warm_up, checkouts):
        measure(Contender(call), row.unit, checkout)
    results: Measurements = collections.defaultdict(list)
    for _ in range(repeats if row.is_timed else 1):
        checkouts.reverse()  # so that neither always goes first
        for label, contender in row.contenders.items():
            for checkout in [ROOT] if contender.is_peer else checkouts:
                if isinstance(earlier := results[label, checkout], list):
                    latest = measure(contender, row.unit, checkout)
                    results[label, checkout] = latest if isinstance(latest, str) else [*earlier, latest]
    return dict(results)


def column(measurements: Measurements, field: str) -> Results:
    """One field of each measurement: "figure" or "seconds"."""
    return {
        key: runs if isinstance(runs, str) else [getattr(run, field) for run in runs]
        for key, runs in measurements.items()
    }


def gain(ours: Figures, theirs: Figures, unit: str) -> str:
    """How many times as fast or as small `ours` is as `theirs`, by the medians. Empty if either has no figures."""
    if isinstance(ours, str) or isinstance(theirs, str):
        return ""
    ratio = statistics.median(ours) / statistics.median(theirs)
    return f"{ratio if unit == 'steps/s' else 1 / ratio:.2f}"


def median_and_range(figures: Figures) -> list[str]:
    """A contender's two cells in the table: the median and range of its figures, or why it has none."""
    if isinstance(figures, str):
        return [figures, ""]
    return [_rounded(statistics.median(figures)), f"{_rounded(min(figures))} to {_rounded(max(figures))}"]


def _rounded(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 1000 else f"{figure:.4g}"


def table(name: str, row: Row, results: Results, other: Path | None) -> str:
    """A row's results as a Markdown table. A checkout given as `other` has columns of its own."""
    is_after_peer = next(iter(row.contenders.values())).is_peer  # either way, a ratio is Argmax's speed over a peer's
    columns = [name, f"median, {row.unit}", "range"]
    if row.is_race:
        columns.append("this one's speed over the first's" if is_after_peer else "the first's speed over this one's")
    if other:
        columns += [f"median in {other.name}", "range", "our gain over that"]
    lines = [columns, ["---"] * len(columns)]
    first = results[next(iter(row.contenders)), ROOT]
    for label in row.contenders:
        ours = results[label, ROOT]
        cells = [label, *median_and_range(ours)]
        if row.is_race:
            cells.append(gain(ours, first, row.unit) if is_after_peer else gain(first, ours, row.unit))
        if other:
            theirs = results.get((label, other), "")
            cells += [*median_and_range(theirs), gain(ours, theirs, row.unit)]
        lines.append(cells)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def parse_arguments() -> argparse.Namespace:
    usual = [name for name, row in ROWS.items() if row.is_default]
    further = [name for name in ROWS if name not in usual]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "rows", nargs="*", default=usual, help=f"by default {', '.join(usual)}; only by name, {', '.join(further)}"
    )
    parser.add_argument("--repeats", type=int, default=3, help="runs of each contender (default: 3)")
    parser.add_argument(
        "--against", type=Path, metavar="CHECKOUT", help=f"run another version too. What it lacks shows as {ABSENT}"
    )
    parser.add_argument("--no-peers", action="store_true", help="leave out PyTorch, Stable-Baselines3, SBX and Rejax")
    parser.add_argument(
        "--skip", action="append", default=[], metavar="TEXT", help="leave out the contenders with TEXT in their labels"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    if arguments.repeats < 1:
        parser.error("--repeats should be at least 1")
    if arguments.against and not (arguments.against / "argmax").is_dir():
        parser.error(f"{arguments.against} is not a checkout of Argmax")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    started = time.monotonic()
    other = arguments.against and arguments.against.resolve()
    print(f"- CPU: {machine.describe_cpu()}")
    print(f"- Argmax: {'; against '.join(map(machine.describe_checkout, [ROOT, other] if other else [ROOT]))}")
    print(f"- Peers: {'left out' if arguments.no_peers else machine.describe_peers()}")
    print(f"- Repeats: {arguments.repeats}", flush=True)
    failed = []
    for name in arguments.rows:
        row = ROWS[name]
        contenders = {
            label: contender
            for label, contender in row.contenders.items()
            if not (arguments.no_peers and contender.is_peer) and not any(text in label for text in arguments.skip)
        }
        if not contenders:
            continue
        row = row._replace(contenders=contenders)
        results = run_row(row, arguments.repeats, other)
        print(f"\n{table(name, row, column(results, 'figure'), other)}", flush=True)
        if row.with_start_up:
            whole = row._replace(unit=WHOLE_PROCESS)
            print(f"\n{table(f'{name}, whole process', whole, column(results, 'seconds'), other)}", flush=True)
        failed += [f"{name}: {label}" for label in row.contenders if results[label, ROOT] == FAILED]
    print(f"\nIt took {(time.monotonic() - started) / 60:.1f} minutes.")
    if failed:
        sys.exit(f"These failed: {'; '.join(failed)}.")


if __name__ == "__main__":
    main()
