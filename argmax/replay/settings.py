"""The `replay` and `demos` sections of a config."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from argmax.settings.base import (
    Count,
    Fraction,
    FractionBelowOne,
    NonNegative,
    Plug,
    Positive,
    PositiveCount,
    Real,
    Settings,
    known_plug,
)

MINARI = "minari:"
PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".csv.gz", ".tsv", ".txt", *PARQUET_SUFFIXES)


class ReplaySettings(Settings):
    capacity: PositiveCount = 100_000
    """Steps kept. Demonstrations come on top."""
    device: Literal["auto", "gpu", "cpu"] = "auto"
    """Where a run on a GPU keeps its replay. `auto` takes the GPU's memory if it fits there."""
    compress: bool | Literal["auto"] = "auto"
    """Keep frames compressed, without loss, on the host. `auto` does so for images that would not otherwise fit."""
    frames_per_step: Annotated[Real, Field(ge=1)] = 1.02
    """How many large observations the replay has room for, for each step of its capacity. Short episodes need more,
    since each start takes up to two more. If it is too low, the replay holds fewer steps and the run warns."""
    prioritized: bool = False
    """Draw steps in proportion to their priority, `(error + bonus) ** alpha`."""
    priority: Plug | None = None
    """Your own function for the error that a priority is made from. It needs `prioritized`."""
    alpha: Fraction = 0.6
    """How much priorities count."""
    bonus: Positive = 1e-3
    """Added to the error of the agent's own steps."""
    beta: Fraction = 0.4
    """The exponent of the importance weights, at the start."""
    beta_end: Fraction = 1.0
    """The exponent of the importance weights after `beta_steps`."""
    beta_steps: PositiveCount | None = None
    """Length of that schedule. In a config it defaults to the run's `steps`, and otherwise to 1,000,000."""
    sequence_stride: PositiveCount | None = None
    """With `network.memory`, the steps from one sequence's start to the next one's. By default, half of its length."""
    stored_states: bool = True
    """A sequence starts from the state that the actor had there. Otherwise it starts from zeros."""
    peak_share: Fraction = 0.9
    """A sequence's error is `peak_share` × the largest error of its steps + (1 - `peak_share`) × their mean."""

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


class ColumnSettings(Settings):
    observation: Annotated[list[str], Field(min_length=1)]
    """The columns of numbers that the agent sees before it acts."""
    action: str
    """The action that was taken: a number or a name."""
    reward: str
    """The reward for that action."""
    episode: str | None = None
    """Has the same value in all the rows of an episode."""
    terminated: str | None = None
    """True where a step ends the task for good."""
    truncated: str | None = None
    """True where an episode was only cut off. With `episode`, it is not needed."""
    next_observation: list[str] | None = None
    """What the step led to. By default, that is the observation in the episode's next row."""
    action_mask: list[str] | None = None
    """A column for each action, which is true where that was legal."""

    @field_validator("observation", "next_observation", "action_mask", mode="before")
    @classmethod
    def _as_names(cls, names: Any) -> Any:
        names = [names] if isinstance(names, str | int) else names
        return [str(name) if isinstance(name, int) else name for name in names] if isinstance(names, list) else names


class DemoSettings(Settings):
    path: Annotated[str, Field(min_length=1)]
    """A demonstration file or a CSV or Parquet table, relative to the current folder; or `minari:DATASET_ID`."""
    columns: ColumnSettings | None = None
    """For a table: which of its columns hold what."""
    decimal: Literal[".", ","] = "."
    """The decimal mark in a CSV file: `.` or `,`."""
    actions: list[int | Real | str] = []
    """Actions that the data lacks. If it lists all the actions, it also gives their order."""
    holdout: FractionBelowOne | None = None
    """The share of episodes to measure on, and not to learn from. By default 0.1 in a run with no `env`, or else 0."""
    pretrain_updates: Count = 10_000
    """Updates on the demonstrations alone, before the first step. Schedules wait meanwhile."""
    target_sync_updates: PositiveCount = 500
    """Updates between target syncs during pretraining."""
    share: Fraction | None = None
    """The share of each batch that is demonstrations. If unset, they are drawn from one pool with the agent's own
    steps."""
    bonus: NonNegative = 1.0
    """With priorities, added to a demonstration's error on top of `replay.bonus`."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str) else data

    @field_validator("actions", mode="before")
    @classmethod
    def _no_flags(cls, actions: Any) -> Any:
        if isinstance(actions, list) and any(isinstance(action, bool) for action in actions):
            raise ValueError("on, off, yes, no, true and false are read as flags. Put such names in quotes.")
        return actions

    @property
    def is_table(self) -> bool:
        return self.path.lower().endswith(TABLE_SUFFIXES)
