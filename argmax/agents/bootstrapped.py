"""Bootstrapped DQN (Osband et al., 2016): each member of an ensemble learns from its own targets."""

from dataclasses import dataclass

from argmax.agents.heads.action_values import legal
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.nets import Nets
from argmax.engine.chainer_loader import F, Variable
from argmax.engine.frontend.functions import equal


@dataclass(frozen=True)
class MembersTarget:
    """(batch, members). Each member picks its own next action: with its online network if `double`."""

    double: bool

    def __call__(self, nets: Nets, batch: Batch) -> Variable:
        later = nets.target(batch.next_observations)
        values = (nets.online(batch.next_observations) if self.double else later).output
        masks = None if batch.next_masks is None else F.expand_dims(batch.next_masks, 2)
        best = F.argmax(legal(values, masks), axis=1)
        actions = values.xp.arange(values.shape[1], dtype=best.dtype)
        policies = equal(F.expand_dims(best, 1), actions[:, None], values.dtype)  # (batch, actions, members)
        return later.backup(policies, batch.rewards, batch.discounts)
