"""The attributes of a link or a head that have changed since it was made, so that a file can bring them back.

A config says how an object is made, and the weights say what it has learned. These edits are the rest of it.
"""

import contextlib
import functools
import json
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from argmax.engine.arrays import is_array
from argmax.engine.chainer_loader import chainer
from argmax.engine.frontend.links import persistent_names
from argmax.engine.guards.snapshots import MAX_CONTAINER_LENGTH
from argmax.engine.guards.user_code import is_user_code
from argmax.plugs.objects import BOOKKEEPING, name_of

Edits = dict[str, str]
"""Values as JSON text, by their paths, such as `torso/scale`. Each is a pair of a kind and its contents."""

_CODE = "code"  # the kind of a value that a file can name, but not make
_ABSENT = json.dumps(["absent", None])
_UNTRACKED = json.dumps(["untracked", None])  # an array, which is saved with the weights, or a container's own entry
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple)}
_FUNCTIONS = {name: f for name, f in vars(chainer.functions).items() if isinstance(f, types.FunctionType)}
_FUNCTION_NAMES = {function: name for name, function in _FUNCTIONS.items()}


class EditTracker:
    """Remembers an object's attributes as it was made, and finds or repeats the changes in it and in its copies.

    With `has_weights`, arrays are left out, since they are saved with the weights.
    """

    def __init__(self, root: Any, has_weights: bool = True) -> None:
        self._has_weights = has_weights
        self._original = self._values(root)
        self._restored: set[str] = set()  # these stay edits, even if the object already had them when it came here

    def find(self, root: Any) -> Edits:
        """The attributes within `root` that are not what they were at first, as JSON text by their paths."""
        now = self._values(root)
        found = {path: now.get(path, _ABSENT) for path in sorted(now.keys() | self._original.keys())}
        return {
            path: value
            for path, value in found.items()
            if value != self._original.get(path, _ABSENT) or path in self._restored
            if value != _UNTRACKED and (value != _ABSENT or self._original.get(path) != _UNTRACKED)
        }

    def plain_attributes(self, root: Any) -> Edits:
        """Every plain attribute within `root`, changed or not, but for those of Argmax's own classes."""
        found = list(self._walk(root))
        ours = {path for path, thing, _ in found if type(thing).__module__.startswith("argmax.")}
        plain = {path: json.dumps(value) for path, _, value in found if value and path.rpartition("/")[0] not in ours}
        return {path: value for path, value in plain.items() if value != _UNTRACKED}

    def restore(self, root: Any, edits: Mapping[str, str]) -> list[str]:
        """Make `root` as it was when `find` gave these edits, and return the paths where that was not possible.

        Nothing is imported, and only plain values and Chainer's functions are set.
        """
        wanted = {path: self._original.get(path, _ABSENT) for path in self.find(root)} | dict(edits)
        now = self._values(root)
        changes = {path: value for path, value in wanted.items() if value != now.get(path, _ABSENT)}
        holders = {path: thing for path, thing, value in self._walk(root) if value is None} if changes else {}
        for path, value in changes.items():
            parent, _, name = path.rpartition("/")
            if parent in holders:
                with contextlib.suppress(AttributeError, KeyError, IndexError, TypeError, ValueError):
                    _set(holders[parent], name, value, now.get(path, _ABSENT))
        now = self._values(root) if changes else now
        lost = [path for path, value in edits.items() if value != now.get(path, _ABSENT)]
        self._restored |= edits.keys() - lost
        return replaced_code({path: edits[path] for path in lost}) or lost  # the rest lies within or beside such code

    def _values(self, root: Any) -> Edits:
        return {path: json.dumps(value or _label(thing)) for path, thing, value in self._walk(root) if path}

    def _walk(self, root: Any) -> Iterator[tuple[str, Any, list[Any] | None]]:
        """Visit every attribute and item within a link or a head, at any depth.

        Each comes as its path, its value, and that value as a `[kind, contents]` pair for JSON. The pair is None for a
        value that is not plain, whose own attributes or items follow.
        """
        seen = set()
        waiting = [("", root)]
        for path, thing in waiting:
            if isinstance(thing, chainer.Variable) or (self._has_weights and is_array(thing)):
                yield path, thing, json.loads(_UNTRACKED)
                continue
            try:
                yield path, thing, _packed(thing, with_arrays=not self._has_weights)
            except TypeError:
                yield path, thing, None
                if id(thing) not in seen:
                    seen.add(id(thing))
                    entries = _entries(thing, is_root=thing is root)
                    if isinstance(thing, chainer.Link) and self._has_weights:
                        entries = {key: part for key, part in entries.items() if key not in persistent_names(thing)}
                    waiting += [(f"{path}/{key}".lstrip("/"), part) for key, part in entries.items()]


def replaced_code(edits: Mapping[str, str]) -> list[str]:
    """The paths among these edits that have a layer, a function or another object that a file cannot make."""
    return [path for path, value in edits.items() if value.startswith(f'["{_CODE}"')]


def pack_attributes(attributes: Mapping[str, Any]) -> Edits:
    """Attributes as JSON text, by name. One that is not a plain value leaves only the name of its class."""
    packed = {}
    for name, value in attributes.items():
        try:
            packed[name] = json.dumps(_packed(value, with_arrays=True))
        except TypeError:
            packed[name] = json.dumps([_CODE, name_of(value)])
    return packed


def unpack_attributes(packed: Mapping[str, str]) -> dict[str, Any]:
    """The plain values among the attributes that `pack_attributes` was given."""
    attributes = {}
    for name, text in packed.items():
        with contextlib.suppress(KeyError, IndexError, TypeError, ValueError):
            attributes[name] = _unpacked(*json.loads(text))
    return attributes


def _entries(thing: Any, is_root: bool = False) -> dict[Any, Any]:
    """The parts of a link, a container or a user's object, by name, key or index."""
    if isinstance(thing, dict | list | tuple):
        is_data = len(thing) > MAX_CONTAINER_LENGTH
        return {} if is_data else dict(thing if isinstance(thing, dict) else enumerate(thing))
    if isinstance(thing, chainer.Link):
        is_list = isinstance(thing, chainer.ChainList) and not isinstance(thing, chainer.Sequential)
        own = {name: part for name, part in vars(thing).items() if _is_own(name)}
        return own | (dict(enumerate(thing.children())) if is_list else {})
    is_followed = is_root or isinstance(thing, types.SimpleNamespace) or is_user_code(type(thing).__module__)
    if not is_followed or isinstance(thing, type) or hasattr(type(thing), "counter_names"):
        return {}
    slots = [name for kind in type(thing).__mro__ for name in vars(kind).get("__slots__", ()) if _is_own(name)]
    return {name: getattr(thing, name) for name in slots if hasattr(thing, name)} | getattr(thing, "__dict__", {})


def _is_own(name: str) -> bool:
    """Whether an attribute is the object's own, and not one in which Python, Chainer or the engine keeps its books."""
    return not (name in BOOKKEEPING or name == "_children" or name.startswith(("__", "_loose_")) or "/" in name)


def _label(thing: Any) -> list[Any]:
    """What stands for a thing that is not plain. It changes if other code, or a layer of another size, replaces it."""
    if isinstance(thing, dict | list | tuple):
        return list(json.loads(_UNTRACKED))
    label = name_of(thing.func if isinstance(thing, functools.partial) else thing)
    if isinstance(thing, types.FunctionType) and "<" in label:
        label += f", line {thing.__code__.co_firstlineno}"
    if isinstance(thing, chainer.Link):
        label += "".join(f", {vars(thing)[name]} wide" for name in ("out_size", "out_channels") if name in vars(thing))
    return [_CODE, label]


def _packed(value: Any, with_arrays: bool) -> list[Any]:
    """A plain value as its kind and its contents, for JSON. Raises TypeError for any other value."""
    if value is None or type(value) in (bool, int, float, str):
        return ["plain", value]
    is_numpy = isinstance(value, np.generic) or (with_arrays and isinstance(value, np.ndarray))
    if is_numpy and value.dtype.kind in "biuf" and value.size <= MAX_CONTAINER_LENGTH:
        return ["array" if isinstance(value, np.ndarray) else "scalar", [value.dtype.name, value.tolist()]]
    if isinstance(value, types.FunctionType) and value in _FUNCTION_NAMES:
        return ["function", _FUNCTION_NAMES[value]]
    if type(value) is functools.partial and not value.args:
        return ["partial", _packed((value.func, value.keywords), with_arrays)]
    if type(value) in (list, tuple, dict) and len(value) <= MAX_CONTAINER_LENGTH:
        parts = value.items() if isinstance(value, dict) else value
        with contextlib.suppress(RecursionError):  # a container that holds itself is not plain
            return [type(value).__name__, [_packed(part, with_arrays) for part in parts]]
    raise TypeError(f"a {type(value).__name__} is not a plain value")


def _unpacked(kind: str, contents: Any) -> Any:
    """The value that `_packed` gave this form. Raises KeyError, TypeError or ValueError if there is none."""
    match kind:
        case "plain":
            return contents
        case "array" | "scalar" if np.dtype(contents[0]).kind in "biuf":
            array = np.array(contents[1], contents[0])
            return array if kind == "array" else array[()]
        case "function":
            return _FUNCTIONS[contents]
        case "partial":
            function, keywords = _unpacked(*contents)
            return functools.partial(function, **keywords)
        case "dict":
            return dict(_unpacked(*entry) for entry in contents)
    return _SEQUENCES[kind](_unpacked(*part) for part in contents)


def _set(holder: Any, name: str, text: str, present: str) -> None:
    """Set the attribute or item `name` of the object `holder` to the value that the JSON `text` stands for.

    `present` is the JSON text of the value that is there now.
    """
    entries = _entries(holder, is_root=True)
    key = next((key for key in entries if str(key) == name), name)
    old = entries.get(key)
    is_container = isinstance(holder, dict | list)
    if present == _ABSENT and (key in entries or not _is_own(name)):
        return  # it is a weight, or no attribute of the object's own
    if not (key in entries or is_container or is_user_code(type(holder).__module__)) and hasattr(holder, name):
        return  # a built-in class's methods stay as they are
    if isinstance(old, chainer.Link) and any(True for _ in old.params()):
        return  # the weights of a layer that has been taken out decide whether the file fits
    if text == _ABSENT:
        holder.pop(key) if is_container else delattr(holder, name)  # type: ignore[arg-type,unused-ignore]
        return
    value = _unpacked(*json.loads(text))
    if isinstance(holder, list) and name == str(len(holder)):
        holder.append(value)
    elif is_container:
        holder[key] = value
    else:
        if isinstance(old, chainer.Link):
            delattr(holder, name)  # so that its parent no longer counts it as a child
        object.__setattr__(holder, name, value)
