"""Scores over several tasks, with the intervals of Agarwal et al. (2021)."""

from collections.abc import Callable, Sequence

import numpy as np

RESAMPLES = 2000
Scores = Sequence[np.ndarray]
"""An array for each task, whose last axis is its runs. Tasks may have different numbers of them."""


def interquartile_mean(scores: Scores) -> np.ndarray:
    """Of all runs together, without the lowest and the highest quarter."""
    pooled = np.sort(np.concatenate(scores, axis=-1), axis=-1)
    cut = pooled.shape[-1] // 4
    return np.asarray(pooled[..., cut : pooled.shape[-1] - cut].mean(axis=-1))


def median(scores: Scores) -> np.ndarray:
    """Of the tasks' means."""
    return np.asarray(np.median([task.mean(axis=-1) for task in scores], axis=0))


def mean(scores: Scores) -> np.ndarray:
    return np.asarray(np.mean([task.mean(axis=-1) for task in scores], axis=0))


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs above each threshold, with each task counting the same."""
    return mean([task[..., None, :] > thresholds[:, None] for task in scores])


AGGREGATES = {"IQM": interquartile_mean, "median": median, "mean": mean}


def with_interval(statistic: Callable[[Scores], np.ndarray], scores: Scores) -> np.ndarray:
    """The value, and the ends of its 95% percentile interval when each task's runs are resampled among themselves."""
    random = np.random.default_rng(0)
    resampled = [
        np.moveaxis(task[..., random.integers(task.shape[-1], size=(RESAMPLES, task.shape[-1]))], -2, 0)
        for task in scores
    ]
    return np.array([statistic(scores), *np.percentile(statistic(resampled), [2.5, 97.5], axis=0)])


def average_over_tasks(average: Callable[..., np.ndarray], scores: np.ndarray) -> np.ndarray:
    """The average of one score for each task, and its 95% interval when the tasks are resampled."""
    return with_interval(lambda resampled: average(resampled[0], axis=-1), [scores])


def paired_difference(average: Callable[..., np.ndarray], first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The average of `first` less that of `second`, and its 95% interval when their pairs are resampled."""

    def difference(scores: Scores) -> np.ndarray:
        averages = average(scores[0], axis=-1)
        return np.asarray(averages[..., 0] - averages[..., 1])

    return with_interval(difference, [np.stack([first, second])])


def table_cells(statistic: Callable[[Scores], np.ndarray], scores: Scores) -> list[float | None]:
    """As `with_interval`, for a table. With one run of each task there is nothing to resample, and so no interval."""
    value, low, high = with_interval(statistic, scores).tolist()
    return [value, low, high] if any(len(task) > 1 for task in scores) else [value, None, None]
