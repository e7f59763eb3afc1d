"""Fits a table's columns of observations to an agent's observation space, by name wherever the space has names."""

import math
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from argmax.datasets.tables.observations import Values
from argmax.envs.encoding.fields import FieldBox
from argmax.envs.encoding.names import as_label, referent
from argmax.envs.encoding.observations import ObservationEncoding, is_pixels
from argmax.envs.encoding.schema import Schema, are_numbered
from argmax.envs.encoding.spaces import leaves
from argmax.errors import ArgmaxError, short_repr

ROWS_AT_ONCE = 2**16  # so that no copy of a long table's observations is in float64


def stored_observations(
    columns: Sequence[Values], encoding: ObservationEncoding, rows: np.ndarray, firsts: np.ndarray
) -> np.ndarray:
    """The observations in some rows of a table, as a file of demonstrations holds them for this encoding.

    Where the agent sees a history and the table has single steps, each is stacked on those in the rows before it.

    Args:
        rows: The rows to take.
        firsts: For each of them, the first row of its episode, which stands in for any steps before it.
    """
    pieces = [slice(at, at + ROWS_AT_ONCE) for at in range(0, len(rows), ROWS_AT_ONCE)]
    try:
        first = _stored(columns, encoding, rows[:1], firsts[:1])
        stored = np.empty((len(rows), *first.shape[1:]), first.dtype)
        for piece in pieces:
            stored[piece] = _stored(columns, encoding, rows[piece], firsts[piece])
    except ArgmaxError as error:
        raise ArgmaxError(f"demos.columns.observation: {error}") from None
    return stored


def _stored(
    columns: Sequence[Values], encoding: ObservationEncoding, rows: np.ndarray, firsts: np.ndarray
) -> np.ndarray:
    space = encoding.space
    if isinstance(space, FieldBox):
        groups = _by_name(columns, Schema(space.fields))
        return np.hstack(
            [
                group[0].rows(rows).inputs(field) if len(group) == 1 else field.encode(_numbers(group, rows))
                for field, group in zip(space.fields, groups, strict=True)
            ]
        )
    if names := [c.name for c in columns if any(isinstance(as_label(label), str) for label in c.labels or ())]:
        raise ArgmaxError(
            f"'{names[0]}' holds categories as text, and an observation of {short_repr(space)} has only numbers. Give "
            "the table the environment's numbers for them."
        )
    parts = [part for _, part in leaves(encoding.inner)]
    sizes = [math.prod(part.shape) for part in parts]
    widths = [int(spaces.flatdim(part)) for part in parts]
    has_names = isinstance(space, spaces.Dict) and len(parts) > 1 and not _is_flattened(columns, encoding)
    if has_names and encoding.schema:
        groups = _by_name(columns, encoding.schema)
        columns = [column for group in groups for column in group]
        counts = [sum(column.array.shape[1] for column in group) for group in groups]
    else:
        counts = [sum(column.array.shape[1] for column in columns)]
        sizes, widths = [sum(sizes)], [sum(widths)]
    if counts == sizes:
        values = _split(_numbers(columns, rows), [math.prod(part.shape) for part in parts])
    elif counts == widths:  # with discrete values one-hot already
        flat = _numbers(columns, rows).astype(np.float32)
        return encoding.decode_for_storing(flat)
    elif [count * encoding.history for count in counts] == sizes:
        steps = [_numbers(columns, np.maximum(rows - back, firsts)) for back in reversed(range(encoding.history))]
        values = _split(np.stack(steps, axis=1), [math.prod(part.shape) // encoding.history for part in parts])
    else:
        found = (
            f"{counts} numbers for {encoding.schema.names}" if has_names and encoding.schema else f"{counts[0]} numbers"
        )
        raise ArgmaxError(
            f"it has {found}, and an observation of {short_repr(space)} has {sizes if has_names else sizes[0]}."
        )
    if not encoding.is_composite:
        return values[0].reshape(-1, *space.shape).astype(np.float32)
    # Flattened observations have their pixels divided by 255.
    values = [
        np.rint(part * 255) if is_pixels(kind) and (part % 1).any() else part
        for kind, part in zip(parts, values, strict=True)
    ]
    return encoding.encode(encoding.from_fields(values))


def _by_name(columns: Sequence[Values], schema: Schema) -> list[list[Values]]:
    """The columns that hold each of a schema's fields. None may be left over."""
    by_name = {column.name: column for column in columns}
    try:
        groups = schema.sources(list(by_name), loosely=True)
    except ArgmaxError as error:
        raise ArgmaxError(f"{error} Rename the table's columns after those.") from None
    if left := by_name.keys() - {name for group in groups for name in group}:
        raise ArgmaxError(f"the agent takes {short_repr(schema.names)}, and has no place for '{min(left)}'.")
    return [[by_name[name] for name in group] for group in groups]


def _is_flattened(columns: Sequence[Values], encoding: ObservationEncoding) -> bool:
    """Whether the columns are one array, or one numbered series, and so a Dict's parts in the order of its space."""
    assert encoding.schema
    names = [column.name for column in columns]
    return are_numbered(names) and all(referent(name, encoding.schema.names) is None for name in names)


def _numbers(columns: Sequence[Values], rows: np.ndarray) -> np.ndarray:
    """The numbers in some rows of these columns, side by side."""
    return np.hstack(
        [
            column.array[rows]
            if column.labels is None
            else np.array(list(map(as_label, column.labels)), float)[column.array[rows]]
            for column in columns
        ]
    )


def _split(values: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    return np.split(values, np.cumsum(sizes)[:-1], axis=-1)
