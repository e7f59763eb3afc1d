"""Conservative Q-learning for discrete actions (Kumar et al., 2020)."""

from argmax.agents.algorithms.extension import Extension
from argmax.agents.heads.head import legal
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.nets import Nets
from argmax.agents.learning.objective import Objective
from argmax.agents.settings.config import AgentConfig
from argmax.engine.chainer_loader import F, Variable


def conservative_penalty(nets: Nets, batch: Batch) -> Variable:
    """CQL's loss for each step: it pushes down the value of every action, and pushes up that of the logged one."""
    values = nets.online(batch.observations)
    return values.head.sum_over_dimensions(_penalty, values.shares, batch.actions, batch.masks)


def _penalty(q: Variable, actions: Variable, masks: Variable | None) -> Variable:
    return F.logsumexp(legal(q - F.select_item(q, actions)[:, None], masks), axis=1)


class ConservativePenalty(Extension):
    """The extension for `agent.cql_weight`, which adds the loss of conservative Q-learning."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return config.agent.cql_weight > 0

    def extend_objective(self, objective: Objective) -> None:
        objective.add_loss("cql", conservative_penalty, self.settings.cql_weight)
