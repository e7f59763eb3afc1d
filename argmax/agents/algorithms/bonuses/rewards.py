"""Calls a bonus on the single steps of a batch, and adds its results to the batch's rewards."""

from dataclasses import dataclass, replace

from argmax.agents.algorithms.bonuses.window import WINDOW, SingleSteps, single_steps
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.checked_plug import CheckedPlug
from argmax.agents.learning.nets import Nets
from argmax.agents.settings.agent import BONUS
from argmax.engine.chainer_loader import Variable, chainer

BONUS_RETURNS = "bonus_returns"  # a rollout's column and side table, with the λ-returns of the bonuses alone


@dataclass(frozen=True)
class AddBonuses:
    """The objective's first part. It runs on rewards that are clipped and scaled already, and on unchanged images."""

    plug: CheckedPlug
    weight: float
    burn_in: int

    def __call__(self, nets: Nets, batch: Batch) -> tuple[Batch, Variable | None]:
        steps = single_steps(batch, self.burn_in)
        bonuses, losses = self.of_steps(nets, steps)
        rows = len(batch.rewards)
        nets.logs[BONUS] = bonuses[:rows]
        one_step = batch.one_step and _with_bonuses(batch.one_step, bonuses[:rows])
        batch = replace(_with_bonuses(batch, steps.summed(bonuses)), one_step=one_step)
        # Only the sampled steps are learned from, or an episode's first steps would be seen less often than the others.
        return batch, None if losses is None else losses[:rows]

    def of_steps(self, nets: Nets, steps: SingleSteps) -> tuple[Variable, Variable | None]:
        """Each step's weighted bonus, through which no gradient flows, and its loss if the plug gives any."""
        result = self.plug.call(nets, steps.batch)
        bonuses, losses = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
        shape = steps.batch.weights.shape
        with chainer.no_backprop_mode():
            bonuses = self.plug.checked(bonuses, shape) * self.weight
        return bonuses, None if losses is None else self.plug.checked(losses, shape)


def _with_bonuses(batch: Batch, bonuses: Variable) -> Batch:
    columns = {name: x for name, x in batch.columns.items() if not name.startswith(WINDOW)} | {"bonuses": bonuses}
    if BONUS_RETURNS in columns:
        columns["returns"] = columns["returns"] + columns[BONUS_RETURNS]
    return replace(batch, rewards=batch.rewards + bonuses, columns=columns)
