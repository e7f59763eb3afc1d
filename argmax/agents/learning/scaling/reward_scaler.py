"""Looks after the units that rewards come in: it fits `agent.reward_scale: auto`, and warns of a harmful scale."""

import logging
import math

import numpy as np

from argmax.agents.heads.categorical import CategoricalHead
from argmax.agents.learning.network_pair import NetworkPair
from argmax.agents.learning.scaling.outputs import rescale_outputs, value_range
from argmax.agents.settings.config import AgentConfig
from argmax.engine.arrays import State
from argmax.networks.layers.normalization import Fit, RewardScale, layer_of
from argmax.replay.replay import Replay
from argmax.warn_once import WarnOnce

LARGEST_DRIFT = 10.0  # the factor by which the rewards' size may change before their scale is fitted again
PATIENCE = 5_000  # the updates for which a run from trained weights waits for the large rewards that those knew
CHECK_EVERY = 1_000  # the updates between two looks at whether the learned values would fit a narrower support
LARGE_REWARD = 100.0
SMALL_REWARD = 1e-3
MARGIN = 1 + 1e-9  # a factor by which no rounding moves a size
MOMENTA = {"adam": "m", "adamw": "m", "radam": "m", "rmsprop_graves": "delta", "sgd": "v"}  # by Chainer's names

logger = logging.getLogger(__name__)


class RewardScaler:
    """Fits `agent.reward_scale: auto` to the rewards, and warns of rewards far from 1 in size.

    A new fit keeps the Q-values in the user's units, as PopArt does (van Hasselt et al., 2016). But values that were
    learned on another task are taken to be in that task's units, and so they follow the rewards to their new size.

    Under value rescaling or a categorical head no weights give just the same values in other units. There the scale
    stays for as long as the network can learn with it.
    """

    def __init__(self, networks: NetworkPair, replay: Replay, config: AgentConfig) -> None:
        self._networks = networks
        self._replay = replay
        self._config = config
        # The last fit, and the rewards' size at it. The network holds both, but asking a GPU would mean waiting for it.
        self._fit: Fit | None = None
        self._fitted_size = 1.0
        self._is_put_off = False  # whether the rewards have shrunk, and a new fit has been put off
        self._warn_once = WarnOnce(logger)

    def follow_rewards(self, updates: int) -> None:
        """Refit an automatic reward scale, or warn if a fixed one is far off. Call this before each update."""
        size = self._replay.reward_size
        if not size:
            return
        scale = self._config.agent.reward_scale
        if scale == "auto":
            self._follow(size, updates)
        elif not SMALL_REWARD <= size * scale <= self._largest_reward():
            self._warn_once(
                "rewards",
                "The rewards that the agent learns from are about %.3g in size, and it learns best from rewards near "
                "1. Set agent.reward_scale to auto. Reported returns stay in your own units.",
                size * scale,
            )

    def quiet_sizes(self) -> tuple[float, float]:
        """Two sizes of the rewards, between which `follow_rewards` would do nothing at present."""
        scale = self._config.agent.reward_scale
        if scale != "auto":
            if self._warn_once.topics:
                return 0.0, math.inf
            return SMALL_REWARD / scale * MARGIN, self._largest_reward() / scale / MARGIN
        if self._fit not in (Fit.THIS_TASK, Fit.PROVISIONAL):
            return 0.0, 0.0
        return self._fitted_size / LARGEST_DRIFT * MARGIN, self._fitted_size * LARGEST_DRIFT / MARGIN

    def get_state(self) -> State:
        """Whether there has been a warning, and whether a fit is put off. The scale is saved with the weights."""
        return {"has_warned": bool(self._warn_once.topics), **({"fit_is_put_off": True} if self._is_put_off else {})}

    def set_state(self, state: State) -> None:
        """Restore the result of `get_state`, so that a resumed run does not repeat the warning about rewards."""
        self._warn_once.topics = {"rewards"} if state["has_warned"] else set()
        self._is_put_off = "fit_is_put_off" in state
        self._fit = None

    def _largest_reward(self) -> float:
        return LARGE_REWARD**2 if self._config.agent.value_rescale else LARGE_REWARD

    def _follow(self, size: float, updates: int) -> None:
        """Set the networks' reward factor to 1 / `size`, unless the present factor is roughly right."""
        if self._fit is None:
            self._read_fit()
        is_early = updates < PATIENCE
        ratio = self._fitted_size / size  # of the new factor to the old
        if self._fit is Fit.NONE:
            self._write_fit(size, Fit.THIS_TASK)
        elif 1 / LARGEST_DRIFT <= ratio <= LARGEST_DRIFT:
            if self._fit is Fit.OTHER_TASK:
                self._write_fit(self._fitted_size, Fit.THIS_TASK)
        elif self._fit is Fit.OTHER_TASK or (self._fit is Fit.PROVISIONAL and is_early):
            self._write_fit(size, Fit.PROVISIONAL if ratio > 1 else Fit.THIS_TASK)
        elif ratio <= LARGEST_DRIFT**2 or self._is_put_off:
            if self._is_better_kept(ratio, updates):
                self._is_put_off = ratio > 1
                return
            logger.info("The rewards' size has gone from %.3g to %.3g, and is scaled anew.", self._fitted_size, size)
            self._keep_values(ratio)
            self._write_fit(size, Fit.THIS_TASK)
        elif not is_early:  # a running mean never falls so far at once, so the weights come from other units
            self._write_fit(size, Fit.THIS_TASK)

    def _is_better_kept(self, ratio: float, updates: int) -> bool:
        """Whether the present factor should stay, because one `ratio` times as large would cost learned values."""
        head = self._networks.head.dimension_head
        if self._config.agent.only_imitates:
            return False
        if not isinstance(head, CategoricalHead):
            return self._config.agent.value_rescale and SMALL_REWARD <= 1 / ratio <= self._largest_reward()
        if ratio < 1:  # the new returns would not fit the support
            return False
        if self._is_put_off and updates % CHECK_EVERY:
            return True
        self._networks.check_guards()
        lowest, highest = value_range(self._networks.online, head, self._observations())
        return not head.covers(lowest * ratio, highest * ratio)

    def _observations(self) -> np.ndarray:
        replay = self._replay
        return replay.observations(pinned=replay.storage.layout.pinned_rows > len(replay.storage.ring))

    def _keep_values(self, ratio: float) -> None:
        """Bring all that has been learned into units in which the rewards are `ratio` times as large."""
        if self._config.agent.only_imitates:  # its outputs are preferences, which have no units
            return
        networks = self._networks
        replay = self._replay
        networks.check_guards()
        observations = self._observations()
        are_linear = [rescale_outputs(network, networks.head, ratio, observations) for network in networks.both]
        for mixer in networks.mixers:
            mixer.rescale(ratio)
        if all(are_linear) and self._config.replay.priority is None:  # other errors are not in the rewards' units
            replay.rescale_priorities(ratio)
        optimizer = networks.optimizer
        if ratio > 1:  # the gradients grow, and the old ones' mean square would let the steps grow with them
            optimizer.reset(networks.online)
        elif name := MOMENTA.get(optimizer.settings.name):  # the mean square stays, for the large errors to come
            for parameter in networks.online.params():
                optimizer.moments(parameter)[name][...] *= ratio

    def _write_fit(self, size: float, fit: Fit) -> None:
        self._is_put_off = False
        self._networks.check_guards()
        for network in self._networks.both:
            if (layer := layer_of(network, RewardScale)) is not None:
                layer.factor.fill(1 / size)
                layer.is_fitted.fill(int(fit))
        self._read_fit()

    def _read_fit(self) -> None:
        layer = layer_of(self._networks.online, RewardScale)
        self._fit = Fit.NONE if layer is None else Fit(int(layer.is_fitted[0]))
        self._fitted_size = 1.0 if layer is None else 1 / float(layer.factor[0])
