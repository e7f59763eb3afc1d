"""Looks after the units that observations come in, when a normalizer's statistics are from other data."""

import logging

import numpy as np

from argmax.agents.learning.network_pair import NetworkPair
from argmax.agents.settings.config import AgentConfig
from argmax.engine.arrays import to_numpy
from argmax.engine.chainer_loader import chainer
from argmax.engine.frontend.links import assign
from argmax.networks.layers.normalization import CLIP_DEVIATIONS, Normalizer, constant_variance, layer_of
from argmax.replay.replay import Replay

OTHER_TASK_BATCHES = 1_000  # another task's statistics count for at most this many batches
RESTART_BATCHES = 10  # what the statistics count for, once some of them have been replaced
SETTLED_BATCHES = 1e30  # statistics that count for this many batches no longer move
OTHER_UNITS = 10.0  # a number is in other units if its size differs by this factor
SURELY_OTHER_UNITS = 100.0  # the same, against statistics that rest on long experience of this task
ENOUGH_ROWS = 50  # fewer observations may just happen to be alike
LARGE_OBSERVATION = 100.0
SMALL_OBSERVATION = 1e-3

logger = logging.getLogger(__name__)


class ObservationScaler:
    """Replaces a normalizer's statistics where they do not describe new data, and warns if one is missing.

    Pooling the old with the new would not do: the gap between the two would pass for the data's spread.
    """

    def __init__(self, networks: NetworkPair, replay: Replay, config: AgentConfig) -> None:
        self._networks = networks
        self._replay = replay
        self._config = config

    def meet_new_data(self, after_pretraining: bool) -> None:
        """Give each number that has another level or other units in the replay the statistics that it has there.

        The other numbers keep theirs, so on the same task the network stays the same function. Call this before the
        first update, and before the first that follows pretraining.
        """
        normalizer = layer_of(self._networks.online, Normalizer)
        own_steps = len(self._replay.storage.ring)
        if normalizer is None or (after_pretraining and own_steps < ENOUGH_ROWS):
            return
        batches = float(normalizer.batches[0])
        observations = self._replay.observations(pinned=not own_steps)
        old_mean = to_numpy(normalizer.mean).astype(np.float64)
        old_variance = to_numpy(normalizer.variance).astype(np.float64)
        mean, variance = _statistics_of(observations, normalizer)
        if not batches and not normalizer.is_frozen:
            # Measured from its own value, a constant has no variance. From 0, a float32 sum's error would give it some.
            self._write(np.where(variance > constant_variance(mean), old_mean, mean), old_variance, batches)
            return
        factor = SURELY_OTHER_UNITS if after_pretraining or batches > OTHER_TASK_BATCHES else OTHER_UNITS
        is_wider = variance > factor**2 * old_variance + constant_variance(mean)
        is_shifted = (mean - old_mean) ** 2 > CLIP_DEVIATIONS**2 * (variance + old_variance + constant_variance(mean))
        # A mere corner of the old range is narrow too, but only smaller units also bring the numbers nearer to 0.
        is_smaller = factor**2 * (variance + mean**2) < old_variance + old_mean**2
        is_smaller &= (factor**2 * variance < old_variance) & (variance > constant_variance(mean))
        is_apart = is_shifted | (is_smaller & (len(observations) >= ENOUGH_ROWS))
        is_new = is_wider | is_apart | (not batches)
        if not is_new.any():
            return
        if batches:
            logger.log(
                logging.WARNING if normalizer.is_frozen else logging.INFO,
                "%d of the observation's %d numbers have another level or other units than the network has learned "
                "from, so the normalizer takes their statistics anew.",
                is_new.sum(),
                is_new.size,
            )
        if not after_pretraining:
            batches = RESTART_BATCHES
        elif (is_apart & (old_variance > constant_variance(old_mean))).any():
            batches = SETTLED_BATCHES  # the demonstrations stay in the batches, and would be pooled in again
        self._write(np.where(is_new, mean, old_mean), np.where(is_new, variance, old_variance), batches)

    def check_size(self, observations: np.ndarray) -> None:
        """Warn if observations are far from 1 in size with no normalizer. Call this once, with a network's batch."""
        size = float(np.sqrt(np.square(observations, dtype=np.float64).mean(axis=0)).max())
        has_normalizer = layer_of(self._networks.online, Normalizer) is not None
        if size and not has_normalizer and not SMALL_OBSERVATION <= size <= LARGE_OBSERVATION:
            logger.warning(
                "The largest numbers in an observation are about %.3g in size, and a network learns best from numbers "
                "near 1. Set network.normalize to true%s.",
                size,
                ", unless your own link scales them" if self._config.network.has_custom_torso else "",
            )

    def _write(self, mean: np.ndarray, variance: np.ndarray, batches: float) -> None:
        self._networks.check_guards()
        for network in self._networks.both:
            if (normalizer := layer_of(network, Normalizer)) is not None:
                assign(normalizer, "mean", mean.astype(np.float32))
                assign(normalizer, "variance", variance.astype(np.float32))
                normalizer.batches.fill(batches)


def _statistics_of(observations: np.ndarray, normalizer: Normalizer) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance that a new normalizer of the same form takes from these observations, in float64."""
    fresh = Normalizer(normalizer.mean.shape, normalizer.parts)
    fresh.mean = fresh.mean.astype(np.float64)
    fresh.variance = fresh.variance.astype(np.float64)
    fresh.batches = fresh.batches.astype(np.float64)
    fresh.update_statistics(chainer.Variable(observations.astype(np.float64)))
    return fresh.mean, fresh.variance
