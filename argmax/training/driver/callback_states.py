"""Keeps the state of a run's callbacks, and gives each state back only to one with the same code and arguments."""

import functools
import inspect
import logging
from collections.abc import Sequence
from typing import Any

from argmax.engine.arrays import State
from argmax.plugs.attributes import attributes_of, label_of
from argmax.plugs.importing import UNKNOWN_ARGUMENTS
from argmax.plugs.settings import Plug, plug_kwargs, plug_name
from argmax.plugs.state import MadePlugs, fingerprint_of, owner_of, plug_states, set_plug_states
from argmax.training.driver.callbacks import Callback

logger = logging.getLogger(__name__)


class CallbackStates:
    """The state of the callbacks that are objects or their methods, for a checkpoint.

    A function is left out, since the variables that it closes over are its caller's. Callbacks that are alike in code
    and arguments are told apart by their order.

    Args:
        callbacks: Those that the config names, and then any others.
        names: The config's entries for the first ones.

    Attributes:
        plugs: The objects that hold the state, by names for messages.
    """

    def __init__(self, callbacks: Sequence[Callback], names: Sequence[Plug]) -> None:
        self.plugs = MadePlugs()
        self._sources: dict[str, tuple[Any, Plug | None]] = {}
        for index, wrapped in enumerate(callbacks):
            callback = inspect.unwrap(wrapped)
            owner = owner_of(callback)
            if not inspect.isfunction(owner) and hasattr(owner, "get_state") == hasattr(owner, "set_state"):
                name = f"the callback {type(owner).__qualname__}"
                earlier = sum(_without_number(key) == name for key in self.plugs)
                key = f"{name} #{earlier + 1}" if earlier else name
                self.plugs[key] = owner
                self._sources[key] = (callback, names[index] if index < len(names) else None)
        self._identities = {key: _identity(*source) for key, source in self._sources.items()}

    def get_state(self) -> State:
        """Each callback's state, with a hash of its code and arguments at the start and another of them now.

        The second finds an object that is passed again after it has changed one of its own arguments.
        """
        states = plug_states(self.plugs)
        return {
            key: {"first": self._identities[key], "latest": _identity(*source)}
            | ({"state": states[key]} if key in states else {})
            for key, source in self._sources.items()
        }

    def set_state(self, saved: State) -> None:
        """Give each state from `get_state` to its callback, if the run still has that."""
        unclaimed = dict(saved)
        claimed: State = {}
        for moment in ("first", "latest"):
            for key, identity in self._identities.items():
                matches = [old for old, entry in unclaimed.items() if entry[moment] == identity]
                if matches and key not in claimed:
                    claimed[key] = unclaimed.pop(matches[0])
        self._identities |= {key: entry["first"] for key, entry in claimed.items()}
        set_plug_states(self.plugs, {key: entry["state"] for key, entry in claimed.items() if "state" in entry})
        dropped = {_without_number(key) for key, entry in unclaimed.items() if "state" in entry}
        for key in self.plugs:
            if key not in claimed and _without_number(key) in dropped:
                logger.warning("%s starts afresh, since its code or its arguments are not those of before.", key)


def _without_number(key: str) -> str:
    return key.partition(" #")[0]


def _identity(callback: Any, entry: Plug | None) -> str:
    """A hash of a callback's code and arguments. `entry` is what the config has for it, if anything."""
    owner = owner_of(callback)
    if entry is not None and not plug_name(entry).endswith(UNKNOWN_ARGUMENTS):
        return fingerprint_of(owner, (plug_name(entry), sorted(plug_kwargs(entry).items()))).hex()
    parts: list[Any] = [label_of(owner), _arguments(owner)]
    while isinstance(callback, functools.partial):
        parts += [callback.args, sorted(callback.keywords.items())]
        callback = callback.func
    return fingerprint_of(owner, (*parts, callback.__name__ if inspect.ismethod(callback) else None)).hex()


def _arguments(owner: Any) -> list[tuple[str, Any]]:
    """The attributes that are named after an object's constructor's parameters, or all if one is kept otherwise."""
    constructor = type(owner).__init__
    parameters = list(inspect.signature(constructor).parameters)[1:] if inspect.isfunction(constructor) else []
    attributes = attributes_of(owner)
    names = [name if name in attributes else f"_{name}" for name in parameters]
    if not attributes.keys() >= set(names):
        names = sorted(attributes)
    return [(name, _in_fixed_order(attributes[name])) for name in names]


def _in_fixed_order(value: Any) -> Any:
    """A set as a sorted list, since its own order differs from one process to the next. Any other value as it is."""
    return sorted(value, key=repr) if isinstance(value, set | frozenset) else value
