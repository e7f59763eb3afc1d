"""`Schema`: the one way from named values to a network's inputs, whether from a Dict, a table or a DataFrame."""

import contextlib
from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np

from argmax.envs.encoding.fields import Field, split_inputs
from argmax.envs.encoding.names import natural_order, referent, same_names, words
from argmax.envs.encoding.values import as_numbers
from argmax.errors import ArgmaxError, did_you_mean, short_repr

Columns = Mapping[Any, Any]
"""A batch of observations by name: for each column, its value in each observation."""


class Schema:
    """The named fields of an observation, in the order in which a network takes them."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = tuple(fields)
        self.names = [field.name for field in fields]
        self.size = sum(field.size for field in fields)  # the values in one observation
        self._is_plain = all(field.is_plain for field in fields)

    def sources(self, columns: Sequence[Any], loosely: bool = False) -> list[list[Any]]:
        """For each field, the columns that hold its values: one of its name, or several such as `pos_0` and `pos_1`.

        Other columns are ignored. With `loosely`, all the columns are known to be for these fields. Then `obs_stock`
        stands for `stock` too, and a last field without a column gets those that are left.
        """
        if set(self.names) <= set(columns):
            return [[name] for name in self.names]
        found = [[columns[index] for index in same_names(name, columns)] for name in self.names]
        for name, same in zip(self.names, found, strict=True):
            if len(same) > 1:
                raise ArgmaxError(f"the columns {short_repr(same)} are all named '{name}'. Rename all but one.")
        if all(found):
            return found
        taken = {same[0] for same in found if same}
        lacking = {index for index, same in enumerate(found) if not same}
        left = []
        for column in (column for column in columns if column not in taken):
            index = referent(column, self.names)
            if index is not None and index in lacking and (loosely or _is_entry_of(self.fields[index], column)):
                found[index].append(column)
            else:
                left.append(column)
        found = [sorted(same, key=natural_order) if are_numbered(same) else same for same in found]
        if loosely and found.count([]) == 1:
            found[found.index([])] = left
        if [] in found:
            name = self.names[found.index([])]
            raise ArgmaxError(
                f"the observation has no '{name}'.{did_you_mean(name, map(str, left))} The agent takes "
                f"{short_repr(self.names)} by their names, and got {short_repr(list(columns))}."
            )
        return found

    def columns_of(self, batch: Any) -> Columns | None:
        """A batch by the names of its columns, or None if it has none.

        The numbers that pandas gives to unnamed columns are names only if the fields are called so too.
        """
        columns = named_columns(batch)
        if columns and all(isinstance(name, int) for name in columns) and not all(map(str.isdigit, self.names)):
            return None
        return columns

    def values(self, columns: Columns) -> list[Any]:
        """Each field's values in a batch that is given by name."""
        return [
            columns[names[0]] if len(names) == 1 else np.column_stack([columns[name] for name in names])
            for names in self.sources(list(columns))
        ]

    def encode(self, observations: Any) -> np.ndarray:
        """Turn a batch into inputs of float32. Its values are taken by name if they have names, and else in order."""
        columns = self.columns_of(observations)
        if columns is None and self._is_plain:
            with contextlib.suppress(ArgmaxError):  # dates and nested arrays take the longer way
                return np.ascontiguousarray(as_numbers(observations, (self.size,)), np.float32)
        values = self._in_order(observations) if columns is None else self.values(columns)
        return np.hstack([field.encode(part) for field, part in zip(self.fields, values, strict=True)])

    def decode(self, inputs: np.ndarray) -> dict[str, np.ndarray]:
        """Turn a batch of inputs back into each field's values, as (batch, size), by its name."""
        parts = split_inputs(self.fields, inputs)
        return {field.name: field.decode(part) for field, part in zip(self.fields, parts, strict=True)}

    def is_within(self, other: "Schema") -> bool:
        """Whether another schema has as many values for each of these fields, under the same name."""
        sizes = {field.name: field.size for field in other.fields}
        try:
            found = [sum(sizes[name] for name in names) for names in self.sources(other.names)]
        except ArgmaxError:
            return False
        return found == [field.size for field in self.fields]

    def _in_order(self, observations: Any) -> list[np.ndarray]:
        """Split a batch that has no names into each field's values."""
        rows = observations = observations.to_numpy() if hasattr(observations, "iloc") else observations
        if type(rows) is list and len(rows) == 1 and type(rows[0]) is np.ndarray:
            rows = rows[0][None]
        if not isinstance(rows, np.ndarray) or rows.dtype.hasobject:
            rows = [_flat(row) for row in observations] if np.iterable(observations) else [[observations]]
            rows = np.array(rows if all(len(row) == self.size for row in rows) else [[]], object)
        if rows.ndim and rows.size == len(rows) * self.size:
            rows = rows.reshape(len(rows), self.size)
        if rows.shape[1:] != (self.size,):
            is_single = isinstance(observations, Sized) and len(observations) == self.size
            raise ArgmaxError(
                f"observations should be of shape ({self.size},) each, with {short_repr(self.names)} in that order or "
                f"by name, unlike {short_repr(observations)}."
                + (" For a single observation, pass [observation]." if is_single else "")
            )
        return np.split(rows, np.cumsum([field.size for field in self.fields])[:-1], axis=1)


def named_columns(batch: Any) -> Columns | None:
    """A batch of observations by the names of its columns, or None if it has no names.

    It may be a DataFrame, a structured array, a dictionary of columns, or a list of dictionaries, Series or named
    tuples. A nested dictionary's names are joined by dots.
    """
    if isinstance(batch, np.ndarray) and not batch.dtype.hasobject and not batch.dtype.names:
        return None
    if isinstance(batch, list | tuple):
        if not batch or (first := _by_name(batch[0])) is None:
            return None
        rows = [first, *(_by_name(row) or {} for row in batch[1:])]
        try:
            return {name: [row[name] for row in rows] for name in first}
        except KeyError as error:
            raise ArgmaxError(f"the first observation has {error}, and a later one does not.") from None
    return _by_name(batch)


def is_from_pandas(batch: Any) -> bool:
    """Whether a batch is a DataFrame, or a list of a DataFrame's rows."""
    first = batch[0] if type(batch) is list and batch else batch
    return hasattr(first, "iloc") or hasattr(first, "_asdict")


def _by_name(thing: Any) -> dict[Any, Any] | None:
    if type(thing) is list or (type(thing) is np.ndarray and not thing.dtype.names):  # the usual, and so first
        return None
    if hasattr(thing, "_asdict"):
        return dict(thing._asdict())
    if names := getattr(getattr(thing, "dtype", None), "names", None):
        return {name: thing[name] for name in names}
    if hasattr(thing, "iloc") and hasattr(thing, "keys"):
        names = list(thing.keys())
        if len(set(names)) < len(names):
            raise ArgmaxError(f"two columns have the same name, among {short_repr(names)}. Rename one of them.")
        return dict(thing.items())
    if not isinstance(thing, Mapping):
        return None
    found: dict[Any, Any] = {}
    for name, value in thing.items():
        if isinstance(value, Mapping):
            found |= {f"{name}.{key}": part for key, part in (_by_name(value) or {}).items()}
        else:
            found[name] = value
    return found


def _flat(row: Any) -> list[Any]:
    """The values in one observation, with those of any arrays in it spelled out."""
    if isinstance(row, str) or not np.iterable(row):
        return [row]
    return [value for part in row for value in _flat(part)]


def _is_entry_of(field: Field, column: Any) -> bool:
    """Whether a column's name is that of a field of several numbers, followed by an index."""
    return field.size > 1 and words(column)[:-1] == words(field.name) and words(column)[-1].isdigit()


def are_numbered(columns: Sequence[Any]) -> bool:
    """Whether some columns' names differ only in their numbers."""
    return len({tuple(natural_order(column)[::2]) for column in columns}) == 1
