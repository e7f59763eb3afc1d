"""The state of plugs (users' objects that a config names), in a form that a checkpoint holds and gives back exactly.

A plug with `get_state` and `set_state` says itself what its state is. That of any other is the attributes which have
changed since it was made. So its settings and its constant tables are not saved, and an edit to those takes effect.
"""

import functools
import hashlib
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from argmax.engine.arrays import State
from argmax.engine.chainer_loader import Link, Parameter
from argmax.engine.guards.user_code import is_user_code
from argmax.errors import ArgmaxError
from argmax.plugs.attributes import AttributePacker, attributes_of, from_bytes, label_of, to_bytes
from argmax.plugs.packing import Packer, unpack
from argmax.plugs.restoring import NotRestorableError, Restorer

_ATTRIBUTES = "attributes"  # the kind of a state that no `get_state` gave


class MadePlugs(dict[str, Any]):
    """The objects made from a config's plugs (a user's hooks, losses and so on), by their dotted keys.

    It notes each one's attributes as it is added, to tell later which have changed.

    Attributes:
        fingerprints: By key and attribute, a hash of the first value. None for an attribute that was restored.
        lost: By key, the attributes that the latest `set_plug_states` could not restore.
    """

    def __init__(self, **plugs: Any) -> None:
        super().__init__()
        self.fingerprints: dict[str, dict[str, bytes | None]] = {}
        self.lost: dict[str, list[str]] = {}
        for key, plug in plugs.items():
            self[key] = plug

    def __setitem__(self, key: str, plug: Any) -> None:
        super().__setitem__(key, plug)
        owner = owner_of(plug)
        self.fingerprints[key] = {name: fingerprint_of(owner, value) for name, value in _attributes(owner).items()}


def plug_states(plugs: MadePlugs) -> State:
    """Collect the state of each of a user's objects that has any, by its config key, for a checkpoint."""
    states = {}
    for key, plug in plugs.items():
        if hasattr(plug, "get_state") != hasattr(plug, "set_state"):
            raise ArgmaxError(f"{key} should have both get_state() and set_state(state), or neither.")
        if hasattr(plug, "get_state"):
            states[key] = Packer(key).pack(plug.get_state())
        elif state := _changed_attributes(owner_of(plug), plugs.fingerprints[key]):
            states[key] = state
    return states


def set_plug_states(plugs: MadePlugs, states: State) -> None:
    """Hand each of a user's objects its state from `plug_states`, and note in `plugs.lost` what cannot be restored.

    Raises `ArgmaxError` for a state from `get_state` whose object is missing or has no `set_state`.
    """
    plugs.lost = {}
    for key, packed in states.items():
        if not (isinstance(packed, dict) and packed["kind"] == _ATTRIBUTES):
            if not hasattr(plugs.get(key), "set_state"):
                raise ArgmaxError(f"the checkpoint has a state for {key}, which has no set_state(state) to take it.")
            plugs[key].set_state(unpack(packed))
        elif key in plugs and (lost := _restore_attributes(owner_of(plugs[key]), packed, plugs.fingerprints[key])):
            plugs.lost[key] = lost


def owner_of(plug: Any) -> Any:
    """The object whose attributes hold the state of a user's code: itself, or what a partial or a method wraps."""
    while isinstance(plug, functools.partial):
        plug = plug.func
    return plug.__self__ if inspect.ismethod(plug) else plug


def _attributes(owner: Any) -> dict[str, Any]:
    """The attributes of a user's object that a checkpoint may need, by name.

    A link's weights are left out, and there are none for Argmax's own classes or an object with `get_state`.
    """
    has_own_state = hasattr(owner, "get_state") and hasattr(owner, "set_state")
    if has_own_state or isinstance(owner, type) or not is_user_code(label_of(owner).partition(":")[0]):
        return {}
    found = attributes_of(owner)
    if isinstance(owner, Link):
        return {name: value for name, value in found.items() if not isinstance(value, Link | Parameter)}
    return found


def fingerprint_of(owner: Any, value: Any) -> bytes:
    """A hash of a value that the object `owner` holds."""
    return hashlib.sha256(b"".join(to_bytes(AttributePacker(owner).pack_attribute("", value)))).digest()


def _changed_attributes(owner: Any, first: dict[str, bytes | None]) -> State | None:
    """The attributes that differ from their `first` values, with the names of those that hold what cannot be saved."""
    found = _attributes(owner)
    changed = [
        name for name, value in found.items() if not first.get(name) or fingerprint_of(owner, value) != first[name]
    ]
    packer = AttributePacker(owner)
    # The unchanged ones go first, so that an object which they share with a changed one is named and not saved.
    packed = {name: packer.pack_attribute(name, found[name]) for name in [*sorted(found.keys() - changed), *changed]}
    unsaved = [name for name in found if any(part.get("has_state") for part in _parts(packed[name]))]
    if not (changed or unsaved):
        return None
    text, numbers = to_bytes({"values": {name: packed[name] for name in changed}, "unsaved": unsaved})
    return {"kind": _ATTRIBUTES, "text": np.frombuffer(text, np.uint8), "numbers": np.frombuffer(numbers, np.uint8)}


def _parts(packed: Any) -> Iterator[State]:
    waiting = [packed]
    while waiting:
        if isinstance(part := waiting.pop(), dict):
            yield part
            waiting += part.values()


def _restore_attributes(owner: Any, state: State, first: dict[str, bytes | None]) -> list[str]:
    """Restore an object's attributes, and return the names of those that are lost.

    If one holds an object that cannot be made again, none is restored, since the others may count on it.
    """
    saved = from_bytes(state["text"].tobytes(), state["numbers"].tobytes())
    values = saved["values"]
    found = attributes_of(owner)
    packer = AttributePacker(owner)
    for name in sorted(_attributes(owner).keys() - values.keys()):
        packer.pack_attribute(name, found[name])
    restorer = Restorer(packer.seen)
    for name, packed in values.items():
        try:
            restorer.restore_attribute(owner, name, packed, found.get(name))
        except NotRestorableError:
            return list(dict.fromkeys([name, *saved["unsaved"], *values]))
    restorer.commit()
    first |= dict.fromkeys(values)
    return list(saved["unsaved"])
