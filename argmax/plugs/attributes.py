"""Reads and packs the attributes of a user's object that has no `get_state`, and those of the objects that it holds."""

import collections
import contextlib
import enum
import functools
import inspect
import io
import json
import logging
import pathlib
import random
import re
import sys
import threading
import types
from typing import Any

import gymnasium
import numpy as np

from argmax.engine.arrays import State, is_array, to_numpy
from argmax.engine.chainer_loader import Link, Variable, chainer
from argmax.engine.guards.user_code import is_user_code
from argmax.plugs.objects import BOOKKEEPING
from argmax.plugs.packing import Packer

_IMMUTABLE = (bool, int, float, str, bytes, type(None), np.generic, tuple, frozenset, enum.Enum, types.MethodType)
# Values that are not saved and are not missed, since they have no state that a run depends on.
_STATELESS = (
    *(type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, functools.partial, np.ufunc, np.dtype),
    *(pathlib.PurePath, logging.Logger, io.IOBase, re.Pattern, range, slice, complex, chainer.Initializer),
    *(type(threading.Lock()), type(threading.RLock()), threading.Event),
)
_LINK_INTERNALS = {*BOOKKEEPING, *vars(chainer.Chain())}


def attributes_of(thing: Any) -> dict[str, Any]:
    """An object's attributes by name, `__slots__` too. A function's include its closure's variables, as `(name)`."""
    found = dict(getattr(thing, "__dict__", {}))
    for name, slot in _slots(thing).items():
        with contextlib.suppress(AttributeError):  # it is empty
            found[name] = slot.__get__(thing)
    for name, cell in _cells(thing).items():
        with contextlib.suppress(ValueError):  # it is empty
            found[name] = cell.cell_contents
    if isinstance(thing, Link):
        found = {name: value for name, value in found.items() if name not in _LINK_INTERNALS}
        found |= dict(_listed_links(thing))
    return found


def _listed_links(link: Link) -> list[tuple[str, Link]]:
    """The links in a `ChainList`, which are no attributes, under names such as `[0]`."""
    children = link.children() if isinstance(link, chainer.ChainList) else ()
    return [(f"[{number}]", child) for number, child in enumerate(children)]


def set_attribute(thing: Any, name: str, value: Any) -> None:
    """Set one of the entries that `attributes_of` gives, without running any of the object's code."""
    if cell := _cells(thing).get(name):
        cell.cell_contents = value
    elif slot := _slots(thing).get(name):
        slot.__set__(thing, value)
    else:
        vars(thing)[name] = value


def label_of(value: Any) -> str:
    """The `module:name` of a function or a class, or else of the value's class."""
    named: Any = value if inspect.isfunction(value) or isinstance(value, type) else type(value)
    return f"{named.__module__}:{named.__qualname__}"


def is_plain_class(kind: type) -> bool:
    """Whether an object of this class is nothing but its attributes, as one of a user's classes usually is."""
    makes_plainly = inspect.getattr_static(kind, "__new__") is vars(object)["__new__"]
    return kind is types.SimpleNamespace or (is_user_code(kind.__module__) and makes_plainly)


class AttributePacker(Packer):
    """Turns the attributes of a user's object, `plug`, into JSON values and arrays for a checkpoint.

    A value that cannot be saved leaves only its `module:name`, and an object that comes again only the name that it was
    given the first time.

    Attributes:
        seen: Each mutable object that has been met, by its name. The plug's own name is empty.
    """

    def __init__(self, plug: Any) -> None:
        self.seen: dict[str, Any] = {"": plug}
        self._names = {id(plug): ""}
        self._package = _package_of(plug)
        self._attribute = ""
        self._count = 0

    def pack_attribute(self, name: str, value: Any) -> Any:
        """Turn one attribute of the user's object into JSON values and arrays. Objects in it are named after it."""
        self._attribute = name
        self._count = 0
        try:
            return self.pack(value)
        except RecursionError:
            return {"kind": "unsaved", "label": label_of(value), "has_state": True}

    def pack(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return {"kind": "enum", "label": label_of(value), "value": self.pack(value.value)}
        if isinstance(value, _IMMUTABLE):
            return super().pack(value)
        if id(value) in self._names:
            return {"kind": "again", "of": self._names[id(value)]}
        self._count += 1
        name = f"{self._attribute}/{self._count}"
        self._names[id(value)] = name
        self.seen[name] = value
        return super().pack(value) | {"name": name}

    def pack_other(self, value: Any) -> State:
        if isinstance(value, np.random.Generator):
            return {"kind": "Generator", "state": Packer("").pack(value.bit_generator.state)}
        if isinstance(value, np.random.RandomState):
            return {"kind": "RandomState", "state": Packer("").pack(value.get_state(legacy=False))}
        if type(value) is random.Random:
            return {"kind": "Random", "state": Packer("").pack(value.getstate())}
        if isinstance(value, gymnasium.Space):
            return {"kind": "space", "random": self.pack(vars(value).get("_np_random"))}
        if isinstance(value, Variable):
            return {"kind": "variable", "values": self.pack(value.array)}
        if is_array(value) and not isinstance(value, np.ndarray | np.generic):
            return {"kind": "gpu", "array": to_numpy(value)}
        if type(value) is collections.defaultdict:
            entries: State = super().pack(dict(value))
            return entries | {"kind": "defaultdict", "factory": self.pack(value.default_factory)}
        if isinstance(value, types.MethodType):
            return {"kind": "method", "self": self.pack(value.__self__), "method": value.__name__}
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return {"kind": "named", "label": label_of(value), "items": self.pack_all(value)}
        if isinstance(value, Link) or (is_plain_class(type(value)) and not self._is_a_librarys(value)):
            attributes = {name: self.pack(part) for name, part in attributes_of(value).items()}
            return {"kind": "object", "label": label_of(value), "attributes": attributes}
        is_ours = type(value).__module__.startswith("argmax.")  # such as the agent, which is saved anyway
        return {
            "kind": "unsaved",
            "label": label_of(value),
            "has_state": not (is_ours or isinstance(value, _STATELESS)),
        }

    def _is_a_librarys(self, value: Any) -> bool:
        """Whether a value's class is from an installed package other than the user's object's. It may hold a login."""
        file = getattr(sys.modules.get(type(value).__module__), "__file__", None) or ""
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(pathlib.PurePath(file).parts)
        return is_installed and _package_of(value) != self._package


def _package_of(value: Any) -> str:
    return label_of(value).partition(":")[0].partition(".")[0]


def to_bytes(packed: Any) -> tuple[bytes, bytes]:
    """A packed value as JSON and the bytes of all its arrays, since a file holds only so many separate arrays."""
    numbers = io.BytesIO()

    def place(array: np.ndarray) -> State:
        start = numbers.tell()
        np.lib.format.write_array(numbers, array, allow_pickle=False)
        return {"@": start}

    return json.dumps(packed, default=place).encode(), numbers.getvalue()


def from_bytes(text: bytes, numbers: bytes) -> Any:
    """The packed value that `to_bytes` was given."""
    file = io.BytesIO(numbers)

    def read(entry: State) -> Any:
        if "@" not in entry:
            return entry
        file.seek(entry["@"])
        return np.lib.format.read_array(file, allow_pickle=False)

    return json.loads(text, object_hook=read)


def _slots(thing: Any) -> dict[str, Any]:
    kinds = [kind for kind in type(thing).__mro__ if "__slots__" in vars(kind)]
    return {name: part for kind in kinds for name, part in vars(kind).items() if inspect.ismemberdescriptor(part)}


def _cells(thing: Any) -> dict[str, types.CellType]:
    if not inspect.isfunction(thing):
        return {}
    return {f"({name})": cell for name, cell in zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True)}
