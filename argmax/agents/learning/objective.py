"""`Objective`: one update from top to bottom, from a batch to the loss that the optimizer goes down."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from argmax.agents.heads.action_values import ActionValues
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.nets import Nets, without_learning
from argmax.agents.settings.agent import BONUS, TD
from argmax.engine.chainer_loader import F, Variable, chainer

Target = Callable[[Nets, Batch], Variable]
"""A function that gives the Bellman target of each step in a batch: what the step's action should be worth."""
Loss = Callable[[Nets, Batch], Variable]
"""A function that gives one loss for each step in a batch."""
TdLoss = Callable[[ActionValues, Variable, Variable], Variable]
"""A function that gives one TD loss for each step, from the network's values, the actions and their targets."""
Bonus = Callable[[Nets, Batch], tuple[Batch, Variable | None]]
"""A function that gives the batch with bonuses in its rewards, and each step's loss for what the bonus learns."""

PRIORITY = "priority"  # the name under which the result of a user's priority function is logged


@dataclass(frozen=True)
class LossOutput:
    """An objective's results for one batch: the loss to minimize, the errors for priorities, and the numbers to log."""

    loss: Variable  # one number
    errors: Variable  # one for each of the replay's samples, whose size sets its priority
    logs: dict[str, Variable]  # one for each step, without importance weights


@dataclass
class Objective:
    """What an agent learns from a batch. The built-in agents and a user's own differ only in these parts.

    It starts as plain DQN's. The extensions of DQN, and the user's functions that the config names, then change it.

    Attributes:
        td_errors: Gives the errors that priorities are made from.
        losses: The terms beside the TD loss, by name.
        weights: The weight of each term, the TD loss included. A term that is left out is off.
        measures: Functions like losses whose results are only logged.
        priority: Turns the TD errors into other errors, which then set the priorities.
        make_batch: Makes the batch from the replay's columns.
        bonus: Comes before all the other parts, which therefore see the rewards with their bonuses.
        found_logs: The names of the logged numbers that only a trial run shows, such as those of `nets.log`.
    """

    target: Target
    td_loss: TdLoss = ActionValues.td_loss
    td_errors: TdLoss = ActionValues.td_errors
    losses: dict[str, Loss] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=lambda: {TD: 1.0})
    measures: dict[str, Loss] = field(default_factory=dict)
    augmentations: list[Callable[[Nets, Variable], Variable]] = field(default_factory=list)
    priority: Callable[[Nets, Batch, Variable], Variable] | None = None
    make_batch: Callable[[Mapping[str, Variable]], Batch] = Batch.from_columns
    bonus: Bonus | None = None
    found_logs: list[str] = field(default_factory=list)

    def add_loss(self, name: str, loss: Loss, weight: float = 1.0) -> None:
        """Add a term to the TD loss. It is logged as `loss/NAME`, and if it is a link, its parameters learn too."""
        self.losses[name] = loss
        self.weights[name] = weight

    def compute_loss(self, nets: Nets, batch: Batch) -> LossOutput:
        """Compute a batch's loss to minimize, the errors that set its priorities, and the numbers to log."""
        bonus_loss = None
        if self.bonus:
            batch, bonus_loss = self.bonus(nets, batch)
        with chainer.no_backprop_mode():
            batch = self._augmented(nets, batch)
        with without_learning():
            targets = self.target(nets, batch)
        terms = {name: loss(nets, batch) for name, loss in self.losses.items()}
        values = nets.online(batch.observations)
        terms[TD] = self.td_loss(values, batch.actions, targets)
        terms = {name: terms[name] * weight for name, weight in self.weights.items()}
        if bonus_loss is not None:
            terms[BONUS] = bonus_loss
        loss = F.mean(sum(terms.values()) * batch.weights)
        measures = {name: measure(nets, batch) for name, measure in self.measures.items()}
        with without_learning():
            errors = self.td_errors(values, batch.actions, targets)
            if self.priority:
                errors = self.priority(nets, batch, errors)
                measures[PRIORITY] = abs(errors)
        logs = {f"loss/{name}": term for name, term in terms.items()} | measures
        for name, x in nets.logs.items():
            logs[name] = x if x.shape == batch.weights.shape else F.broadcast_to(F.mean(x), batch.weights.shape)
        return LossOutput(loss, batch.sample_errors(errors), {name: batch.for_logging(x) for name, x in logs.items()})

    @property
    def logged(self) -> list[str]:
        """The names of the numbers that `compute_loss` logs: each loss term and metric, and those of plugs."""
        names = [f"loss/{name}" for name in self.weights] + list(self.measures)
        if self.priority:
            names.append(PRIORITY)
        return names + self.found_logs

    def _augmented(self, nets: Nets, batch: Batch) -> Batch:
        for augment in self.augmentations:
            batch = batch.augmented(functools.partial(augment, nets))
            nets.use_batch(batch)
        return batch
