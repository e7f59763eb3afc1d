"""Gives a user's object back the attributes that `AttributePacker` has packed. Nothing is imported or unpickled."""

import collections
import enum
import functools
import inspect
import operator
import random
import sys
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from argmax.engine.arrays import State, array_module, is_array
from argmax.engine.chainer_loader import Link, Variable
from argmax.engine.guards.user_code import is_user_code
from argmax.plugs.attributes import attributes_of, is_plain_class, label_of, set_attribute
from argmax.plugs.packing import container, unpack

_BIT_GENERATORS = {name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")}


class NotRestorableError(Exception):
    """A user's object held something that the checkpoint cannot make, and that the newly made object lacks."""


class Restorer:
    """Restores saved attributes into a user's newly made object, in place where it can, as other code may hold them.

    Nothing changes until `commit`, so the object is restored whole or not at all.

    Args:
        known: The objects that are right as they are, by the names that a packer gave them.
    """

    def __init__(self, known: dict[str, Any]) -> None:
        self._known = dict(known)
        self._used = set(map(id, known.values()))
        self._writes: list[Callable[[], object]] = []

    def restore_attribute(self, thing: Any, name: str, packed: Any, current: Any) -> None:
        """Arrange for `commit` to set the attribute `name` of `thing`, now `current`, to the saved value `packed`.

        Raises `NotRestorableError` if that value cannot be made.
        """
        value = self._restore(packed, current)
        if value is not current or value is None:
            self._later(set_attribute, thing, name, value)

    def commit(self) -> None:
        """Make all the changes that `restore_attribute` has queued."""
        for write in self._writes:
            write()

    def _later(self, function: Callable[..., object], *arguments: Any) -> None:
        self._writes.append(functools.partial(function, *arguments))

    def _claim(self, packed: State, value: Any) -> Any:
        """Note that `value` stands for the packed object from now on, and for no other."""
        if "name" in packed:
            self._known[packed["name"]] = value
            self._used.add(id(value))
        return value

    def _restore(self, packed: Any, current: Any) -> Any:
        if not isinstance(packed, dict) or packed["kind"] in ("scalar", "bytes"):
            return unpack(packed)
        if packed["kind"] == "unsaved":
            return self._claim(packed, current if label_of(current) == packed["label"] else _function(packed["label"]))
        if id(current) in self._used:
            current = None
        match packed["kind"]:
            case "again" if packed["of"] in self._known:
                return self._known[packed["of"]]
            case "array" | "gpu":
                return self._claim(packed, self._array(packed, current))
            case "Generator" | "RandomState" | "Random":
                return self._claim(packed, self._generator(packed["kind"], unpack(packed["state"]), current))
            case "object":
                return self._object(packed, current)
            case "enum" if issubclass(kind := _class(packed["label"], current), enum.Enum):
                return kind(self._restore(packed["value"], None))
            case "named" if issubclass(kind := _class(packed["label"], current), tuple):
                return tuple.__new__(kind, self._items(packed, current))
            case "method":
                return getattr(self._restore(packed["self"], getattr(current, "__self__", None)), packed["method"])
            case "space" if isinstance(current, gymnasium.Space):
                self.restore_attribute(current, "_np_random", packed["random"], vars(current).get("_np_random"))
                return self._claim(packed, current)
            case "variable" if isinstance(current, Variable):
                values = self._restore(packed["values"], current.array)
                if values is not current.array:
                    self._later(setattr, current, "array", values)
                return self._claim(packed, current)
            case kind if "items" in packed and kind != "named":
                return self._container(packed, current)
        raise NotRestorableError

    def _array(self, packed: State, current: Any) -> Any:
        saved = packed["array"]
        fits = is_array(current) and (current.shape, current.dtype) == (saved.shape, saved.dtype)
        if fits and not isinstance(current, np.generic) and getattr(current.flags, "writeable", True):
            self._later(operator.setitem, current, ..., array_module(current).asarray(saved))
            return current
        if packed["kind"] == "gpu":
            raise NotRestorableError
        return saved

    def _generator(self, kind: str, state: Any, current: Any) -> Any:
        if kind == "Random":
            current = current if type(current) is random.Random else random.Random()
            self._later(current.setstate, state)
            return current
        if state["bit_generator"] not in _BIT_GENERATORS:
            raise NotRestorableError
        bits = _BIT_GENERATORS[state["bit_generator"]]
        if kind == "RandomState":
            current = current if isinstance(current, np.random.RandomState) else np.random.RandomState(bits())
            self._later(current.set_state, state)
            return current
        if not (isinstance(current, np.random.Generator) and type(current.bit_generator) is bits):
            current = np.random.Generator(bits())
        self._later(setattr, current.bit_generator, "state", state)
        return current

    def _object(self, packed: State, current: Any) -> Any:
        kind = _class(packed["label"], current)
        if type(current) is not kind:
            if issubclass(kind, Link) or not is_plain_class(kind):
                raise NotRestorableError
            current = kind.__new__(kind)
        self._claim(packed, current)
        now = attributes_of(current)
        for name, part in packed["attributes"].items():
            self.restore_attribute(current, name, part, now.get(name))
        return current

    def _items(self, packed: State, current: Any) -> list[Any]:
        now = dict(enumerate(current)) if isinstance(current, list | tuple | collections.deque) else {}
        return [self._restore(part, now.get(number)) for number, part in enumerate(packed["items"].values())]

    def _container(self, packed: State, current: Any) -> Any:
        empty = container(packed, (), ())
        if isinstance(empty, tuple | frozenset):
            return container(packed, (), self._items(packed, current))
        if type(current) is not type(empty) or getattr(current, "maxlen", None) != packed.get("maxlen"):
            current = empty
        self._claim(packed, current)
        if isinstance(current, dict):
            keys = [self._restore(key, None) for key in packed["keys"].values()]
            parts = zip(keys, packed["items"].values(), strict=True)
            entries = [(key, self._restore(part, current.get(key))) for key, part in parts]
            if "factory" in packed:
                factory = self._restore(packed["factory"], getattr(current, "default_factory", None))
                self._later(setattr, current, "default_factory", factory)
            self._later(current.clear)
            for key, value in entries:
                self._later(operator.setitem, current, key, value)
        else:
            items = self._items(packed, current)
            self._later(current.clear)
            self._later(current.update if isinstance(current, set) else current.extend, items)
        return current


def _loaded(label: str) -> Any:
    """What a `module:name` stands for, if its module has been imported already, and otherwise None."""
    module, _, path = label.partition(":")
    found: Any = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found


def _class(label: str, current: Any) -> Any:
    kind = type(current) if label_of(type(current)) == label else _loaded(label)
    if not isinstance(kind, type):
        raise NotRestorableError
    return kind


def _function(label: str) -> Any:
    """The user's function whose `module:name` is `label`. Raises NotRestorableError for any other unsaved object."""
    found = _loaded(label)
    if not (inspect.isfunction(found) and is_user_code(found.__module__)):
        raise NotRestorableError
    return found
