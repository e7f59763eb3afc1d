"""Deep Q-learning from demonstrations (Hester et al., 2018): the losses that it adds, and what it logs."""

from dataclasses import dataclass

from argmax.agents.algorithms.dqn import Target, TdLoss
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.nets import Nets, without_learning
from argmax.agents.losses import margin_loss
from argmax.agents.settings.sections import MarginSettings
from argmax.engine.chainer_loader import Variable
from argmax.engine.frontend.functions import equal


@dataclass(frozen=True)
class MarginLoss:
    """On demonstrations, asks that the expert's action be worth more than any other, by a margin."""

    settings: MarginSettings

    def __call__(self, nets: Nets, batch: Batch) -> Variable:
        settings, q = self.settings, nets.online(batch.observations).q
        loss = margin_loss(q, batch.actions, settings.size, settings.kind, settings.temperature, batch.masks)
        if settings.weight_end is None or settings.decay_steps is None:
            return loss * batch.is_demo * settings.weight
        return loss * batch.is_demo * nets.schedule(settings.weight, settings.weight_end, settings.decay_steps)


@dataclass(frozen=True)
class OneStepLoss:
    """The TD loss of a single step, beside that of n steps."""

    target: Target
    td_loss: TdLoss

    def __call__(self, nets: Nets, batch: Batch) -> Variable:
        with without_learning():
            targets = self.target(nets, batch.one_step or batch)
        return self.td_loss(nets.online(batch.observations), batch.actions, targets)


def demo_share(nets: Nets, batch: Batch) -> Variable:
    return batch.is_demo


def expert_agreement(nets: Nets, batch: Batch) -> Variable:
    """1 for each demonstration whose action the network would take too."""
    best = nets.online(batch.observations).greedy(batch.masks)
    return batch.is_demo * equal(best, batch.actions, batch.is_demo.dtype)
