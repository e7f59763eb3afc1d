"""The sections inside `agent`, each of which turns on one part of an algorithm."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from argmax.plugs import slots
from argmax.plugs.settings import PlugSection
from argmax.settings.arguments import Arguments
from argmax.settings.base import Settings
from argmax.settings.conditions import NEEDS_REPLAY
from argmax.settings.facts import IdleIf, LastsTheRun
from argmax.settings.values import ONE_OR_LIST, Fraction, FractionBelowOne, NonNegative, Positive, PositiveCount, Real

_NEEDS_WEIGHT = IdleIf(lambda at: not (at.section.weight or at.section.weight_end), "its weight is 0")
_NEEDS_BONUS = IdleIf(lambda at: not at.section.alpha, "agent.munchausen.alpha is 0")


class LossSettings(PlugSection):
    """One entry of `agent.losses`: a user's loss, or the weight of a built-in one."""

    name: Annotated[str | None, slots.LOSSES.validator] = None
    """`my_module:my_loss`: a function or a link that takes `(nets, batch)`. A built-in term has none."""
    kwargs: Annotated[Arguments, IdleIf(lambda at: not at.section.name, "it is built in")] = {}
    """Arguments for its class, or further arguments for its function."""
    weight: NonNegative = 1.0
    """What the loss is multiplied by. 0 turns it off."""


class HookSettings(PlugSection):
    """One entry of `agent.hooks`: a user's function to call between updates, and how often."""

    name: Annotated[str, slots.HOOKS.validator]
    """`my_module:my_hook`: a function that takes `(nets)`."""
    kwargs: Arguments = {}
    """Arguments for its class, or further arguments for its function."""
    every_updates: PositiveCount = 1
    """It is called after each multiple of this many updates."""


class BonusSettings(PlugSection):
    """The `agent.bonus` section: a reward for novelty, which the agent learns from beside the environment's."""

    name: Annotated[str, slots.BONUS.validator] = "rnd"
    """`rnd`, or `my_module:my_bonus`: a function or a link that takes `(nets, batch)`."""
    kwargs: Arguments = {}
    """Arguments for your own class, or further arguments for your own function."""
    weight: NonNegative = 0.5
    """What the bonus is multiplied by, before it is added to the clipped and scaled reward. 0 turns it off."""


class MarginSettings(Settings):
    """The `agent.margin` section: DQfD's large-margin loss."""

    kind: Annotated[Literal["hard", "soft", "squared", "sum"], _NEEDS_WEIGHT] = "hard"
    """The form of the large-margin loss."""
    size: Annotated[NonNegative | list[list[NonNegative]], _NEEDS_WEIGHT] = 0.8
    """One number, or a table with a row for each expert action and a column for each other action."""
    temperature: Annotated[
        Positive, _NEEDS_WEIGHT, IdleIf(lambda at: at.section.kind != "soft", "agent.margin.kind is not soft")
    ] = 0.1
    """The temperature of the `soft` margin."""
    weight: NonNegative = 1.0
    """The weight of the margin loss beside the TD loss."""
    weight_end: NonNegative | None = None
    """If set, the weight moves linearly to this over `decay_steps`."""
    decay_steps: Annotated[
        PositiveCount | None,
        LastsTheRun("weight_end"),
        IdleIf(lambda at: at.section.weight_end is None, "no weight_end is set"),
    ] = None
    """Length of that schedule. In a config it defaults to the run's `steps`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.weight_end is not None and self.decay_steps is None:
            raise ValueError("weight_end needs decay_steps, the number of steps over which the weight gets there.")
        return self


class MunchausenSettings(Settings):
    """The `agent.munchausen` section: the constants of Munchausen DQN's target."""

    alpha: Fraction = 0.9
    """The share of the scaled log-policy that is added to the reward."""
    temperature: Positive = 0.03
    """The temperature of the softmax policy."""
    floor: Annotated[Real, Field(le=0), _NEEDS_BONUS] = -1.0
    """The scaled log-policy is clipped from below at this."""
    online_bonus: Annotated[bool, _NEEDS_BONUS] = False
    """The log-policy that is added to the reward is the online network's, as in BTR, and not the target network's."""


class RolloutSettings(Settings):
    """The `agent.rollout` section: PQN's way of learning, from the latest steps alone."""

    size: Annotated[PositiveCount, Field(le=2**24)] = 512
    """Steps in a rollout, of all the environments together."""
    epochs: Annotated[PositiveCount, Field(le=1000)] = 4
    """How many times each step is learned from."""
    minibatches: PositiveCount = 4
    """Updates in an epoch."""
    trace_decay: Fraction = 0.65
    """λ. At 0 a target looks one step ahead, and at 1 it takes every reward up to the rollout's end."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.size % self.minibatches:
            raise ValueError(
                f"size should be a multiple of minibatches, and {self.minibatches} does not divide {self.size}."
            )
        return self


class ResetSettings(Settings):
    """The `agent.resets` section: BBF's periodic shrinking and perturbing of the weights."""

    every_updates: PositiveCount = 40_000
    """The network is reset after each multiple of this many updates."""
    keep: Fraction = 0.5
    """At a reset, the weights of `layers` become `keep` × the old ones + (1 - `keep`) × fresh ones. All other layers
    start afresh."""
    layers: Annotated[
        list[str] | None, ONE_OR_LIST, IdleIf(lambda at: not at.section.keep, "agent.resets.keep is 0")
    ] = None
    """The layers that keep that share, by the beginning of their weights' names. By default the torso, the first layer
    of an `mlp`, or with `network.whole` every layer."""
    until: Annotated[PositiveCount | None, LastsTheRun()] = None
    """A reset is skipped if fewer than `every_updates` updates remain before this step. In a config it defaults to the
    run's `steps`."""
    extended_to: list[PositiveCount] = []
    """Later steps up to which the resets go on after `until`, each with the same pause before it. Extending a run whose
    `until` is its `steps` adds the new `steps` here."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        ends = [self.until or 0, *self.extended_to]
        if ends != sorted(set(ends)):
            raise ValueError("each step in extended_to should be above until, and above the one before it.")
        return self


class AnnealSettings(Settings):
    """The `agent.anneal` section: BBF's schedules for n and γ."""

    n_step: Annotated[
        Annotated[PositiveCount, Field(le=10_000)] | None,
        NEEDS_REPLAY,
        IdleIf(lambda at: at.section.n_step == at.config.agent.n_step, "it equals agent.n_step"),
    ] = None
    """n starts here, and moves geometrically to `agent.n_step`."""
    gamma: Annotated[
        FractionBelowOne | None, IdleIf(lambda at: at.section.gamma == at.config.agent.gamma, "it equals agent.gamma")
    ] = None
    """γ starts here, and 1 - γ moves geometrically until γ is `agent.gamma`."""
    updates: PositiveCount = 10_000
    """How many updates the move takes. It starts again after each of `agent.resets`."""
