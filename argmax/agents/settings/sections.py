"""The sections within `agent`, each of which turns on one part of an algorithm."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from argmax.settings.base import Fraction, FractionBelowOne, NonNegative, Positive, PositiveCount, Real, Settings


class MarginSettings(Settings):
    kind: Literal["hard", "soft", "squared", "sum"] = "hard"
    """The form of the large-margin loss."""
    size: NonNegative | list[list[NonNegative]] = 0.8
    """One number, or a table with a row for each expert action and a column for each other action."""
    temperature: Positive = 0.1
    """The temperature of the `soft` margin."""
    weight: NonNegative = 1.0
    """The weight of the margin loss beside the TD loss."""
    weight_end: NonNegative | None = None
    """If set, the weight moves linearly to this over `decay_steps`."""
    decay_steps: PositiveCount | None = None
    """Length of that schedule. In a config it defaults to the run's `steps`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.weight_end is not None and self.decay_steps is None:
            raise ValueError("weight_end needs decay_steps, the number of steps over which the weight gets there.")
        return self


class MunchausenSettings(Settings):
    alpha: Fraction = 0.9
    """The share of the scaled log-policy that is added to the reward."""
    temperature: Positive = 0.03
    """The temperature of the softmax policy."""
    floor: Annotated[Real, Field(le=0)] = -1.0
    """The scaled log-policy is clipped from below at this."""


class RolloutSettings(Settings):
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
    every_updates: PositiveCount = 40_000
    """The network is reset after each multiple of this many updates."""
    keep: Fraction = 0.5
    """At a reset, the weights of `layers` become `keep` × the old ones + (1 - `keep`) × fresh ones. All other layers
    start afresh."""
    layers: list[str] | None = None
    """The layers that keep that share, by the beginning of their weights' names. By default the torso, the first layer
    of an `mlp`, or with `network.whole` every layer."""
    until: PositiveCount | None = None
    """A reset is skipped if fewer than `every_updates` updates remain before this step. In a config it defaults to the
    run's `steps`."""

    @field_validator("layers", mode="before")
    @classmethod
    def _one_name(cls, names: object) -> object:
        return [names] if isinstance(names, str) else names


class AnnealSettings(Settings):
    n_step: Annotated[PositiveCount, Field(le=10_000)] | None = None
    """n starts here, and moves geometrically to `agent.n_step`."""
    gamma: FractionBelowOne | None = None
    """γ starts here, and 1 - γ moves geometrically until γ is `agent.gamma`."""
    updates: PositiveCount = 10_000
    """How many updates the move takes. It starts again after each of `agent.resets`."""
