"""Means over seeds with Student's intervals, and aggregates over tasks with those of Agarwal et al. (2021)."""

from collections.abc import Callable, Sequence

import numpy as np

from argmax.playing.intervals import t_quantile

RESAMPLES = 2000  # in each bootstrap
TaskScores = Sequence[np.ndarray]
"""An array of scores for each task, with runs along the last axis. Tasks may have different numbers of runs."""


def mean_cells(scores: Sequence[float]) -> list[float | None]:
    """The mean of one score for each seed, and its 95% Student's t interval, as three cells: mean, low and high.

    One seed gives no interval, and none gives no mean. A bootstrap's interval would be far too narrow for few seeds.
    """
    if len(scores) < 2:
        return [scores[0] if scores else None, None, None]
    return [float(value) for value in mean_bands(np.array([scores]))[:, 0]]


def mean_bands(values: np.ndarray) -> np.ndarray:
    """The mean of (points, seeds) over the seeds, with its 95% Student's t interval, stacked as (mean, low, high)."""
    count = values.shape[1]
    middle = values.mean(axis=1)
    margin = t_quantile(count - 1) * values.std(axis=1, ddof=1) / np.sqrt(count) if count > 1 else 0
    return np.array([middle, middle - margin, middle + margin])


def interquartile_mean(scores: TaskScores) -> np.ndarray:
    """The mean score of all tasks' runs together, without the lowest and the highest quarter (IQM).

    Every task has the same weight, however many runs it has. As in rliable, a quarter is rounded down to whole runs,
    here as if every task had as few as the one with the fewest.
    """
    pooled = np.concatenate(scores, axis=-1)
    count = len(scores) * min(task.shape[-1] for task in scores)
    weights = np.concatenate([np.full(task.shape[-1], count / len(scores) / task.shape[-1]) for task in scores])
    order = np.argsort(pooled, axis=-1)
    cut = count // 4
    kept = np.diff(np.clip(np.cumsum(weights[order], axis=-1), cut, count - cut), axis=-1, prepend=cut)
    return np.asarray(np.average(np.take_along_axis(pooled, order, axis=-1), axis=-1, weights=kept))


def median(scores: TaskScores) -> np.ndarray:
    """The median over tasks of each task's mean score."""
    return np.asarray(np.median([task.mean(axis=-1) for task in scores], axis=0))


def mean(scores: TaskScores) -> np.ndarray:
    """The mean over tasks of each task's mean score."""
    return np.asarray(np.mean([task.mean(axis=-1) for task in scores], axis=0))


def profile(scores: TaskScores, thresholds: np.ndarray) -> np.ndarray:
    """The performance profile: the share of runs that score above each threshold, with tasks weighted equally."""
    return mean([task[..., None, :] > thresholds[:, None] for task in scores])


AGGREGATES = {"IQM": interquartile_mean, "median": median, "mean": mean}


def has_interval(scores: TaskScores) -> bool:
    """Whether every task has several runs. The bootstrap would take a task's only run for certain."""
    return all(task.shape[-1] > 1 for task in scores)


def with_interval(statistic: Callable[[TaskScores], np.ndarray], scores: TaskScores) -> np.ndarray:
    """A statistic of the scores with its 95% stratified bootstrap interval, stacked as (value, low, high).

    Each task's runs are resampled among themselves, from a fixed seed, and the interval's ends are percentiles. If
    no interval can be had, both ends are the value.
    """
    if not has_interval(scores):
        return np.array([statistic(scores)] * 3)
    random = np.random.default_rng(0)
    resampled = [
        np.moveaxis(task[..., random.integers(task.shape[-1], size=(RESAMPLES, task.shape[-1]))], -2, 0)
        for task in scores
    ]
    return np.array([statistic(scores), *np.percentile(statistic(resampled), [2.5, 97.5], axis=0)])


def average_over_tasks(average: Callable[..., np.ndarray], scores: np.ndarray) -> np.ndarray:
    """The average of one score per task, with a 95% interval from resampling the tasks: (value, low, high).

    `average` is a NumPy reduction that takes `axis`, such as `np.mean` or `np.median`.
    """
    return with_interval(lambda resampled: average(resampled[0], axis=-1), [scores])


def paired_difference(average: Callable[..., np.ndarray], first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The average of `first` minus the average of `second`, with a 95% bootstrap interval: (value, low, high).

    The two arrays have one score per task, and each resample takes the same tasks from both. `average` is a NumPy
    reduction that takes `axis`, such as `np.mean` or `np.median`.
    """

    def difference(scores: TaskScores) -> np.ndarray:
        averages = average(scores[0], axis=-1)
        return np.asarray(averages[..., 0] - averages[..., 1])

    return with_interval(difference, [np.stack([first, second])])


def table_cells(statistic: Callable[[TaskScores], np.ndarray], scores: TaskScores) -> list[float | None]:
    """A statistic and its 95% bootstrap interval as three cells of a table: value, low and high.

    Low and high are None if any task has only one run.
    """
    value, low, high = with_interval(statistic, scores).tolist()
    return [value, low, high] if has_interval(scores) else [value, None, None]
