"""Reads a vector environment's `info`: a key at a time for all the environments, or an environment at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from argmax.envs.base import Info
from argmax.envs.encoding.observations import MASK

_MERGE = "_add_info"  # the method with which Gymnasium's vector environments add one environment's info to theirs
_gymnasiums_merge = getattr(VectorEnv, _MERGE)
_DTYPES = {kind: np.dtype(kind) for kind in (bool, int, float, np.int32, np.int64, np.float32, np.float64)}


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


class InfoMerger:
    """Merges environments' infos as Gymnasium does, which alone would cast a key's values to the type of the first.

    Attributes:
        calls: How many infos it has been given. Each step and each reset adds to that, whoever asks for it.
        has_seen_masks: Whether one of them had an action mask.
    """

    def __init__(self, count: int) -> None:
        self.num_envs = count
        self.calls = 0
        self.has_seen_masks = False

    def __call__(self, merged: dict[str, Any], info: dict[str, Any], row: int) -> dict[str, Any]:
        """Add the `info` of the environment at `row` to `merged`, and return that."""
        self.calls += 1
        if not info:
            return merged
        others = {}
        for key, value in info.items():
            values = merged.get(key)
            if type(values) is np.ndarray:
                if values.ndim == 1 and values.dtype is _DTYPES.get(type(value)):  # a number like those before it
                    values[row] = value
                    merged[f"_{key}"][row] = True
                    continue
                merged[key] = _with_room_for(value, values, may_promote=key != MASK)
            others[key] = value
        if MASK in info:
            self.has_seen_masks = True
        result: dict[str, Any] = _gymnasiums_merge(self, merged, others, row) if others else merged
        return result

    _add_info = __call__  # which Gymnasium calls for a nested info


def merge_without_loss(vector: Any) -> InfoMerger | None:
    """The `InfoMerger` of a `SyncVectorEnv` or an `AsyncVectorEnv`, which the first call gives it, or else None."""
    inner = vector.unwrapped
    if not isinstance(inner, SyncVectorEnv | AsyncVectorEnv) or getattr(type(inner), _MERGE) is not _gymnasiums_merge:
        return None
    merger: InfoMerger = vars(inner).setdefault(_MERGE, InfoMerger(inner.num_envs))
    return merger


def _with_room_for(value: Any, values: np.ndarray, may_promote: bool) -> np.ndarray:
    """`values`, which has a row for each environment, or else a copy in which a row can hold `value` without loss."""
    if values.dtype.hasobject and values.ndim == 1:
        return values
    new = np.asarray(value)
    if new.shape == values.shape[1:]:
        if new.dtype == values.dtype:
            return values
        if may_promote and new.dtype.kind in "biuf" and values.dtype.kind in "biuf":
            return values.astype(np.promote_types(values.dtype, new.dtype), copy=False)
    return np.fromiter(values, object, len(values))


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
