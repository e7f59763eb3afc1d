"""The head of Bootstrapped DQN (Osband et al., 2016), in which each ensemble member learns from its own targets."""

import copy

from argmax.agents.heads.head import StepRandom, legal
from argmax.agents.heads.rescaling import Rescaling
from argmax.agents.heads.scalar import ScalarHead
from argmax.engine.chainer_loader import F, Variable
from argmax.engine.frontend.functions import equal, greater


class EnsembleHead(ScalarHead):
    """The head of an ensemble: each member gives one value for each action, and the Q-value is their mean.

    Args:
        share: The chance that a member learns from a stored step.
    """

    def __init__(self, members: int, share: float, squared: bool, error_clip: float, rescaling: Rescaling) -> None:
        super().__init__(squared, error_clip, rescaling)
        self.atoms = members
        self._share = share
        self.bootstrap_mask: Variable | float = 1.0  # (batch, members): 1 where that member learns from that step

    @property
    def target_shape(self) -> tuple[int, ...]:
        return (self.atoms,)

    def for_update(self, random: StepRandom) -> "EnsembleHead":
        chances = random.uniform_for_steps(self.atoms)
        head = copy.copy(self)
        head.bootstrap_mask = greater(chances * 0 + self._share, chances)
        return head

    def member_q(self, output: Variable) -> Variable:
        return super().q(output)

    def q(self, output: Variable) -> Variable:
        return F.mean(self.member_q(output), axis=2)

    def target_policy(self, output: Variable, masks: Variable | None) -> Variable:
        """Each member's own best action, as one-hot probabilities of shape (batch, actions, members)."""
        best = F.argmax(legal(output, None if masks is None else F.expand_dims(masks, 2)), axis=1)
        actions = output.xp.arange(output.shape[1], dtype=best.dtype)
        return equal(F.expand_dims(best, 1), actions[:, None], output.dtype)

    def td_loss(self, prediction: Variable, targets: Variable) -> Variable:
        return F.mean(super().td_loss(prediction, targets) * self.bootstrap_mask, axis=1)

    def td_errors(self, prediction: Variable, targets: Variable) -> Variable:
        return F.mean(abs(prediction - targets), axis=1)
