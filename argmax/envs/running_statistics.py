"""The running statistics of Gymnasium's NormalizeObservation and NormalizeReward, which belong to the policy.

In training, each environment's wrapper updates statistics of its own. From time to time these are pooled, and every
wrapper continues from the result. The policy holds the latest result, and whatever plays the policy gets it, frozen.
"""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from argmax.envs.base import Environments
from argmax.envs.wrappers.inspection import normalization_epsilon
from argmax.envs.wrappers.layers import OBSERVATION_STATISTICS, STATISTICS_KINDS
from argmax.errors import ArgmaxError

INITIAL_COUNT = 1e-4  # the samples that Gymnasium's initial statistics count for
DEFAULT_EPSILON = 1e-8  # what NormalizeObservation adds to the variance
IGNORED_VARIANCE = 1e36
OTHER_UNITS = 10.0  # a number is another task's if it is this many deviations away, or this many times smaller
REVIEW_SAMPLES = 500  # how many samples it takes to see that numbers are smaller, and not just near a starting point

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Statistics:
    """A snapshot of a normalizing wrapper's running mean and variance, and of how many samples they cover."""

    mean: np.ndarray
    var: np.ndarray
    count: float
    epsilon: float | None = None
    """What NormalizeObservation adds to the variance. None unless its output is known to reach the agent unchanged."""
    inherited: np.ndarray | None = None
    """The mean, variance and count that another task left, stacked, until the new task's have been compared to them."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Rebuild statistics from the result of `arrays`. Raises ValueError if the numbers are not valid."""
        mean, var = (np.array(arrays[name], np.float64) for name in ("mean", "var"))
        if mean.shape != var.shape or not np.isfinite([mean, var]).all() or (var < 0).any() or not arrays["count"] >= 0:
            raise ValueError("its statistics are not a mean, a variance and a count")
        epsilon = float(arrays["epsilon"]) if "epsilon" in arrays else None
        inherited = np.reshape(arrays["inherited"], (3, *mean.shape)) if "inherited" in arrays else None
        return cls(mean, var, float(arrays["count"]), epsilon, inherited)

    def arrays(self) -> dict[str, np.ndarray]:
        """The fields as arrays by name, for saving. Those that are None are left out."""
        return {name: np.array(value) for name, value in vars(self).items() if value is not None}

    def pooled(self, running: Sequence[Any]) -> Self:
        """Merge several running statistics that all started from this snapshot, counting its samples only once."""
        repeats = len(running) - 1  # how many times too often the sums below count the samples in `self`
        count = sum(one.count for one in running) - repeats * self.count
        if count <= 0:
            return self
        shift = sum(one.count * (one.mean - self.mean) for one in running) / count
        squares = sum(one.count * (one.var + (one.mean - self.mean) ** 2) for one in running)
        var = np.maximum((squares - repeats * self.count * self.var) / count - shift**2, 0)
        return replace(self, mean=np.asarray(self.mean + shift), var=np.asarray(var), count=float(count))

    def for_another_task(self) -> Self:
        """These statistics, marked so that `reviewed` compares them with the samples to come."""
        return replace(self, inherited=np.stack(np.broadcast_arrays(self.mean, self.var, self.count)))

    def reviewed(self) -> Self:
        """Drop what another task left of each number that has another level or other units in the samples since.

        Pooled with them, the gap between the tasks would pass for the number's spread.
        """
        if self.inherited is None:
            return self
        old_mean, old_var, old_counts = self.inherited
        old_count = float(old_counts.max())
        count = self.count - old_count
        if count < 1:
            return self
        shift = (self.mean - old_mean) * self.count / count
        squares = self.count * (self.var + (self.mean - old_mean) ** 2) - old_count * old_var
        var = np.maximum(squares / count - shift**2, 0)
        mean = old_mean + shift
        is_new = var + shift**2 > OTHER_UNITS**2 * (old_var + DEFAULT_EPSILON)
        if count >= REVIEW_SAMPLES:
            is_new |= (OTHER_UNITS**2 * (var + mean**2) < old_var + old_mean**2) & (var > 1e-12 * old_var)
        if is_new.any():
            mean = np.where(is_new, mean, self.mean)
            return replace(self, mean=mean, var=np.where(is_new, var, self.var), count=count, inherited=None)
        return self if count < REVIEW_SAMPLES else replace(self, inherited=None)

    def for_playing(self) -> Self:
        """These statistics with a huge variance for each number that was constant, so that it stays at 0 if it moves.

        The variance of such a number is only what remains of the wrapper's initial mean of 0 and variance of 1.
        """
        initial = INITIAL_COUNT * (1 + self.mean**2)
        is_constant = (self.count >= 1) & np.isclose(self.var * self.count, initial, rtol=1e-4, atol=0)
        return replace(self, var=np.where(is_constant, IGNORED_VARIANCE, self.var))

    def write_to(self, running: Any) -> Any:
        """Copy the mean, variance and count into a wrapper's `running` statistics, and return that object.

        The object is changed in place, since a user may hold it too.
        """
        running.mean = self.mean.copy()
        running.var = self.var.copy()
        running.count = self.count
        return running


class FrozenStatistics:
    """A replacement for a normalizing wrapper's running statistics, which new samples do not change."""

    def update(self, samples: Any) -> None:
        """Ignore the samples that the wrapper passes at each step."""
        pass


def running_statistics(envs: Environments) -> dict[str, list[Any]]:
    """The normalizing wrappers' running statistics, as a list over the environments for each kind that they keep.

    The kinds are "obs_rms", of NormalizeObservation, and "return_rms", of NormalizeReward. Without those, it is empty.
    """
    found = {kind: envs.attributes(kind) for kind in STATISTICS_KINDS}
    return {
        kind: running
        for kind, running in found.items()
        if running and all(hasattr(one, name) for one in running for name in ("mean", "var", "count"))
    }


class SharedStatistics:
    """Keeps the normalizing wrappers of training environments in step with the policy's statistics.

    Attributes:
        statistics: The policy's statistics, by kind.
        kinds: The kinds of statistics that the environments keep. Usually there are none.
    """

    def __init__(self, envs: Environments, statistics: dict[str, Statistics]) -> None:
        """Link the environments to the policy's `statistics`, a dictionary that is updated in place.

        A kind that the policy lacks starts from the first wrapper's statistics.
        """
        self.statistics = statistics
        self._envs = envs
        found = running_statistics(envs)
        self.kinds = list(found)
        _check_compatible(statistics, found)
        for kind, (first, *_) in found.items():
            initial = Statistics(np.array(first.mean, np.float64), np.array(first.var, np.float64), float(first.count))
            epsilon = envs.inspect(normalization_epsilon) if kind == OBSERVATION_STATISTICS else None
            statistics[kind] = replace(statistics.get(kind, initial), epsilon=epsilon)

    def share(self, statistics: Mapping[str, Statistics]) -> None:
        """Make `statistics` the policy's, and have every wrapper continue from the policy's statistics."""
        self.statistics.update(statistics)
        for kind in self.kinds:
            running = [_unfrozen(one) for one in self._envs.attributes(kind)]
            self._envs.set_attributes(kind, [self.statistics[kind].write_to(one) for one in running])

    def add(self, theirs: Mapping[str, Statistics], since: Mapping[str, Statistics]) -> None:
        """Add to the policy's statistics the samples that took another process's from `since` to `theirs`."""
        for kind, statistics in theirs.items():
            ours = self.statistics[kind]
            if since[kind].inherited is None or (ours.inherited is not None and statistics.inherited is not None):
                self.statistics[kind] = since[kind].pooled([ours, statistics]).reviewed()
            elif ours.inherited is not None:  # a review may have dropped the common start, so the first one counts
                self.statistics[kind] = statistics

    def pooled(self) -> dict[str, Statistics]:
        """The policy's statistics, merged with all the samples that the wrappers have seen since the last `share`."""
        distinct = {kind: {id(one): one for one in self._envs.attributes(kind)} for kind in self.kinds}
        return {
            kind: self.statistics[kind].pooled(list(running.values())).reviewed() for kind, running in distinct.items()
        }


def freeze(envs: Environments, statistics: Mapping[str, Statistics]) -> dict[str, list[Any]]:
    """Give the normalizing wrappers the policy's statistics, frozen, and return the replaced ones by kind."""
    found = running_statistics(envs)
    _check_compatible(statistics, found)
    replaced = {kind: running for kind, running in found.items() if kind in statistics}
    for kind, running in replaced.items():
        fixed = statistics[kind].for_playing() if kind == OBSERVATION_STATISTICS else statistics[kind]
        envs.set_attributes(kind, [fixed.write_to(FrozenStatistics()) for _ in running])
    return replaced


@contextlib.contextmanager
def frozen(envs: Environments, statistics: Mapping[str, Statistics], restore: bool) -> Iterator[None]:
    """A context in which the environments' normalizing wrappers use the policy's statistics, frozen.

    With `restore`, the wrappers get their own statistics back afterwards.
    """
    replaced = freeze(envs, statistics)
    if OBSERVATION_STATISTICS not in statistics and OBSERVATION_STATISTICS in running_statistics(envs):
        logger.warning(
            "The policy has no statistics for NormalizeObservation, so that wrapper uses its own, and scores may be "
            "far too low. A policy has them if `train` or `Trainer` trained it under that wrapper, in this version."
        )
    try:
        yield
    finally:
        if restore:
            for kind, running in replaced.items():
                envs.set_attributes(kind, running)


def _unfrozen(running: Any) -> Any:
    return RunningMeanStd() if isinstance(running, FrozenStatistics) else running  # type: ignore[no-untyped-call,unused-ignore]


def _check_compatible(statistics: Mapping[str, Statistics], found: Mapping[str, list[Any]]) -> None:
    """Warn if the policy needs a NormalizeObservation that the environments lack, and refuse one of another shape."""
    if OBSERVATION_STATISTICS not in statistics:
        return
    if OBSERVATION_STATISTICS not in found:
        logger.warning(
            "The policy was trained under NormalizeObservation, and this environment lacks that wrapper, so its "
            "actions will be wrong. Add the wrapper, which then gets the policy's statistics."
        )
    elif (ours := statistics[OBSERVATION_STATISTICS].mean.shape) != (
        theirs := np.shape(found[OBSERVATION_STATISTICS][0].mean)
    ):
        raise ArgmaxError(
            f"the policy normalizes observations of shape {ours}, and this environment those of {theirs}."
        )


def statistics_state(statistics: Mapping[str, Statistics]) -> dict[str, Any]:
    """Convert statistics of each kind into arrays, for saving."""
    return {kind: one.arrays() for kind, one in statistics.items()}


def statistics_from(state: Mapping[str, Any]) -> dict[str, Statistics]:
    """Rebuild statistics of each kind from the arrays that `statistics_state` gave."""
    return {kind: Statistics.from_arrays(arrays) for kind, arrays in state.items()}
