"""Simulate studies, and print how often a report's verdict calls two variants different, rightly or not."""

import argparse
from collections.abc import Callable

import numpy as np

from argmax.reports import statistics
from argmax.reports.comparing import significance
from argmax.reports.comparing.verdicts import BETTER, WORSE, judge

Draw = Callable[[np.random.Generator, int], np.ndarray]
SCORES: dict[str, Draw] = {  # each has a standard deviation of about 1
    "normal": lambda random, count: random.normal(size=count),
    "skewed": lambda random, count: random.exponential(size=count),
    "two peaks": lambda random, count: 2 * random.integers(2, size=count) + random.normal(0, 0.05, count),
}
SEEDS = [(2, 2), (3, 3), (5, 5), (10, 10), (3, 10)]


def verdicts(baseline: np.ndarray, variants: list[np.ndarray]) -> set[str]:
    """The words that a report gives some variants on one task."""
    differences = [significance.difference_of_means(scores.tolist(), baseline.tolist()) for scores in variants]
    return {verdict.word for verdict in judge([(found.value, found.evidence) for found in differences])}


def bootstrap_differs(baseline: np.ndarray, variant: np.ndarray) -> bool:
    """Whether a percentile bootstrap's interval of the difference leaves out 0."""
    _, low, high = statistics.with_interval(lambda both: both[1].mean(-1) - both[0].mean(-1), [baseline, variant])
    return bool(low > 0 or high < 0)


def study(draw: Draw, random: np.random.Generator, count: int, baseline_count: int) -> list[bool]:
    """One simulated study's outcome for each column of the table."""
    baseline = draw(random, baseline_count)
    variants = [draw(random, count) for _ in range(5)]
    return [
        bool(verdicts(baseline, variants[:1]) & {BETTER, WORSE}),
        bool(verdicts(baseline, variants) & {BETTER, WORSE}),
        bootstrap_differs(baseline, variants[0]),
        *(BETTER in verdicts(baseline, [variants[0] + gain]) for gain in (1, 2)),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200, help="how many for each row")
    studies = parser.parse_args().studies
    random = np.random.default_rng(0)
    print("| Scores | Seeds | False alarms | Any, of 5 variants | A bootstrap's | Finds 1 s.d. | Finds 2 s.d. |")
    for name, draw in SCORES.items():
        for counts in SEEDS:
            shares = np.mean([study(draw, random, *counts) for _ in range(studies)], axis=0)
            print(f"| {name} | {counts[0]} and {counts[1]} | {' | '.join(f'{share:.1%}' for share in shares)} |")
