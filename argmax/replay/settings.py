"""The `replay` and `demos` sections of a config."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from argmax.settings import Count, Fraction, NonNegative, Plug, Positive, PositiveCount, Real, Settings, known_plug


class ReplaySettings(Settings):
    capacity: PositiveCount = 100_000
    """Steps kept. Demonstrations come on top."""
    device: Literal["auto", "gpu", "cpu"] = "auto"
    """Where a run on a GPU keeps its replay. `auto` takes the GPU's memory if it fits there."""
    compress: bool | Literal["auto"] = "auto"
    """Keep frames compressed, without loss, on the host. `auto` does so for images that would not otherwise fit."""
    frames_per_step: Annotated[Real, Field(ge=1)] = 1.02
    """Room for large observations. An episode's start takes up to two more frames, so short episodes need more."""
    prioritized: bool = False
    """Draw steps in proportion to their priority, `(error + bonus) ** alpha`."""
    priority: Plug | None = None
    """Your own rule for that error. It needs `prioritized`."""
    alpha: Fraction = 0.6
    """How much priorities count."""
    bonus: Positive = 1e-3
    """Added to the error of the agent's own steps."""
    beta: Fraction = 0.4
    """The exponent of the importance weights, at the start."""
    beta_end: Fraction = 1.0
    """That exponent after `beta_steps`."""
    beta_steps: PositiveCount | None = None
    """Length of that schedule. In a config it defaults to the run's `steps`, and otherwise to 1,000,000."""

    @field_validator("priority")
    @classmethod
    def _names_code(cls, priority: Plug | None) -> Plug | None:
        return known_plug(priority, ())

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.compress is True and self.device == "gpu":
            raise ValueError("a compressed replay stays on the host, so its device cannot be gpu.")
        if self.priority is not None and not self.prioritized:
            raise ValueError("priority has no effect unless steps are drawn by priority. Set prioritized to true.")
        return self


class DemoSettings(Settings):
    path: Annotated[str, Field(min_length=1)]
    """A demonstration file, relative to the current folder, or `minari:DATASET_ID`."""
    pretrain_updates: Count = 10_000
    """Updates on the demonstrations alone, before the first step. Schedules wait meanwhile."""
    target_sync_updates: PositiveCount = 500
    """Updates between target syncs during pretraining."""
    share: Fraction | None = None
    """A fixed share of each batch. If unset, demonstrations compete with the agent's own steps."""
    bonus: NonNegative = 1.0
    """With priorities, added to a demonstration's error on top of `replay.bonus`."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str) else data
