"""Behaviour cloning. Batch-constrained Q-learning has the same loss, and the `ConstrainedHead`."""

from argmax.agents.batches import Batch
from argmax.agents.nets import Nets
from argmax.engine.arrays import Variable
from argmax.engine.chainer_loader import F


def imitation_loss(nets: Nets, batch: Batch) -> Variable:
    """On demonstrations, the cross-entropy between the network's preferences and the action that was taken."""
    log_chances = F.log_softmax(nets.online(batch.observations).logits)
    return -F.select_item(log_chances, batch.actions) * batch.is_demo
