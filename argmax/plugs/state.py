"""The state of users' plugs, in a form that a checkpoint can hold and that comes back exactly as it went in."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np

from argmax.engine.arrays import State
from argmax.errors import ArgmaxError

_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_DICTIONARIES = {kind.__name__: kind for kind in (dict, collections.Counter, collections.OrderedDict)}
_DEFAULTS = {kind.__name__: kind for kind in (int, float, list, dict, set)}  # the factories of a defaultdict


def plug_states(plugs: Mapping[str, Any]) -> State:
    """Collect the state of each plug that has `get_state`, by its dotted key, in a form that a checkpoint can hold."""
    states = {}
    for key, plug in plugs.items():
        if hasattr(plug, "get_state") != hasattr(plug, "set_state"):
            raise ArgmaxError(f"{key} should have both get_state() and set_state(state), or neither.")
        if hasattr(plug, "get_state"):
            states[key] = _pack(plug.get_state(), key)
    return states


def set_plug_states(plugs: Mapping[str, Any], states: State) -> None:
    """Hand each plug its state from a checkpoint, as `plug_states` collected it.

    Both mappings go by dotted key. Raises `ArgmaxError` for a state whose plug is missing or has no `set_state`.
    """
    for key, packed in states.items():
        if not hasattr(plugs.get(key), "set_state"):
            raise ArgmaxError(f"the checkpoint has a state for {key}, which has no set_state(state) to take it.")
        plugs[key].set_state(_unpack(packed))


def _pack(value: Any, key: str) -> Any:
    """Turn a plug's state into JSON values and arrays, with each container labelled by its type.

    JSON alone would turn a tuple into a list, and a dictionary's keys into strings. `key` names the plug in errors.
    """
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return {"kind": "array" if isinstance(value, np.ndarray) else "scalar", "array": np.array(value)}
    if isinstance(value, bool | int | float | str | None):
        return value
    if type(value) is collections.deque:
        return {"kind": "deque", "items": _pack_all(value, key), "maxlen": value.maxlen}
    has_plain_default = type(value) is collections.defaultdict and value.default_factory in _DEFAULTS.values()
    if has_plain_default or type(value) in _DICTIONARIES.values():
        entries = {"keys": _pack_all(value, key), "items": _pack_all(value.values(), key)}
        default = value.default_factory.__name__ if has_plain_default else None
        return {"kind": type(value).__name__, "default": default, **entries}
    if type(value) in _COLLECTIONS.values():
        return {"kind": type(value).__name__, "items": _pack_all(value, key)}
    raise ArgmaxError(
        f"{key}: get_state() gave a {type(value).__name__}, which a checkpoint cannot hold. Give numbers, strings and "
        "NumPy arrays, in plain dictionaries, lists, tuples or sets."
    )


def _pack_all(values: Any, key: str) -> State:
    return {str(number): _pack(value, key) for number, value in enumerate(values)}


def _unpack(packed: Any) -> Any:
    if not isinstance(packed, dict):
        return packed
    if "array" in packed:
        return packed["array"] if packed["kind"] == "array" else packed["array"][()]
    items = map(_unpack, packed["items"].values())
    if "keys" in packed:
        entries = dict(zip(map(_unpack, packed["keys"].values()), items, strict=True))
        if packed["default"]:
            return collections.defaultdict(_DEFAULTS[packed["default"]], entries)
        return _DICTIONARIES[packed["kind"]](entries)
    if packed["kind"] == "deque":
        return collections.deque(items, packed["maxlen"])
    return _COLLECTIONS[packed["kind"]](items)
