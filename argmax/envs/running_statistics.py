"""The running statistics of Gymnasium's NormalizeObservation and NormalizeReward, which belong to the policy.

Each environment's wrapper goes on updating its own. From time to time they are pooled, and all go on from the result.
The policy has the latest result. Whatever plays the policy gets that, frozen.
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
from argmax.envs.wrappers.layers import KINDS, OBSERVATIONS
from argmax.errors import ArgmaxError

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Statistics:
    mean: np.ndarray
    var: np.ndarray
    count: float
    epsilon: float | None = None
    """What the wrapper adds to the variance, if the agent is known to get the observations as it gives them."""

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        mean, var = (np.array(arrays[name], np.float64) for name in ("mean", "var"))
        if mean.shape != var.shape or not np.isfinite([mean, var]).all() or (var < 0).any() or not arrays["count"] >= 0:
            raise ValueError("its statistics are not a mean, a variance and a count")
        return cls(mean, var, float(arrays["count"]), float(arrays["epsilon"]) if "epsilon" in arrays else None)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.array(value) for name, value in vars(self).items() if value is not None}

    def pooled(self, running: Sequence[Any]) -> Self:
        """These statistics, with the samples that each of the `running` ones has seen since it was set to them."""
        repeats = len(running) - 1  # how many times too often the sums below count our own samples
        count = sum(one.count for one in running) - repeats * self.count
        if count <= 0:
            return self
        shift = sum(one.count * (one.mean - self.mean) for one in running) / count
        squares = sum(one.count * (one.var + (one.mean - self.mean) ** 2) for one in running)
        var = np.maximum((squares - repeats * self.count * self.var) / count - shift**2, 0)
        return replace(self, mean=np.asarray(self.mean + shift), var=np.asarray(var), count=float(count))

    def written_to(self, running: Any) -> Any:
        """Set a wrapper's own statistics to these. In place, since a user may hold that object too."""
        running.mean, running.var, running.count = self.mean.copy(), self.var.copy(), self.count
        return running


class Frozen:
    """Takes the place of a wrapper's own statistics, and ignores its samples."""

    def update(self, samples: Any) -> None:
        pass


def running_statistics(envs: Environments) -> dict[str, list[Any]]:
    """For each kind that these environments keep, each wrapper's own."""
    found = {kind: envs.attributes(kind) for kind in KINDS}
    return {
        kind: running
        for kind, running in found.items()
        if running and all(hasattr(one, name) for one in running for name in ("mean", "var", "count"))
    }


class SharedStatistics:
    """Keeps the wrappers of environments that train in step with the policy's statistics.

    Attributes:
        kinds: Those that the environments keep. Usually there are none.
    """

    def __init__(self, envs: Environments, statistics: dict[str, Statistics]) -> None:
        """`statistics` are the policy's, which this updates. Where it has none yet, it takes a wrapper's."""
        self.statistics = statistics
        self._envs = envs
        found = running_statistics(envs)
        self.kinds = list(found)
        _check_fit(statistics, found)
        for kind, (first, *_) in found.items():
            own = Statistics(np.array(first.mean, np.float64), np.array(first.var, np.float64), float(first.count))
            epsilon = envs.inspect(normalization_epsilon) if kind == OBSERVATIONS else None
            statistics[kind] = replace(statistics.get(kind, own), epsilon=epsilon)

    def share(self, statistics: Mapping[str, Statistics]) -> None:
        """Make these the policy's, and have every wrapper go on from them."""
        self.statistics.update(statistics)
        for kind in self.kinds:
            running = [_thawed(one) for one in self._envs.attributes(kind)]
            self._envs.set_attributes(kind, [self.statistics[kind].written_to(one) for one in running])

    def add(self, theirs: Mapping[str, Statistics], since: Mapping[str, Statistics]) -> None:
        """Take in the samples by which another process has gone from the statistics `since` to `theirs`."""
        for kind, statistics in theirs.items():
            self.statistics[kind] = since[kind].pooled([self.statistics[kind], statistics])

    def pooled(self) -> dict[str, Statistics]:
        """The policy's statistics, with all that the wrappers have seen since they were shared."""
        distinct = {kind: {id(one): one for one in self._envs.attributes(kind)} for kind in self.kinds}
        return {kind: self.statistics[kind].pooled(list(running.values())) for kind, running in distinct.items()}


def freeze(envs: Environments, statistics: Mapping[str, Statistics]) -> dict[str, list[Any]]:
    """Have the wrappers use the policy's statistics and leave them as they are. Gives what they had before."""
    found = running_statistics(envs)
    _check_fit(statistics, found)
    replaced = {kind: running for kind, running in found.items() if kind in statistics}
    for kind, running in replaced.items():
        envs.set_attributes(kind, [statistics[kind].written_to(Frozen()) for _ in running])
    return replaced


@contextlib.contextmanager
def frozen(envs: Environments, statistics: Mapping[str, Statistics], restore: bool) -> Iterator[None]:
    """A block in which the environments play the policy. With `restore`, they get their own statistics back."""
    replaced = freeze(envs, statistics)
    if OBSERVATIONS not in statistics and OBSERVATIONS in running_statistics(envs):
        logger.warning(
            "The policy has no statistics for NormalizeObservation, so that wrapper uses its own, and scores may be "
            "far too low. A policy has them if `train` or `Trainer` trained it under that wrapper, in this version."
        )
    try:
        yield
    finally:
        for kind, running in replaced.items() if restore else ():
            envs.set_attributes(kind, running)


def _thawed(running: Any) -> Any:
    return RunningMeanStd() if isinstance(running, Frozen) else running  # type: ignore[no-untyped-call,unused-ignore]


def _check_fit(statistics: Mapping[str, Statistics], found: Mapping[str, list[Any]]) -> None:
    if OBSERVATIONS not in statistics:
        return
    if OBSERVATIONS not in found:
        logger.warning(
            "The policy was trained under NormalizeObservation, and this environment lacks that wrapper, so its "
            "actions will be wrong. Add the wrapper, which then gets the policy's statistics."
        )
    elif (ours := statistics[OBSERVATIONS].mean.shape) != (theirs := np.shape(found[OBSERVATIONS][0].mean)):
        raise ArgmaxError(
            f"the policy normalizes observations of shape {ours}, and this environment those of {theirs}."
        )


def statistics_state(statistics: Mapping[str, Statistics]) -> dict[str, Any]:
    return {kind: one.arrays() for kind, one in statistics.items()}


def statistics_from(state: Mapping[str, Any]) -> dict[str, Statistics]:
    return {kind: Statistics.of_arrays(arrays) for kind, arrays in state.items()}
