"""Behaviour cloning. Batch-constrained Q-learning, BCQ, has the same loss, and the `ConstrainedHead`."""

from argmax.agents.algorithms.extension import Extension
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.nets import Nets
from argmax.agents.learning.objective import Objective
from argmax.agents.settings.config import AgentConfig
from argmax.engine.chainer_loader import F, Variable
from argmax.errors import ArgmaxError


def imitation_loss(nets: Nets, batch: Batch) -> Variable:
    """The cross-entropy between the network's action logits and the logged action. It is 0 off the demonstrations."""
    values = nets.online(batch.observations)
    log_chances = values.head.in_each_dimension(F.log_softmax, values.logits)
    return -values.head.sum_over_dimensions(F.select_item, log_chances, batch.actions) * batch.is_demo


class Imitation(Extension):
    """The extension for `agent.imitation_weight`: behaviour cloning, which also trains BCQ's model of the data."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return config.agent.imitation_weight > 0

    def check(self) -> None:
        if self.dataset is None:
            raise ArgmaxError(
                "imitation learns from demonstrations: set demos.path. `argmax record` makes such a file."
            )

    def extend_objective(self, objective: Objective) -> None:
        objective.add_loss("imitation", imitation_loss, self.settings.imitation_weight)
