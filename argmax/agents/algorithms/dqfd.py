"""Deep Q-learning from demonstrations (Hester et al., 2018): its replay, the losses that it adds, and what it logs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from argmax.agents.algorithms.extension import Extension
from argmax.agents.learning.batch import ONE_STEP, Batch
from argmax.agents.learning.learner import Monitor
from argmax.agents.learning.nets import Nets, without_learning
from argmax.agents.learning.objective import Objective, Target, TdLoss
from argmax.agents.losses import margin_loss
from argmax.agents.settings.config import AgentConfig
from argmax.agents.settings.sections import MarginSettings
from argmax.engine.chainer_loader import F, Variable
from argmax.engine.frontend.functions import equal
from argmax.errors import ArgmaxError
from argmax.replay.sampling.n_step import NStepWindow
from argmax.replay.spec import ReplaySpec
from argmax.replay.storage.episodes import Episodes
from argmax.replay.storage.storage import with_room_for


@dataclass(frozen=True)
class MarginLoss:
    """DQfD's loss on demonstrations, which asks that the expert's action be worth more than any other by a margin.

    Of factored actions, each dimension that differs from the expert's adds its share of the margin.
    """

    settings: MarginSettings

    def __call__(self, nets: Nets, batch: Batch) -> Variable:
        settings = self.settings
        values = nets.online(batch.observations)
        head = values.head
        size = settings.size if isinstance(settings.size, list) else settings.size / head.action_dimensions

        def in_one_dimension(q: Variable, actions: Variable, masks: Variable | None) -> Variable:
            return margin_loss(q, actions, size, settings.kind, settings.temperature, masks)

        loss = head.sum_over_dimensions(in_one_dimension, values.shares, batch.actions, batch.masks)
        if settings.weight_end is None or settings.decay_steps is None:
            return loss * batch.is_demo * settings.weight
        return loss * batch.is_demo * nets.schedule(settings.weight, settings.weight_end, settings.decay_steps)


@dataclass(frozen=True)
class OneStepLoss:
    """The 1-step TD loss, which DQfD adds to the n-step one."""

    target: Target
    td_loss: TdLoss

    def __call__(self, nets: Nets, batch: Batch) -> Variable:
        with without_learning():
            targets = self.target(nets, batch.one_step or batch)
        return self.td_loss(nets.online(batch.observations), batch.actions, targets)


def demo_share(nets: Nets, batch: Batch) -> Variable:
    """A metric that is 1 for each demonstration in a batch, so that its mean is their share of the batch."""
    return batch.is_demo


def expert_agreement(nets: Nets, batch: Batch) -> Variable:
    """A metric that is 1 for each demonstration whose action is also the network's greedy one.

    For factored actions, it is the share of the dimensions that agree.
    """
    best = nets.online(batch.observations).greedy(batch.masks)
    agrees = equal(best, batch.actions, batch.is_demo.dtype)
    return batch.is_demo * (F.mean(agrees, axis=1) if agrees.ndim > 1 else agrees)


class AgreementAmongDemonstrations(Monitor):
    """Turns the metric `expert_agreement` from a mean over the whole batch into one over its demonstrations."""

    def adjust_metrics(self, metrics: dict[str, float], updates: int) -> None:
        agreement = metrics.pop("expert_agreement")
        if metrics["demo_share"]:
            metrics["expert_agreement"] = agreement / metrics["demo_share"]


class PinnedDemonstrations(Extension):
    """The extension for `demos`, which keeps demonstrations in the replay for good, beside the agent's own steps."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return config.demos is not None

    def extend_objective(self, objective: Objective) -> None:
        objective.measures |= {"demo_share": demo_share, "expert_agreement": expert_agreement}

    def extend_replay(self, spec: ReplaySpec) -> ReplaySpec:
        dataset = self.dataset
        assert dataset

        def pinned() -> Iterator[Episodes]:
            for episodes in dataset.training_episodes(masked=bool(spec.layout.mask_size)):
                spec.codec.require_lossless(episodes.observations)
                yield replace(episodes, observations=spec.codec.pack(episodes.observations))

        layout = with_room_for(spec.layout, pinned())
        if not layout.pinned_rows:
            raise ArgmaxError(
                "the demonstrations hold no whole step: add final_observations (for a table, next_observation), mark "
                "the steps that are terminated, or give longer episodes."
            )
        sampling = spec.sampling
        if (share := dataset.settings.share) is not None:
            sampling = replace(sampling, pinned_samples=round(share * sampling.batch_size))
        if priorities := sampling.priorities:
            bonus = priorities.bonus + dataset.settings.bonus
            sampling = replace(sampling, priorities=replace(priorities, pinned_bonus=bonus))
        return replace(spec, layout=layout, sampling=sampling, pinned=pinned)

    def monitors(self) -> list[Monitor]:
        return [AgreementAmongDemonstrations()]


class LargeMargin(Extension):
    """The extension for `agent.margin`, which adds the large-margin loss on the demonstrations."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return config.agent.margin is not None or config.agent.name == "dqfd"

    def check(self) -> None:
        if self.settings.name == "dqfd" and self.dataset is None:
            raise ArgmaxError("dqfd learns from demonstrations: set demos.path. `argmax record` makes such a file.")

    def extend_objective(self, objective: Objective) -> None:
        margin = self.settings.margin
        if margin is None:
            return
        count = self.policy.actions.count
        if isinstance(margin.size, list) and [len(row) for row in margin.size] != [count] * count:
            raise ArgmaxError(
                f"agent.margin.size should be one number or a {count}×{count} table, for {count} actions."
            )
        if self.dataset:
            objective.add_loss("margin", MarginLoss(margin))


class OneStepReturns(Extension):
    """The extension for `agent.one_step_weight`, which adds the 1-step TD loss to the n-step one."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return config.agent.one_step_weight > 0 and config.agent.uses_replay

    def extend_objective(self, objective: Objective) -> None:
        loss = OneStepLoss(objective.target, objective.td_loss)
        objective.add_loss("td_one_step", loss, self.settings.one_step_weight)

    def extend_replay(self, spec: ReplaySpec) -> ReplaySpec:
        return spec.with_columns(NStepWindow(1, prefix=ONE_STEP))
