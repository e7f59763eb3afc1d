"""The head of batch-constrained Q-learning, BCQ."""

import math

from argmax.agents.heads.rescaling import Rescaling
from argmax.agents.heads.scalar import ScalarHead
from argmax.engine.chainer_loader import F, Variable
from argmax.engine.frontend.functions import greater


class ConstrainedHead(ScalarHead):
    """BCQ's head: each action's value, and a logit for how often the data takes it (Fujimoto et al., 2019).

    An action that the data makes unlikely is ruled out: its `q` is below all others, and lower the less likely it is.
    It is unlikely if its probability is at most `threshold` times that of the likeliest action.
    """

    atoms = 2
    value_atoms = slice(1)

    def __init__(self, threshold: float, squared: bool, error_clip: float, rescaling: Rescaling) -> None:
        super().__init__(squared, error_clip, rescaling)
        self._log_threshold = math.log(threshold) if threshold else -1e30

    def q(self, output: Variable) -> Variable:
        values = self.unconstrained_q(output)
        logits = self.logits(output)
        log_ratio = logits - F.max(logits, axis=1, keepdims=True)  # of each action's probability to the highest
        is_allowed = greater(log_ratio, log_ratio * 0 + self._log_threshold)
        return is_allowed * values + (1 - is_allowed) * (F.min(values, axis=1, keepdims=True) + log_ratio)

    def logits(self, output: Variable) -> Variable:
        return output[:, :, 1]

    def backup(self, outcome: Variable, rewards: Variable, discounts: Variable) -> Variable:
        return super().backup(outcome[:, 0], rewards, discounts)

    def td_loss(self, prediction: Variable, targets: Variable) -> Variable:
        return super().td_loss(prediction[:, 0], targets)

    def td_errors(self, prediction: Variable, targets: Variable) -> Variable:
        return super().td_errors(prediction[:, 0], targets)

    def unconstrained_q(self, output: Variable) -> Variable:
        return super().q(output[:, :, 0])
