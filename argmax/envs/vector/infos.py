"""Reads a vector environment's `info`: a key at a time for all the environments, or an environment at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from argmax.envs.base import Info


class VectorInfos(Sequence[Info]):
    """Each environment's `info`, which is split off a vector environment's only when it is asked for.

    A vector environment's info is a list, or a dictionary with an array or a nested info for each key. In a dictionary,
    the entry `_key` says which environments gave a value for `key`.

    Args:
        info: The vector environment's info, which nothing may rewrite from now on.
        replaced: The infos of some environments by their rows, in the place of what `info` has for them.
    """

    def __init__(self, info: Any, count: int, replaced: Mapping[int, Info] | None = None) -> None:
        self._info = info
        self._count = count
        self._replaced = replaced or {}

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: Any) -> Any:
        row = range(self._count)[row]
        return self._replaced[row] if row in self._replaced else info_of(self._info, row)


def info_of(info: Any, row: int) -> dict[str, Any]:
    """Extract one environment's info from a vector environment's."""
    if not isinstance(info, Mapping):
        return dict(info[row] or {}) if isinstance(info, list | tuple) and info else {}
    share = {}
    for key, values in info.items():
        if str(key).startswith("_") or (f"_{key}" in info and not info[f"_{key}"][row]):
            continue
        if isinstance(values, Mapping):
            share[key] = info_of(values, row)
        elif (isinstance(values, list | tuple) or getattr(values, "shape", None)) and row < len(values):
            share[key] = values[row]
    return share


def column(info: Any, key: str, count: int) -> Any:
    """The values of one key in a vector environment's info.

    They are an array of numbers if each of the `count` environments has one in such an array, None if none has a
    value, and otherwise a list, with None where one is missing.
    """
    if isinstance(info, Mapping):
        if (values := info.get(key)) is None:
            return None
        given = info.get(f"_{key}")
        if type(values) is np.ndarray and values.shape[:1] == (count,) and not values.dtype.hasobject:
            if given is None or np.all(given):
                return values
            found = [value if is_given else None for value, is_given in zip(values, given, strict=True)]
        else:
            only = {key: values} if given is None else {key: values, f"_{key}": given}
            found = [info_of(only, row).get(key) for row in range(count)]
    else:
        found = [info_of(info, row).get(key) for row in range(count)]
    return found if any(value is not None for value in found) else None


def snapshot(info: Any) -> Any:
    """A vector environment's info with copies of its arrays, lists and dictionaries, since it may rewrite its own."""
    if isinstance(info, np.ndarray):
        return info.copy()
    if isinstance(info, Mapping):
        return {key: snapshot(values) for key, values in info.items()}
    if isinstance(info, list | tuple):
        return [dict(one) if isinstance(one, Mapping) else one for one in info]
    return info
