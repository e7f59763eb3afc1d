"""A record of the Python objects that a function may read, for seeing later whether any has changed.

A plan is right only while those stay as they were at the trace: a link's layers and attributes, and the variables
that a user's code names.
"""

import collections
import contextlib
import functools
import itertools
import numbers
import operator
import sys
import types
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from argmax.engine.arrays import Array, is_array
from argmax.engine.chainer_loader import chainer

LIBRARIES = {"argmax", "chainer", "cupy", "gymnasium", "numpy", "pandas", "scipy", *sys.stdlib_module_names}
LONGEST_CONTAINER = 1000  # a longer one is data, and looking through it before each call would cost too much
MOST_TABLES = 5000
MISSING = object()
SEQUENCES = (list, set, collections.deque)


def is_user_code(module: str | None) -> bool:
    """Whether a module of this name holds a user's code."""
    return module is None or module.partition(".")[0] not in LIBRARIES


class Table:
    """Some or all of the entries of a dictionary or of one of `SEQUENCES`, or of the attributes of `owner`."""

    def __init__(self, entries: Any, keys: Iterable[Any] | None = None, owner: Any = None) -> None:
        self.entries = entries
        self.keys = None if keys is None else [key for key in keys if key in entries]
        self.owner = owner
        self.saved = self.read()

    def read(self) -> dict[Any, Any]:
        if self.keys is not None:
            return {key: self.entries[key] for key in self.keys if key in self.entries}
        if isinstance(self.entries, set):
            return {member: member for member in self.entries}
        return dict(enumerate(self.entries) if isinstance(self.entries, SEQUENCES) else self.entries)

    def write(self, key: Any, value: Any) -> None:
        if isinstance(self.owner, type):
            setattr(self.owner, key, value)
        elif value is MISSING:
            del self.entries[key]
        else:
            self.entries[key] = value


class _Cell:
    """A closure's variable, as a dictionary with one entry."""

    def __init__(self, cell: types.CellType) -> None:
        self._cell = cell

    def __contains__(self, name: str) -> bool:
        return self._cell != types.CellType()  # comparing with an empty cell never looks at the contents

    def __getitem__(self, name: str) -> Any:
        return self._cell.cell_contents

    def __setitem__(self, name: str, value: Any) -> None:
        self._cell.cell_contents = value


class _Attributes:
    """An object's slots and properties, as a dictionary."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __contains__(self, name: str) -> bool:
        return hasattr(self._owner, name)

    def __getitem__(self, name: str) -> Any:
        return getattr(self._owner, name, MISSING)

    def __setitem__(self, name: str, value: Any) -> None:
        object.__setattr__(self._owner, name, value)


class Edit(NamedTuple):
    table: Table
    key: Any
    old: Any  # either may be MISSING
    new: Any


class Snapshot:
    """What can be reached from `roots`. It holds the objects themselves, so it does not see a write into an array.

    Attributes:
        values: Every object that an entry held.
        arrays: Every array that was reached.
        parameters: Every parameter that was reached.
        has_users_code: Whether any of it is not a library's.
        has_counters: Whether that code reads a count, such as an agent's `updates`.
    """

    def __init__(self, roots: Collection[Any]) -> None:
        self.arrays: list[Array] = []
        self.parameters: list[Any] = []
        self.has_users_code = False
        self.has_counters = False
        self._tables: list[Table] = []
        self._names: set[str] = set()  # that the user's code mentions
        self._foreign: list[Any] = []  # libraries' objects, of which only what has one of those names is recorded
        seen: dict[int, Any] = {}
        waiting = [roots]
        while waiting and len(self._tables) < MOST_TABLES:
            if id(thing := waiting.pop()) not in seen:
                seen[id(thing)] = thing
                waiting.extend(self._look_into(thing))
            while self._names and self._foreign and not waiting:
                waiting.extend(self._look_into_foreign(self._foreign.pop()))

        # What `is_current` needs, in a form that takes no Python loop: it runs before every call of a plan.
        whole = [table.entries for table in self._tables if table.keys is None]
        self._views = [entries if isinstance(entries, SEQUENCES) else entries.values() for entries in whole]
        self._partial = [table.entries for table in self._tables for _ in table.keys or ()]
        self._keys = [key for table in self._tables for key in table.keys or ()]
        self.values = self._read()

    def is_current(self) -> bool:
        """Whether every entry is still the very same object."""
        try:
            now = self._read()
        except (KeyError, ValueError):  # a name was deleted
            return False
        return len(now) == len(self.values) and all(map(operator.is_, now, self.values))

    def edits(self) -> list[Edit]:
        """What has changed. A number or a string that was replaced by an equal one has not."""
        found = []
        for table in self._tables:
            now = table.read()
            for key in {**table.saved, **now}:
                old, new = table.saved.get(key, MISSING), now.get(key, MISSING)
                is_equal = type(old) is type(new) and isinstance(old, numbers.Number | str) and old == new
                if old is not new and not is_equal:
                    found.append(Edit(table, key, old, new))
        return found

    def restore(self) -> None:
        """Put the same objects back."""
        for table in dict.fromkeys(edit.table for edit in self.edits()):
            if isinstance(table.entries, SEQUENCES):
                table.entries.clear()
                refill = table.entries.update if isinstance(table.entries, set) else table.entries.extend
                refill(table.saved.values())
                continue
            now = table.read()
            for key in {**table.saved, **now}:
                if table.saved.get(key, MISSING) is not now.get(key, MISSING):
                    table.write(key, table.saved.get(key, MISSING))

    def _read(self) -> list[Any]:
        return [*itertools.chain.from_iterable(self._views), *map(operator.getitem, self._partial, self._keys)]

    def _add(self, entries: Any, keys: Iterable[Any] | None = None, owner: Any = None) -> Iterable[Any]:
        self._tables.append(Table(entries, keys, owner))
        return self._tables[-1].saved.values()

    def _look_into(self, thing: Any) -> Iterator[Any]:
        """Record what belongs to one object, and give the objects that it leads to."""
        if is_array(thing):
            self.arrays.append(thing)
        elif isinstance(thing, (dict, tuple, *SEQUENCES)):
            if len(thing) <= LONGEST_CONTAINER:
                yield from thing if isinstance(thing, tuple) else self._add(thing)
        elif isinstance(thing, chainer.Variable):
            self.parameters += [thing] * isinstance(thing, chainer.Parameter)
            yield from self._add(thing._data, owner=thing)
        elif isinstance(thing, chainer.UpdateRule):
            self._add(vars(thing), ["enabled"])
            for settings in (vars(thing.hyperparam), *update_hooks(thing)):
                self._add(settings)
        elif isinstance(thing, types.FunctionType):
            yield from self._look_into_function(thing) if is_user_code(thing.__module__) else ()
        elif isinstance(thing, types.MethodType):
            yield from (thing.__self__, thing.__func__)
        elif isinstance(thing, functools.partial):
            yield from (thing.func, thing.args, thing.keywords)
        elif isinstance(thing, property | staticmethod | classmethod):
            yield thing.fget if isinstance(thing, property) else thing.__func__
        elif isinstance(thing, type):
            if is_user_code(thing.__module__):
                self.has_users_code = True
                names = [name for name in vars(thing) if name == "__call__" or not name.startswith("__")]
                yield from (*self._add(vars(thing), names, thing), *thing.__bases__)
        elif isinstance(thing, chainer.Link | types.SimpleNamespace) or is_user_code(type(thing).__module__):
            yield type(thing)
            yield from self._add(vars(thing), owner=thing) if hasattr(thing, "__dict__") else ()
            if slots := _slots_of(type(thing)):
                yield from self._add(_Attributes(thing), slots, thing)
            if not isinstance(thing, chainer.Link):
                self._foreign.append(thing)  # for what it inherits, as a subclass of an agent does
        elif hasattr(thing, "__dict__") and not isinstance(thing, types.ModuleType):
            self._foreign.append(thing)

    def _look_into_foreign(self, thing: Any) -> Iterator[Any]:
        """Record what the user's code names of a library's object, such as an agent's `steps`.

        A property may do anything when it is called, so only those in the class's `counter_names` are read.
        """
        named = sorted(self._names)
        counters = [name for name in getattr(type(thing), "counter_names", ()) if name in self._names]
        if counters:
            self.has_counters = True
            self._add(_Attributes(thing), counters)
        if attributes := [name for name in named if name in getattr(thing, "__dict__", ())]:
            yield from self._add(vars(thing), attributes, thing)

    def _look_into_function(self, function: types.FunctionType) -> Iterator[Any]:
        self.has_users_code = True
        names = names_in(function.__code__)
        self._names.update(names)
        for value in self._add(function.__globals__, names):
            is_users_module = isinstance(value, types.ModuleType) and is_user_code(value.__name__)
            yield from self._add(vars(value), names) if is_users_module else [value]
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            yield from self._add(_Cell(cell), [name])
        yield from (function.__defaults__, function.__kwdefaults__)


@contextlib.contextmanager
def undone(roots: Collection[Any]) -> Iterator[None]:
    """A block after which all that can be reached from `roots` is as it was, the contents of arrays too."""
    start = Snapshot(roots)
    arrays = [(array, array.copy()) for array in start.arrays if getattr(array.flags, "writeable", True)]
    try:
        yield
    finally:
        start.restore()
        for array, values in arrays:
            array[...] = values


def update_hooks(rule: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The hooks that were added to one parameter's update rule."""
    return rule._hookable._pre_update_hooks, rule._hookable._post_update_hooks


def code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    """The code, and that of the functions and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from code_objects(constant)


def names_in(code: types.CodeType) -> list[str]:
    """The globals and attributes that it mentions."""
    return list(dict.fromkeys(name for part in code_objects(code) for name in part.co_names))


def _slots_of(kind: type) -> list[str]:
    members = [pair for base in kind.__mro__ if is_user_code(base.__module__) for pair in vars(base).items()]
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]
