"""Looks after the units that a task comes in: it fits `agent.reward_scale: auto`, and warns of a harmful scale."""

import logging

import numpy as np

from argmax.agents.learning.network_pair import NetworkPair
from argmax.agents.settings.config import AgentConfig
from argmax.engine.arrays import State
from argmax.networks.layers.normalization import CLIP_DEVIATIONS, Normalizer, RewardScale, layer_of
from argmax.warn_once import WarnOnce

LARGEST_DRIFT = 10.0  # the factor by which the rewards' size may change before their scale is fitted again
LARGE_OBSERVATION = 100.0
SMALL_OBSERVATION = 1e-3
LARGE_REWARD = 100.0
SMALL_REWARD = 1e-3

logger = logging.getLogger(__name__)


class RewardScaler:
    """Fits `agent.reward_scale: auto` to the rewards, and warns of rewards or observations far from 1 in size."""

    def __init__(self, networks: NetworkPair, config: AgentConfig) -> None:
        self._networks = networks
        self._config = config
        # The rewards' size at the last fit. The network holds it too, but asking a GPU would mean waiting for it.
        self._fitted_size: float | None = None
        self._warn_once = WarnOnce(logger)

    def follow_rewards(self, size: float) -> None:
        """Refit an automatic reward scale, or warn if a fixed one is far off. Call this before each update.

        `size` is the root mean square of the rewards so far that are not 0.
        """
        if not size:
            return
        scale = self._config.agent.reward_scale
        if scale == "auto":
            self._fit(size)
        elif not SMALL_REWARD <= size * scale <= self._largest_reward():
            self._warn_once(
                "rewards",
                "The rewards that the agent learns from are about %.3g in size, and it learns best from rewards near "
                "1. Set agent.reward_scale to auto. Reported returns stay in your own units.",
                size * scale,
            )

    def check_observations(self, observations: np.ndarray) -> None:
        """Warn if observations are far from 1 in size, or if the normalizer is frozen with no statistics.

        Call this once, with a batch as the network takes it.
        """
        size = float(np.sqrt(np.square(observations, dtype=np.float64).mean(axis=0)).max())
        normalizer = layer_of(self._networks.online, Normalizer)
        if normalizer is not None and normalizer.is_frozen and not float(normalizer.batches[0]):
            logger.warning(
                "network.freeze names the normalizer, which has no statistics yet, and so only clips the observations "
                "to ±%g. Take it out of network.freeze, or bring its statistics with init_from.",
                CLIP_DEVIATIONS,
            )
        elif size and normalizer is None and not SMALL_OBSERVATION <= size <= LARGE_OBSERVATION:
            logger.warning(
                "The largest numbers in an observation are about %.3g in size, and a network learns best from numbers "
                "near 1. Set network.normalize to true%s.",
                size,
                ", unless your own link scales them" if self._config.network.has_custom_torso else "",
            )

    def get_state(self) -> State:
        """Whether the rewards' size has been warned of, for a checkpoint. The scale is saved with the weights."""
        return {"has_warned": bool(self._warn_once.topics)}

    def set_state(self, state: State) -> None:
        """Restore the result of `get_state`, so that a resumed run does not repeat the warning about rewards."""
        self._warn_once.topics = {"rewards"} if state["has_warned"] else set()
        self._fitted_size = None

    def _largest_reward(self) -> float:
        return LARGE_REWARD**2 if self._config.agent.value_rescale else LARGE_REWARD

    def _fit(self, size: float) -> None:
        """Set the networks' reward factor to 1 / `size`, unless the present factor is roughly right.

        The factor changes seldom because each change makes the learned values stale.
        """
        if self._fitted_size is None:
            self._fitted_size = self._size_in_network()
        if self._fitted_size / LARGEST_DRIFT <= size <= self._fitted_size * LARGEST_DRIFT:
            return
        if self._fitted_size:
            logger.info("The rewards' size has gone from %.3g to %.3g, and is scaled anew.", self._fitted_size, size)
        self._networks.check_guards()
        for network in self._networks.both:
            if (layer := layer_of(network, RewardScale)) is not None:
                layer.factor.fill(1 / size)
                layer.is_fitted.fill(1)
        self._fitted_size = self._size_in_network()

    def _size_in_network(self) -> float:
        """The size of rewards that the online network's factor was fitted to, or 0 if it has never been fitted."""
        layer = layer_of(self._networks.online, RewardScale)
        return 0.0 if layer is None else float(layer.is_fitted[0]) / float(layer.factor[0])
