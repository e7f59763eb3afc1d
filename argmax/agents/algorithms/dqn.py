"""Deep Q-learning: the Bellman targets, and one update from top to bottom."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from argmax.agents.heads.action_values import ActionValues
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.nets import Nets, without_learning
from argmax.engine.chainer_loader import F, Variable, chainer

Target = Callable[[Nets, Batch], Variable]
"""Gives what each step's action should be worth."""

Loss = Callable[[Nets, Batch], Variable]
"""Gives one loss for each step."""

TdLoss = Callable[[ActionValues, Variable, Variable], Variable]
"""Gives one loss for each step, from the network's values, the actions and their targets."""

TD = "td"
PRIORITY = "priority"


def dqn_target(nets: Nets, batch: Batch) -> Variable:
    """Pick the next action with the target network, and value it with the same (Mnih et al., 2015)."""
    later = nets.target(batch.next_observations)
    return later.backup(later.greedy(batch.next_masks), batch.rewards, batch.discounts)


def double_q_target(nets: Nets, batch: Batch) -> Variable:
    """Pick the next action with the online network, and value it with the target network (van Hasselt et al., 2016)."""
    best = nets.online(batch.next_observations).greedy(batch.next_masks)
    return nets.target(batch.next_observations).backup(best, batch.rewards, batch.discounts)


@dataclass(frozen=True)
class Algorithm:
    """What an agent learns from a batch. The built-in agents and a user's own differ only in these parts."""

    target: Target
    td_loss: TdLoss
    losses: Mapping[str, Loss]  # beside the TD loss
    weights: Mapping[str, float]  # of each loss by its name, and of the TD loss. One that is left out is off
    measures: Mapping[str, Loss]  # only logged
    augmentations: Sequence[Callable[[Nets, Variable], Variable]] = ()
    priority: Callable[[Nets, Batch, Variable], Variable] | None = None

    def compute_loss(self, nets: Nets, batch: Batch) -> "LossOutput":
        """The loss that the optimizer goes down, and what else the update needs."""
        with chainer.no_backprop_mode():
            batch = self._augmented(nets, batch)
        with without_learning():
            targets = self.target(nets, batch)

        terms = {name: loss(nets, batch) for name, loss in self.losses.items()}
        values = nets.online(batch.observations)
        terms[TD] = self.td_loss(values, batch.actions, targets)
        terms = {name: terms[name] * weight for name, weight in self.weights.items()}
        loss = F.mean(sum(terms.values()) * batch.weights)

        measures = {name: measure(nets, batch) for name, measure in self.measures.items()}
        with without_learning():
            errors = values.td_errors(batch.actions, targets)
            if self.priority:
                errors = self.priority(nets, batch, errors)
                measures[PRIORITY] = abs(errors)
        logs = {f"loss/{name}": term for name, term in terms.items()} | measures
        if sequences := batch._sequences:
            errors, logs = sequences.errors(errors), {name: log * sequences.shares for name, log in logs.items()}
        return LossOutput(loss, errors, logs)

    @property
    def logged(self) -> list[str]:
        """The names in `LossOutput.logs`."""
        return [*(f"loss/{name}" for name in self.weights), *self.measures, *([PRIORITY] if self.priority else [])]

    def _augmented(self, nets: Nets, batch: Batch) -> Batch:
        for augment in self.augmentations:
            batch = batch._augmented(functools.partial(augment, nets))
            nets.use_batch(batch)
        return batch


@dataclass(frozen=True)
class LossOutput:
    loss: Variable  # one number
    errors: Variable  # one for each step or sequence, whose size sets its priority
    logs: dict[str, Variable]  # one for each step, without importance weights
