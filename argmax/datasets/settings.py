"""The `demos` section of a config."""

import os
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from argmax.envs.encoding.names import same_names
from argmax.envs.settings import BinCount
from argmax.settings.base import Settings
from argmax.settings.conditions import NEEDS_ALPHA, NEEDS_PRIORITIES, NEEDS_STEPS
from argmax.settings.facts import CHANGES_ESTIMATE, MAY_CHANGE_ON_RESUME, IdleIf
from argmax.settings.values import ONE_OR_LIST, Count, Fraction, FractionBelowOne, NonNegative, PositiveCount, Real

MINARI = "minari:"
PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".txt", *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)
DATA_FRAME = ":DataFrame"  # how the name ends that stands for a DataFrame in a config

ColumnName = Annotated[str, BeforeValidator(lambda name: str(name) if isinstance(name, int) else name)]
"""The name of a table's column. YAML reads a name such as 0 as a number."""
_NEEDS_TABLE = IdleIf(lambda at: not at.section.is_table, "demos.path is not a table")


class ColumnSettings(Settings):
    """The `demos.columns` section: which of a table's columns hold what."""

    observation: Annotated[list[ColumnName], Field(min_length=1), ONE_OR_LIST]
    """What the agent sees before it acts: numbers, arrays of them, dates, or categories as text."""
    action: ColumnName | Annotated[list[ColumnName], Field(min_length=1)]
    """The action that was taken: a number or a name. One of several dimensions is a list of columns, or one column of
    arrays, in the environment's units."""
    reward: Annotated[ColumnName, CHANGES_ESTIMATE]
    """The reward for that action."""
    episode: ColumnName | None = None
    """Has the same value in all the rows of an episode."""
    terminated: ColumnName | None = None
    """True where a step ends the task for good."""
    truncated: ColumnName | None = None
    """True where an episode was only cut off. With `episode`, it is not needed."""
    next_observation: Annotated[list[ColumnName] | None, ONE_OR_LIST] = None
    """What the step led to. By default, that is the observation in the episode's next row."""
    action_mask: Annotated[list[ColumnName] | None, ONE_OR_LIST] = None
    """A column for each action, or for each choice of each discrete dimension, which is true where that was legal."""
    time: ColumnName | None = None
    """The date, time or step number by which an episode's rows are sorted. By default, a column that is plainly one."""
    categories: Annotated[list[ColumnName] | None, ONE_OR_LIST] = None
    """The observation's columns whose numbers are only names, such as ids. Text is a category without this."""
    sheet: ColumnName | None = None
    """The sheet of a workbook that has the columns. It is needed only if several do."""

    @model_validator(mode="after")
    def _categories_are_observed(self) -> Self:
        for name in self.categories or ():
            if not same_names(name, self.observation):
                raise ValueError(f"'{name}' is in categories, so it should be in observation too.")
        return self

    @property
    def actions(self) -> list[str]:
        """The columns of the action."""
        return self.action if isinstance(self.action, list) else [self.action]

    @property
    def names(self) -> list[str]:
        """The names of all the columns that are read."""
        single = [*self.actions, self.reward, self.episode, self.terminated, self.truncated, self.time]
        return [*self.observation, *filter(None, single), *(self.next_observation or ()), *(self.action_mask or ())]


class DemoSettings(Settings):
    """The `demos` section: the logged data to learn from, and how it is mixed with the agent's own steps."""

    shorthand: ClassVar[str | None] = "path"

    path: Annotated[str, Field(min_length=1), CHANGES_ESTIMATE]
    """A demonstration file, a CSV, Excel or Parquet table, or a folder of Parquet files, relative to the current
    folder; or `minari:DATASET_ID`. In Python, a DataFrame will do."""
    columns: Annotated[ColumnSettings | None, _NEEDS_TABLE] = None
    """For a table: which of its columns hold what."""
    decimal: Annotated[Literal[".", ","] | None, _NEEDS_TABLE, MAY_CHANGE_ON_RESUME] = None
    """The decimal mark in a table's text: `.` or `,`. The other one then groups thousands. By default, the numbers show
    which it is."""
    actions: Annotated[
        list[int | Real | str],
        IdleIf(lambda at: at.config.env and not at.section.is_table, "the environment says what the actions are"),
    ] = []
    """Actions that the data lacks. If it lists all the actions, it also gives their order."""
    action_bins: Annotated[
        BinCount | list[BinCount] | None,
        IdleIf(lambda at: at.config.env, "the environment's actions get env.action_bins"),
        IdleIf(lambda at: at.run.has_no_bins, "the logged actions are not real numbers"),
    ] = None
    """With no environment: take the logged actions for real numbers, and cut their range into this many values. A list
    has a count for each number."""
    holdout: Annotated[FractionBelowOne | None, CHANGES_ESTIMATE] = None
    """The share of episodes to measure on, and not to learn from. By default 0.1 in a run with no `env`, or else 0."""
    pretrain_updates: Count = 10_000
    """Updates on the demonstrations alone, before the first step. Schedules wait meanwhile."""
    target_sync_updates: Annotated[
        PositiveCount,
        IdleIf(lambda at: not at.section.pretrain_updates, "demos.pretrain_updates is 0"),
        IdleIf(lambda at: at.config.agent.syncs_in_update, "the target is synced in every update"),
    ] = 500
    """Updates between target syncs during pretraining."""
    share: Annotated[Fraction | None, NEEDS_STEPS] = None
    """The share of each batch that is demonstrations. If unset, they are drawn from one pool with the agent's own
    steps."""
    bonus: Annotated[NonNegative, NEEDS_PRIORITIES, NEEDS_ALPHA] = 1.0
    """With priorities, added to a demonstration's error on top of `replay.bonus`."""

    @field_validator("actions", mode="wrap")
    @classmethod
    def _as_written(cls, actions: Any, validate: Callable[[Any], list[Any]]) -> list[Any]:
        """Refuse flags, and keep any name whose spelling a number would lose, such as 1.10."""
        if isinstance(actions, list) and any(isinstance(action, bool) for action in actions):
            raise ValueError("on, off, yes, no, true and false are read as flags. Put such names in quotes.")
        pairs = zip(validate(actions), actions, strict=True)
        return [given if isinstance(given, str) and given != str(read) else read for read, given in pairs]

    @property
    def is_table(self) -> bool:
        """Whether `path` names a table: a file of one, a folder of Parquet files, or a DataFrame."""
        is_folder = os.path.isdir(os.path.expanduser(self.path))  # noqa: PTH111, PTH112 (pathlib raises on odd names)
        return self.path.lower().endswith(TABLE_SUFFIXES) or self.path.endswith(DATA_FRAME) or is_folder
