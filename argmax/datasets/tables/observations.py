"""Reads a table's columns of observations: numbers, arrays, times and categories."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from argmax.datasets.tables import cells
from argmax.datasets.tables.reader import MOST_LABELS, Selected, TableReader
from argmax.datasets.tables.timeline import ambiguous_dates
from argmax.envs.encoding.fields import Field
from argmax.envs.encoding.names import Label, as_label, label_order, same_names
from argmax.errors import ArgmaxError

EXACT_IN_FLOAT64 = 2**53  # above this, even float64 merges neighbouring whole numbers


class Values(NamedTuple):
    """One column of observations, as (rows, values in a row). For categories, they are indices into `labels`.

    `date_order` says whether dates such as 01/02/2024 had the day or the month first.
    """

    name: str
    array: np.ndarray
    labels: list[Label] | None = None
    date_order: str | None = None

    def rows(self, index: np.ndarray | slice) -> "Values":
        """The same column with only these rows."""
        return self._replace(array=self.array[index])

    def inputs(self, field: Field) -> np.ndarray:
        """The network's inputs that the column gives as this field."""
        if self.labels is None:
            return field.encode(self.array)
        used, indices = np.unique(self.array[:, 0], return_inverse=True)
        return np.asarray(field.encode([self.labels[index] for index in used])[indices])


class ObservationColumn:
    """A column of observations. Making one selects it, so do that before the table is read.

    Args:
        known: The categories that a policy has for the column already.
        twin: The column that has the same values one step later or earlier, if any.
    """

    def __init__(
        self, table: TableReader, name: str, is_category: bool, known: Sequence[Label], twin: str | None
    ) -> None:
        self._table = table
        self._is_time = not is_category and cells.are_times(table.sample(name))
        self._labels = table.labels(name, known, twin) if is_category else None
        if is_category and self._labels is None:
            raise ArgmaxError(
                f"{table.title}: the column '{name}' has more than {MOST_LABELS:,} different values, and each category "
                "is one input of the network. Group the rare ones, or leave the column out."
            )
        self.holds_numbers = not (is_category or self._is_time)
        select = table.hashes if is_category else table.times if self._is_time else table.numbers
        self.selected: Selected = select(name)

    def values(self, optional: np.ndarray | None = None) -> Values:
        """The column's values, once the table is read. The rows in `optional` may lack them, and then have NaN."""
        table = self._table
        column = self.selected
        if self._labels is not None:
            hashes = np.array(sorted(self._labels), np.uint64)
            indices = np.searchsorted(hashes, table.peek(column)).astype(np.int16)
            return Values(column.name, indices, [self._labels[key] for key in hashes.tolist()])
        if self._is_time:
            needed = slice(None) if optional is None else ~optional
            by_order = dict(zip(cells.date_orders(table.sample(column.name)), table.peek(column).T, strict=True))
            orders = [order for order, times in by_order.items() if np.isfinite(times[needed]).all()]
            if len(orders) == 2 and (by_order[orders[0]] != by_order[orders[1]])[needed].any():
                raise ambiguous_dates(table, column)
            if orders:
                known_order = orders[0] if len(orders) == 1 else None  # a date such as 01/01/2024 shows none
                return Values(column.name, by_order[orders[0]][:, None], date_order=known_order)
        return Values(column.name, table.take(column, optional))


def holds_categories(table: TableReader, name: str, declared: Sequence[str]) -> bool:
    """Whether a table's column is read as categories, and not as numbers.

    It is if the user `declared` it so, if most of its cells are text, or if it has ids too long for a float64. A stray
    `N/A` among numbers does not make the column categories, and is refused later.
    """
    if same_names(name, declared):
        return True
    texts = table.sample(name)
    if table.holds_arrays(name) or cells.are_times(texts):
        return False
    has_long_ids = any(text.isdecimal() and len(text) < 100 and int(text) > EXACT_IN_FLOAT64 for text in texts)
    if not (has_long_ids or (table.is_text(name) and (cells.are_names(texts) or not texts))):
        return False
    labels = table.labels(name)
    if labels is None:
        return bool(texts) and not has_long_ids
    if has_long_ids:
        ids = [label for label in map(as_label, labels.values()) if isinstance(label, int)]
        return len(set(map(float, ids))) < len(ids)
    return cells.are_names(str(label) for label in labels.values() if label != "")


def fitting_float32(table: TableReader, columns: Sequence[ObservationColumn]) -> list[Selected]:
    """The columns of numbers among these if float32 is precise enough for all of them, and else none.

    Read as float32, they take half the memory.

    The first rows show it, since later ones can only widen a column's range. They must vary, or be zero.
    """
    numbers = [column.selected for column in columns if column.holds_numbers]
    first = table.first_numbers(numbers) if numbers else np.zeros((0, 0))
    first = first[np.isfinite(first).all(axis=1)] if first.size else first
    if not (first.size and Field.fitted("", first).is_plain) or ((np.ptp(first, axis=0) == 0) & (first[0] != 0)).any():
        return []
    return numbers


def field_for(column: Values, later: Values | None) -> Field:
    """The field that a column is. `later` is its column among the next observations, which may add categories."""
    if column.labels is None:
        return dataclasses.replace(Field.fitted(column.name, column.array), date_order=column.date_order)
    labels = {*column.labels, *((later and later.labels) or ())}
    if "" not in column.labels:
        labels.discard("")  # a step that ends an episode may have no next observation
    return Field(column.name, categories=tuple(sorted(labels, key=label_order)))
