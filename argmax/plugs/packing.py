"""Turns the state of a user's object into JSON values and arrays, and back, with every type as it was."""

import collections
from collections.abc import Iterable
from typing import Any

import numpy as np

from argmax.engine.arrays import State
from argmax.errors import ArgmaxError

_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_DICTIONARIES = {kind.__name__: kind for kind in (dict, collections.Counter, collections.OrderedDict)}
_DEFAULTS = {kind.__name__: kind for kind in (int, float, list, dict, set)}  # the factories of a defaultdict


class Packer:
    """Turns plain data into JSON values and arrays, with each container labelled by its type.

    JSON alone would turn a tuple into a list, and a dictionary's keys into strings. `key` is the config key of the
    data's owner, for errors.
    """

    def __init__(self, key: str) -> None:
        self._key = key

    def pack(self, value: Any) -> Any:
        """A value as JSON values and arrays."""
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return {"kind": "array" if isinstance(value, np.ndarray) else "scalar", "array": np.array(value)}
        if isinstance(value, bool | int | float | str | None):
            return value
        if type(value) is bytes:
            return {"kind": "bytes", "hex": value.hex()}
        if type(value) is collections.deque:
            return {"kind": "deque", "items": self.pack_all(value), "maxlen": value.maxlen}
        has_plain_default = type(value) is collections.defaultdict and value.default_factory in _DEFAULTS.values()
        if has_plain_default or type(value) in _DICTIONARIES.values():
            entries = {"keys": self.pack_all(value), "items": self.pack_all(value.values())}
            default = value.default_factory.__name__ if has_plain_default else None
            return {"kind": type(value).__name__, "default": default, **entries}
        if type(value) in _COLLECTIONS.values():
            return {"kind": type(value).__name__, "items": self.pack_all(value)}
        return self.pack_other(value)

    def pack_all(self, values: Iterable[Any]) -> State:
        """Some values, packed, by their positions."""
        return {str(number): self.pack(value) for number, value in enumerate(values)}

    def pack_other(self, value: Any) -> Any:
        """Pack a value that is not plain data, or raise `ArgmaxError`."""
        raise ArgmaxError(
            f"{self._key}: get_state() gave a {type(value).__name__}, which a checkpoint cannot hold. Give numbers, "
            "strings and NumPy arrays, in plain dictionaries, lists, tuples or sets."
        )


def unpack(packed: Any) -> Any:
    """The plain data that a `Packer` has packed."""
    if not isinstance(packed, dict):
        return packed
    if "array" in packed:
        return packed["array"] if packed["kind"] == "array" else packed["array"][()]
    if "hex" in packed:
        return bytes.fromhex(packed["hex"])
    keys = map(unpack, packed.get("keys", {}).values())
    return container(packed, keys, map(unpack, packed["items"].values()))


def container(packed: State, keys: Iterable[Any], items: Iterable[Any]) -> Any:
    """A new container of the kind that `packed` was, with these items and, if it is a dictionary, these keys."""
    if "keys" in packed:
        entries = dict(zip(keys, items, strict=True))
        if packed["kind"] == "defaultdict":
            return collections.defaultdict(_DEFAULTS.get(packed["default"]), entries)
        return _DICTIONARIES[packed["kind"]](entries)
    if packed["kind"] == "deque":
        return collections.deque(items, packed["maxlen"])
    return _COLLECTIONS[packed["kind"]](items)
