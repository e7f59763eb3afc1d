"""Reads a table's actions and masks, whether an action is one choice from a list or has several dimensions."""

import math
from typing import NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from argmax.datasets.action_names import space_that_holds
from argmax.datasets.settings import DemoSettings
from argmax.datasets.tables import cells
from argmax.datasets.tables.actions import read_actions, read_masks
from argmax.datasets.tables.reader import Selected, TableReader
from argmax.envs.encoding.bins import MOST_WHOLE_NUMBERS, with_bins
from argmax.envs.encoding.factored import FactoredEncoding
from argmax.envs.encoding.names import in_order_of
from argmax.envs.encoding.spaces import LabelledDiscrete, Space, leaves
from argmax.errors import ArgmaxError, short_repr
from argmax.storage.policy_file import SavedPolicy


class LoggedActions(NamedTuple):
    """A table's action space, and each row's action and any mask, in the form that `Demonstrations` has them."""

    space: Space
    actions: np.ndarray
    masks: np.ndarray | None


class ActionColumns(Protocol):
    """The columns of a table's actions. Its methods are for after the table has been read."""

    def is_empty(self) -> np.ndarray:
        """For each row, whether it has no action."""

    def read(self, masks: dict[str, Selected], is_closing: np.ndarray) -> LoggedActions:
        """The actions, with the masks in the columns `masks`. Only the rows in `is_closing` may lack them."""


def select_actions(
    table: TableReader, settings: DemoSettings, known: Space | None, start: SavedPolicy | None
) -> ActionColumns:
    """Select the columns of a table's actions.

    `known` is the agent's action space, or None if it is to be made from the table. It then follows that of `start`,
    the policy that the agent starts from, if there is one.
    """
    assert settings.columns
    names = settings.columns.actions
    if known is None and start and _has_these_columns(start.action_space, names, table):
        known = start.action_space
    if known is None:
        was_one_list = start is not None and isinstance(start.action_space, spaces.Discrete)
        has_arrays = table.holds_arrays(names[0]) and not (was_one_list or settings.actions)
        is_one_list = len(names) == 1 and not (settings.action_bins or has_arrays)
    else:
        is_one_list = len(names) == 1 and isinstance(known, spaces.Discrete)
    return _OneChoice(table, names[0], settings, known, start) if is_one_list else _Several(table, settings, known)


def _has_these_columns(space: Space, names: list[str], table: TableReader) -> bool:
    """Whether the columns could hold the actions of a policy's space, if that is not one list."""
    if isinstance(space, spaces.Discrete):
        return False
    parts = [part for _, part in leaves(space)]
    if len(names) == 1 and table.holds_arrays(names[0]):
        return len(parts) == 1
    return len(names) == sum(math.prod(part.shape) for part in parts) or len(names) == len(parts) > 1


class _OneChoice:
    """A column whose every value is a choice from one list."""

    def __init__(
        self, table: TableReader, name: str, settings: DemoSettings, known: Space | None, start: SavedPolicy | None
    ) -> None:
        self._table = table
        self._hashes = table.hashes(name)
        self._settings = settings
        self._known = known
        self._start = start

    def is_empty(self) -> np.ndarray:
        return np.asarray(self._table.peek(self._hashes)[:, 0] == 0)

    def read(self, masks: dict[str, Selected], is_closing: np.ndarray) -> LoggedActions:
        table = self._table
        name = self._hashes.name
        hashes = table.take(self._hashes, is_closing)[:, 0]
        space, indices = read_actions(table, name, hashes, self._settings, self._known, self._start)
        legal = read_masks(table, name, masks, indices, space, is_closing) if masks else None
        return LoggedActions(
            space, indices if isinstance(space, LabelledDiscrete) else indices + int(space.start), legal
        )


class _Numbers:
    """A column of numbers, or of arrays of numbers, in the environment's units."""

    def __init__(self, table: TableReader, name: str, is_real: bool) -> None:
        self._table = table
        self._numbers = table.numbers(name)
        self._is_real = is_real

    def is_empty(self) -> np.ndarray:
        return np.asarray(np.isnan(self._table.peek(self._numbers)).all(axis=1))

    def read(self, masks: dict[str, Selected], is_closing: np.ndarray) -> LoggedActions:
        numbers = self._table.take(self._numbers, is_closing)
        return LoggedActions(space_that_holds(numbers[~is_closing], self._is_real), numbers, None)


class _Several:
    """The columns of an action that is not one choice from a list. If they refer to its parts, their order is free."""

    def __init__(self, table: TableReader, settings: DemoSettings, known: Space | None) -> None:
        assert settings.columns
        if settings.actions:
            raise ArgmaxError("demos.actions lists the choices of one column, and these actions are not one list.")
        self._table = table
        self._known = known
        self._names = settings.columns.actions
        parts: list[Space | None] = [None] * len(self._names)
        if known is not None:
            by_name = {".".join(map(str, path)): part for path, part in leaves(known)}
            has_one_for_each_part = len(by_name) == len(self._names)
            wanted = list(by_name) if has_one_for_each_part else FactoredEncoding(with_bins(known)).dimensions.names
            self._names = in_order_of(wanted, self._names)
            parts = list(by_name.values()) if has_one_for_each_part else parts
        self._columns = [self._select(name, settings, part) for name, part in zip(self._names, parts, strict=True)]

    def is_empty(self) -> np.ndarray:
        return np.asarray(np.all([column.is_empty() for column in self._columns], axis=0))

    def read(self, masks: dict[str, Selected], is_closing: np.ndarray) -> LoggedActions:
        found = [column.read({}, is_closing) for column in self._columns]
        pieces = [np.reshape(one.actions, (len(is_closing), -1)) for one in found]
        space = self._known
        if space is None:
            parts = [(name, one.space) for name, one in zip(self._names, found, strict=True)]
            space = spaces.Dict(parts) if len(parts) > 1 else found[0].space
        encoding = FactoredEncoding(with_bins(space))
        dimensions = encoding.dimensions
        numbers = np.hstack(pieces, dtype=float)
        if numbers.shape[1] != len(dimensions.sizes):
            raise ArgmaxError(
                f"demos.columns.action has {numbers.shape[1]} numbers in a row, and the action space "
                f"{short_repr(space)} has {len(dimensions.sizes)}: {short_repr(dimensions.names)}."
            )
        numbers[is_closing] = [values[0] for values in dimensions.values]
        owners = np.repeat(self._names, [piece.shape[1] for piece in pieces]).tolist()
        if outside := dimensions.first_outside(numbers):
            row, dimension, problem = outside
            raise self._table.error(row, owners[dimension], f"{problem}, in the environment's units.")
        legal = self._masks(masks, encoding, dimensions.choices(numbers), is_closing) if masks else None
        return LoggedActions(space, numbers.reshape(len(numbers), *(space.shape or [-1])), legal)

    def _select(self, name: str, settings: DemoSettings, part: Space | None) -> ActionColumns:
        """Select one column, which is for `part` of the agent's space, if that is known."""
        table = self._table
        if self._known is not None:
            is_choice = isinstance(part, spaces.Discrete)
        elif table.holds_arrays(name):
            is_choice = False
        else:
            sample = table.sample(name)
            most = np.min(settings.action_bins) if settings.action_bins else MOST_WHOLE_NUMBERS
            is_alone = len(self._names) == 1
            is_choice = cells.are_names(sample) or (not is_alone and len(table.labels(name) or range(most + 1)) <= most)
        if is_choice:
            return _OneChoice(table, name, settings, part, None)
        return _Numbers(table, name, is_real=bool(settings.action_bins) or not table.holds_arrays(name))

    def _masks(
        self, columns: dict[str, Selected], encoding: FactoredEncoding, choices: np.ndarray, is_closing: np.ndarray
    ) -> np.ndarray:
        """The masks of the discrete choices, end to end. Columns that refer to those may be in any order."""
        dimensions = encoding.dimensions
        discrete = [at for at, is_binned in enumerate(dimensions.is_binned) if not is_binned]
        labels = dimensions.labels()
        wanted = [f"{dimensions.names[at]} {label}" for at in discrete for label in labels[at]]
        by_dimension = [dimensions.names[at] for at in discrete]
        ordered = in_order_of(wanted if len(columns) == len(wanted) else by_dimension, list(columns))
        flags = np.hstack([self._table.take(columns[name], is_closing) != 0 for name in ordered])
        if flags.shape[1] != len(wanted):
            raise ArgmaxError(
                f"demos.columns.action_mask has {flags.shape[1]} flags in a row. It needs one for each of "
                f"{short_repr(wanted)}."
            )
        if (is_illegal := ~encoding.are_legal(choices, encoding.encode_masks(flags)) & ~is_closing).any():
            problem = (
                f"the row's own mask forbids this action. The columns {short_repr(ordered)} are taken to be for "
                f"{short_repr(wanted)}, in that order."
            )
            raise self._table.error(int(is_illegal.argmax()), self._names[0], problem)
        return flags
