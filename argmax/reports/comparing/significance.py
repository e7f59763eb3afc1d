"""Tests of whether two sets of seeds score differently, which keep to their 5% of false alarms with few seeds."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from argmax.playing.intervals import t_quantile, t_tails

LEVEL = 0.05  # the chance of a false alarm that a verdict allows
PERMUTATIONS = 9_999
_ROUNDING = 1e-9  # relative to a score; a smaller difference is none


class Evidence(NamedTuple):
    """What a test found.

    Attributes:
        p: The chance of so large a difference, either way, between two groups that are really alike.
        least_p: The smallest `p` that this many seeds could give, whatever their scores.
    """

    p: float
    least_p: float


class Difference(NamedTuple):
    """One group's mean score less another's, with its 95% interval, which too few seeds leave as None."""

    value: float
    low: float | None
    high: float | None
    evidence: Evidence


def difference_of_means(ours: Sequence[float], theirs: Sequence[float]) -> Difference:
    """Compare two groups' scores, of which each has one for each of its seeds, by Welch's t test.

    With unequal numbers of seeds, Student's test decides if it is the more cautious. Welch's alone is fooled when the
    few seeds of the smaller group happen to agree.
    """
    means = statistics.mean(ours), statistics.mean(theirs)  # exact, so that equal scores have equal means
    value = 0.0 if math.isclose(*means, rel_tol=_ROUNDING) else float(means[0] - means[1])
    least_p = chance_of_a_split(len(ours), len(theirs))
    if least_p > LEVEL:
        return Difference(value, None, None, Evidence(1.0, least_p))
    errors = _standard_errors(ours, theirs)
    margin = max((error * t_quantile(freedom) for error, freedom in errors), default=0.0)
    p = max((t_tails(value / error, freedom) for error, freedom in errors), default=0.0 if value else 1.0)
    return Difference(value, value - margin, value + margin, Evidence(max(p, least_p), least_p))


def chance_of_a_split(count: int, other_count: int) -> float:
    """The greatest chance that luck alone has every seed of one group learn the task, and none of the other.

    Such scores have next to no spread, so a t test would be sure of them. No p is allowed below this chance. It is 1
    if a group has under two seeds, since its spread is then unknown.
    """
    if min(count, other_count) < 2:
        return 1.0
    learns = np.linspace(0, 1, 201)
    one_way = learns**count * (1 - learns) ** other_count
    return float(np.max(one_way + one_way[::-1]))


def seeds_needed(comparisons: int) -> int:
    """The fewest seeds in each group with which any of this many comparisons can get a verdict."""
    count = 2
    while chance_of_a_split(count, count) * comparisons > LEVEL:
        count += 1
    return count


def probability_of_improvement(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """The chance that a random one of our scores beats a random one of theirs. A tie counts as half."""
    return float(_share_of_wins(_ranks([*ours, *theirs]), len(ours)))


def improvement_over_tasks(tasks: Sequence[tuple[Sequence[float], Sequence[float]]]) -> tuple[float, Evidence]:
    """The mean probability of improvement over tasks, each of which has our scores and theirs, and a test of it.

    The test shuffles each task's runs between the two groups. It needs no common scale, and one seed a task will do.
    """
    random = np.random.default_rng(0)
    shuffled = np.zeros(PERMUTATIONS)
    for ours, theirs in tasks:
        ranks = np.tile(_ranks([*ours, *theirs]), (PERMUTATIONS, 1))
        shuffled += _share_of_wins(random.permuted(ranks, axis=1), len(ours)) / len(tasks)
    probability = statistics.fmean(probability_of_improvement(ours, theirs) for ours, theirs in tasks)
    as_extreme = int(np.sum(np.abs(shuffled - 0.5) >= abs(probability - 0.5) - _ROUNDING))
    least_p = 2 / math.prod(math.comb(len(ours) + len(theirs), len(ours)) for ours, theirs in tasks)
    return probability, Evidence(max((as_extreme + 1) / (PERMUTATIONS + 1), least_p), least_p)


def holm(p_values: Sequence[float]) -> list[float]:
    """Raise the p values of several tests by Holm's rule, so that `LEVEL` bounds the chance of any false alarm."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [min(float(p), 1.0) for p in adjusted]


def _standard_errors(ours: Sequence[float], theirs: Sequence[float]) -> list[tuple[float, float]]:
    """Welch's and Student's standard error of a difference, each with its degrees of freedom. Empty with no spread."""
    counts = np.array([len(ours), len(theirs)])
    variances = np.array([statistics.variance(ours), statistics.variance(theirs)], float)
    if not variances.any():
        return []
    parts = variances / counts
    welch_freedom = 1 / np.sum((parts / parts.sum()) ** 2 / (counts - 1))
    pooled = np.average(variances, weights=counts - 1) * np.sum(1 / counts)
    return [(math.sqrt(parts.sum()), float(welch_freedom)), (math.sqrt(pooled), float(counts.sum() - 2))]


def _ranks(scores: Sequence[float]) -> np.ndarray:
    """How many of the other scores each one beats, with a tie as half."""
    ordered = np.sort(scores)
    return np.asarray((np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right") - 1) / 2)


def _share_of_wins(ranks: np.ndarray, count: int) -> np.ndarray:
    """The share of their matches with the rest that the first `count` runs win, from `_ranks` along the last axis."""
    wins = ranks[..., :count].sum(axis=-1) - count * (count - 1) / 2
    return np.asarray(wins / (count * (ranks.shape[-1] - count)))
