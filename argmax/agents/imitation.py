"""Behaviour cloning. Batch-constrained Q-learning has the same loss, and the `ConstrainedHead`."""

from argmax.agents.learning.batch import Batch
from argmax.agents.learning.nets import Nets
from argmax.engine.chainer_loader import F, Variable


def imitation_loss(nets: Nets, batch: Batch) -> Variable:
    """On demonstrations, the cross-entropy between the network's preferences and the action that was taken."""
    log_chances = F.log_softmax(nets.online(batch.observations).logits)
    return -F.select_item(log_chances, batch.actions) * batch.is_demo
