"""Extensions for C51's head, `heads/categorical.py`: a warning of returns beyond its support, and its priorities."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from argmax.agents.algorithms.extension import Extension
from argmax.agents.heads.action_values import ActionValues
from argmax.agents.heads.rescaling import Rescaling
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.learner import Monitor
from argmax.agents.learning.nets import Nets, without_learning
from argmax.agents.learning.objective import Objective
from argmax.agents.settings.config import AgentConfig
from argmax.agents.settings.schedule import NEVER
from argmax.engine.chainer_loader import Variable, chainer
from argmax.engine.frontend.functions import greater
from argmax.networks.settings import NetworkSettings
from argmax.warn_once import WarnOnce

SUPPORT_ENDS = {"above_v_max": "v_max", "below_v_min": "v_min"}  # from a measure's name to its config key
UPDATES_BETWEEN_CHECKS = 250
SHARE_WORTH_A_WARNING = 0.002  # of the targets. Rare ones count too: a large reward may come only at an episode's end
TOLERANCE = 1e-3  # how far a target may pass an end unreported, as a share of the support's width

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BeyondSupport:
    """A metric that is 1 for each step whose expected target lies past `limit`, one end of C51's support.

    `direction` is 1 for the upper end, and -1 for the lower.
    """

    limit: float
    direction: float

    def __call__(self, nets: Nets, batch: Batch) -> Variable:
        with without_learning():
            later = nets.target(batch.next_observations).best_value(batch.next_masks)
            excess = self.direction * (batch.rewards + batch.discounts * later - self.limit)
            return greater(excess, excess * 0)


class SupportMonitor(Monitor):
    """Warns once for each end of C51's support, when too many of the targets lie beyond that end."""

    every_updates = UPDATES_BETWEEN_CHECKS

    def __init__(self, network: NetworkSettings) -> None:
        self._network = network
        self._warn_once = WarnOnce(logger)

    def check(self, totals: Mapping[str, float], updates: int) -> None:
        for name, key in SUPPORT_ENDS.items():
            if (share := totals[name] / max(updates, 1)) > SHARE_WORTH_A_WARNING:
                self._warn_once(
                    name,
                    "%.1f%% of the targets lie beyond network.%s, which is %g, so the Q-values are clipped there. "
                    "Widen the range to hold the discounted returns, set agent.value_rescale, or use qr_dqn.",
                    100 * share,
                    key,
                    getattr(self._network, key),
                )
        if self._warn_once.topics == SUPPORT_ENDS.keys():
            self.every_updates = NEVER


class SupportCheck(Extension):
    """The extension that logs the share of targets beyond each end of C51's support, and warns if there are many."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return config.network.head_kind.has_fixed_support

    def extend_objective(self, objective: Objective) -> None:
        network = self.config.network
        slack = TOLERANCE * (network.v_max - network.v_min)
        edges = chainer.Variable(np.array([network.v_min - slack, network.v_max + slack]))
        lowest, highest = Rescaling(self.settings.value_rescale).expand(edges).array.tolist()
        objective.measures |= {"above_v_max": BeyondSupport(highest, 1.0), "below_v_min": BeyondSupport(lowest, -1.0)}

    def monitors(self) -> list[Monitor]:
        return [SupportMonitor(self.config.network)]


class CrossEntropyPriorities(Extension):
    """The extension for `replay.cross_entropy`, which makes a categorical head's priorities from its loss."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return config.replay.cross_entropy and config.network.head_kind.has_fixed_support

    def extend_objective(self, objective: Objective) -> None:
        objective.td_errors = ActionValues.td_loss
