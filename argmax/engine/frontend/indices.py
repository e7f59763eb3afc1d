"""Takes one of NumPy's indices apart, into its slices and its integer arrays."""

from typing import Any, NamedTuple

import numpy as np


class SplitIndex(NamedTuple):
    """An index as two steps: `x[basic]`, and then picks from that with integer arrays.

    Attributes:
        basic: The index with `:` in the place of each array, and with its ellipsis written out.
        arrays: The integer arrays. A list has become one of NumPy's.
        axes: The axis of `x[basic]` that each array picks along.
        place: The axis of the result at which the arrays' own axes begin.
    """

    basic: tuple[int | slice | None, ...]
    arrays: list[Any]
    axes: list[int]
    place: int


def split_index(index: tuple[Any, ...], ndim: int, array_type: Any) -> SplitIndex | None:
    """Take apart an index into an array of `ndim` axes. None if it has a part of another kind, such as a list of flags.

    The integer arrays in `index` must be lists, or instances of `array_type`.
    """
    basic: list[int | slice | None] = []
    arrays = []
    axes = []
    picking = []  # where the arrays and the single numbers stand in `index`
    skipped = ndim - sum(part is not None and part is not ... for part in index)
    for at, part in enumerate(index):
        if part is ...:
            basic += [slice(None)] * skipped
        elif part is None or isinstance(part, slice):
            basic.append(part)
        elif type(part) is int or isinstance(part, np.integer):
            basic.append(int(part))
            picking.append(at)
        elif isinstance(part, array_type) or _lists_integers(part):
            arrays.append(part if isinstance(part, array_type) else np.array(part))
            axes.append(sum(not isinstance(earlier, int) for earlier in basic))
            basic.append(slice(None))
            picking.append(at)
        else:
            return None
    are_neighbours = bool(arrays) and picking[-1] - picking[0] < len(picking)
    return SplitIndex(tuple(basic), arrays, axes, axes[0] if are_neighbours else 0)


def _lists_integers(part: object) -> bool:
    if not isinstance(part, list | tuple | range):
        return False
    return all(type(item) is int or isinstance(item, np.integer) or _lists_integers(item) for item in part)
