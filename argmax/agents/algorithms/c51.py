"""Warns when returns lie beyond C51's support, so that its Q-values are clipped. `heads/categorical.py` has C51 itself."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from argmax.agents.algorithms.extension import Extension
from argmax.agents.heads.rescaling import Rescaling
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.learner import Monitor
from argmax.agents.learning.nets import Nets, without_learning
from argmax.agents.learning.objective import Objective
from argmax.agents.settings.config import AgentConfig
from argmax.agents.settings.schedule import NEVER
from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.engine.frontend.functions import greater
from argmax.networks.settings import NetworkSettings
from argmax.warn_once import WarnOnce

SIDES = {"above_v_max": "v_max", "below_v_min": "v_min"}  # each measure's name, and the key that it is about
UPDATES_BETWEEN_CHECKS = 250
SHARE_WORTH_A_WARNING = 0.002  # of the targets. Rare ones count too: a large reward may come only at an episode's end
TOLERANCE = 1e-3  # of the support's width

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Beyond:
    """A measure: 1 for each step whose expected target is past one end of the support, in the `direction` 1 or -1."""

    limit: float
    direction: float

    def __call__(self, nets: Nets, batch: Batch) -> Variable:
        with without_learning():
            later = F.max(nets.target(batch.next_observations).legal(batch.next_masks), axis=1)
            excess = self.direction * (batch.rewards + batch.discounts * later - self.limit)
            return greater(excess, excess * 0)


class SupportMonitor(Monitor):
    """Warns once for each end of the support, when too many of the targets lie beyond it."""

    every_updates = UPDATES_BETWEEN_CHECKS

    def __init__(self, network: NetworkSettings) -> None:
        self._network = network
        self._warn_once = WarnOnce(logger)

    def check(self, totals: Mapping[str, float], updates: int) -> None:
        for name, key in SIDES.items():
            if (share := totals[name] / max(updates, 1)) > SHARE_WORTH_A_WARNING:
                self._warn_once(
                    name,
                    "%.1f%% of the targets lie beyond network.%s, which is %g, so the Q-values are clipped there. "
                    "Widen the range to hold the discounted returns, set agent.value_rescale, or use qr_dqn.",
                    100 * share,
                    key,
                    getattr(self._network, key),
                )
        if self._warn_once.topics == SIDES.keys():
            self.every_updates = NEVER


class SupportCheck(Extension):
    """Logs the share of targets beyond each end of a categorical head's support, and warns if there are many."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return config.network.head_kind.has_fixed_support

    def extend_objective(self, objective: Objective) -> None:
        network = self.config.network
        slack = TOLERANCE * (network.v_max - network.v_min)
        edges = chainer.Variable(np.array([network.v_min - slack, network.v_max + slack]))
        lowest, highest = Rescaling(self.settings.value_rescale).expand(edges).array.tolist()
        objective.measures |= {"above_v_max": Beyond(highest, 1.0), "below_v_min": Beyond(lowest, -1.0)}

    def monitors(self) -> list[Monitor]:
        return [SupportMonitor(self.config.network)]
