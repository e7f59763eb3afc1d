"""Notices when returns lie beyond what a categorical head can express, so that its Q-values are clipped."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from argmax.agents.heads.rescaling import Rescaling
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.nets import Nets, without_learning
from argmax.agents.settings.config import AgentConfig
from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.engine.frontend.functions import greater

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


def support_measures(config: AgentConfig) -> dict[str, Beyond]:
    """None for other heads."""
    network = config.network
    if network.head != "categorical":
        return {}
    slack = TOLERANCE * (network.v_max - network.v_min)
    edges = chainer.Variable(np.array([network.v_min - slack, network.v_max + slack]))
    lowest, highest = Rescaling(config.agent.value_rescale).expand(edges).array.tolist()
    return {"above_v_max": Beyond(highest, 1.0), "below_v_min": Beyond(lowest, -1.0)}


class SupportWatch:
    """Warns once for each end of the support."""

    def __init__(self, config: AgentConfig) -> None:
        self._network = config.network
        self.unwarned = set(support_measures(config))

    def check(self, totals: Mapping[str, float], updates: int) -> None:
        """`totals` are those of the measures, over that many updates."""
        for name in sorted(self.unwarned):
            if (share := totals.get(name, 0.0) / max(updates, 1)) > SHARE_WORTH_A_WARNING:
                self.unwarned.remove(name)
                logger.warning(
                    "%.1f%% of the targets lie beyond network.%s, which is %g, so the Q-values are clipped there. "
                    "Widen the range to hold the discounted returns, set agent.value_rescale, or use qr_dqn.",
                    *(100 * share, SIDES[name], getattr(self._network, SIDES[name])),
                )
