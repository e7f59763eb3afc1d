"""A record of the Python objects that a function may read, for seeing later whether any has changed.

Compiled code is right only while those stay as they were at the trace: a link's layers and attributes, and the
variables that a user's code names.
"""

import contextlib
import enum
import functools
import numbers
import sys
import threading
import types
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from argmax.engine.arrays import Array, is_array
from argmax.engine.chainer_loader import Parameter, Variable, chainer
from argmax.engine.guards.comparison import Comparison
from argmax.engine.guards.containers import MISSING, SEQUENCES, AttributesAsDict, CellAsDict, TrackedContainer
from argmax.engine.guards.user_code import is_user_code, names_in

CONSTANTS = (
    *(numbers.Number, np.generic, np.dtype, np.ufunc),
    *(str, bytes, slice, range, frozenset, enum.Enum, types.CodeType, type(None)),
)
MAX_CONTAINER_LENGTH = 1000  # a longer one is data, and looking through it before each call would cost too much
MAX_CONTAINERS = 5000  # a snapshot stops growing when it tracks this many


def is_same(now: Any, before: Any) -> bool:
    """Whether a value that was read again is the same object as before, or an equal one that cannot change."""
    if now is before:
        return True
    is_value = isinstance(before, (*CONSTANTS, types.MethodType, types.BuiltinMethodType))
    if type(now) is type(before) and type(now) in (tuple, list):  # a slice, or a shape
        return len(now) == len(before) and all(map(is_same, now, before))
    return is_value and type(now) is type(before) and bool(now == before)


def is_followed(thing: Any) -> bool:
    """Whether a snapshot that reaches this object follows all that a user's code can read from it."""
    if thing is sys.modules or isinstance(thing, threading.local):  # any import, or each thread, has other entries
        return False
    if isinstance(thing, (dict, tuple, *SEQUENCES)):
        return len(thing) <= MAX_CONTAINER_LENGTH
    if isinstance(thing, types.FunctionType | type):
        return is_user_code(thing.__module__)
    if hasattr(type(thing), "counter_names"):  # even a user's subclass of an agent has properties that change
        return False
    kinds = (chainer.Variable, chainer.Link, types.SimpleNamespace, types.MethodType, functools.partial)
    return isinstance(thing, kinds) or is_user_code(type(thing).__module__)


class Edit(NamedTuple):
    """One entry of a tracked container that differs from the snapshot. `old` or `new` may be `MISSING`."""

    container: TrackedContainer
    key: Any
    old: Any
    new: Any


class Snapshot:
    """A record of the Python objects that can be reached from `roots`, for finding or undoing later edits.

    It holds the objects themselves and not copies, so it does not see a write into an array.

    Attributes:
        containers: The containers that it tracks.
        values: Every object that a tracked entry held.
        arrays: Every array that was reached.
        parameters: Every parameter that was reached.
        partials: Every `functools.partial` that was reached.
        visited: Every object that was reached, by its `id`.
        is_complete: Whether it reached all there is to reach, which takes no more than `MAX_CONTAINERS`.
        has_user_code: Whether a class or function that a user wrote was reached.
        has_counters: Whether the user's code reads a counter, such as an agent's `updates`.
    """

    def __init__(self, roots: Collection[Any]) -> None:
        self.arrays: list[Array] = []
        self.parameters: list[Parameter] = []
        self.partials: list[Any] = []
        self.visited: dict[int, Any] = {}
        self.has_user_code = False
        self.has_counters = False
        self.containers: list[TrackedContainer] = []
        self._mentioned_names: set[str] = set()  # the globals and attributes that the user's code mentions
        self._library_objects: list[Any] = []  # only their attributes with those names are tracked
        waiting = [roots]
        while waiting and len(self.containers) < MAX_CONTAINERS:
            thing = waiting.pop()
            if id(thing) not in self.visited:
                self.visited[id(thing)] = thing
                waiting.extend(self._visit(thing))
            while self._mentioned_names and self._library_objects and not waiting:
                waiting.extend(self._visit_library_object(self._library_objects.pop()))
        self.is_complete = not waiting
        self._comparison = Comparison(self.containers)
        self.values = self._comparison.plain.values

    def is_current(self) -> bool:
        """Whether every tracked entry still holds the very same object as when the snapshot was taken."""
        return self._comparison.holds()

    def edits(self) -> list[Edit]:
        """The entries that have changed since the snapshot, except numbers and strings replaced by equal ones."""
        found: list[Edit] = []
        if self._comparison.plain.holds():
            return found
        for container in self.containers:
            now = container.read()
            for key in {**container.saved, **now}:
                old = container.saved.get(key, MISSING)
                new = now.get(key, MISSING)
                is_equal = type(old) is type(new) and isinstance(old, numbers.Number | str) and old == new
                if old is not new and not is_equal:
                    found.append(Edit(container, key, old, new))
        return found

    def entries_for_users(self) -> Iterator[tuple[TrackedContainer, Any, Any]]:
        """Yield the container, the key and the present value of each entry that a user's code may read.

        Of a library's object, those are the attributes that the code names, and any statistics that a link's
        properties could give out. A variable's array is not among them.
        """
        for container in self.containers:
            owner = container.owner
            if isinstance(owner, chainer.Variable) or isinstance(container.entries, set):
                continue
            is_users = isinstance(owner, type | types.SimpleNamespace | types.FunctionType | None)
            is_users = is_users or is_user_code(type(owner).__module__)
            for key, value in container.read().items():
                if is_users or key in self._mentioned_names or (is_persistent(owner, key) and _has_properties(owner)):
                    yield container, key, value

    def restore(self) -> None:
        """Undo the edits since the snapshot, by putting the original objects back into their containers."""
        for container in dict.fromkeys(edit.container for edit in self.edits()):
            if isinstance(container.entries, SEQUENCES):
                container.entries.clear()
                refill = container.entries.update if isinstance(container.entries, set) else container.entries.extend
                refill(container.saved.values())
                continue
            now = container.read()
            for key in {**container.saved, **now}:
                if container.saved.get(key, MISSING) is not now.get(key, MISSING):
                    container.write(key, container.saved.get(key, MISSING))

    def _track(self, entries: Any, keys: Iterable[Any] | None = None, owner: Any = None) -> Iterable[Any]:
        """Start tracking a container's entries, or only those with these `keys`, and return their values."""
        self.containers.append(TrackedContainer(entries, keys, owner))
        return self.containers[-1].saved.values()

    def _visit(self, thing: Any) -> Iterator[Any]:
        """Track the entries or attributes of one object, and yield the objects that it leads to."""
        if is_array(thing):
            self.arrays.append(thing)
        elif isinstance(thing, (dict, tuple, *SEQUENCES)):
            if is_followed(thing):
                yield from thing if isinstance(thing, tuple) else self._track(thing)
        elif isinstance(thing, chainer.Variable):
            if isinstance(thing, chainer.Parameter):
                self.parameters.append(thing)
            yield from self._track(array_holder(thing), owner=thing)
            self._track(vars(thing), ["_data"], thing)  # a move to another device replaces the holder itself
        elif isinstance(thing, chainer.UpdateRule):
            self._track(vars(thing), ["enabled"])
            for settings in (vars(thing.hyperparam), *update_hooks(thing)):
                self._track(settings)
        elif isinstance(thing, types.FunctionType):
            if is_user_code(thing.__module__):
                yield from self._visit_function(thing)
        elif isinstance(thing, types.MethodType):
            yield from (thing.__self__, thing.__func__)
        elif isinstance(thing, functools.partial):
            self.partials.append(thing)
            yield from (thing.func, thing.args, thing.keywords)
        elif isinstance(thing, property | staticmethod | classmethod):
            yield thing.fget if isinstance(thing, property) else thing.__func__
        elif isinstance(thing, type):
            if is_user_code(thing.__module__):
                self.has_user_code = True
                yield from (*self._track(vars(thing), owner=thing), *thing.__bases__)
        elif isinstance(thing, chainer.Link | types.SimpleNamespace) or is_user_code(type(thing).__module__):
            yield type(thing)
            if hasattr(thing, "__dict__"):
                yield from self._track(vars(thing), owner=thing)
            if slots := _slots_of(type(thing)):
                yield from self._track(AttributesAsDict(thing), slots, thing)
            if not isinstance(thing, chainer.Link):
                self._library_objects.append(thing)  # for what it inherits, as a subclass of an agent does
        elif hasattr(thing, "__dict__") and not isinstance(thing, types.ModuleType):
            self._library_objects.append(thing)

    def _visit_library_object(self, thing: Any) -> Iterator[Any]:
        """Track those attributes of a library's object that the user's code names, such as an agent's `steps`.

        A property may do anything when it is called, so only those in the class's `counter_names` are read.
        """
        named = sorted(self._mentioned_names)
        counters = [name for name in getattr(type(thing), "counter_names", ()) if name in self._mentioned_names]
        if counters:
            self.has_counters = True
            self._track(AttributesAsDict(thing), counters)
        if attributes := [name for name in named if name in getattr(thing, "__dict__", ())]:
            yield from self._track(vars(thing), attributes, thing)

    def _visit_function(self, function: types.FunctionType) -> Iterator[Any]:
        self.has_user_code = True
        names = names_in(function.__code__)
        self._mentioned_names.update(names)
        for value in self._track(function.__globals__, names):
            is_user_module = isinstance(value, types.ModuleType) and is_user_code(value.__name__)
            yield from self._track(vars(value), names) if is_user_module else [value]
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            yield from self._track(CellAsDict(cell), [name])
        yield from self._track(vars(function), owner=function)
        defaults = [name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)]
        # A notebook that reloads an edited module keeps each function, and gives it new code.
        yield from self._track(AttributesAsDict(function), ["__code__", *defaults], function)


@contextlib.contextmanager
def restoring(roots: Collection[Any]) -> Iterator[None]:
    """A block at whose end all that can be reached from `roots` is restored, including the contents of arrays."""
    start = Snapshot(roots)
    arrays = [(array, array.copy()) for array in start.arrays if getattr(array.flags, "writeable", True)]
    try:
        yield
    finally:
        start.restore()
        for array, values in arrays:
            array[...] = values


def update_hooks(rule: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The hooks that were added to a parameter's update rule: those that run before the update, and after it."""
    hookable = rule._hookable  # noqa: SLF001 (Chainer has no public list of the hooks)
    return hookable._pre_update_hooks, hookable._post_update_hooks  # noqa: SLF001


def array_holder(variable: Variable) -> list[Array | None]:
    """The list of one item in which Chainer keeps a variable's array. Setting `variable.array` replaces the item."""
    # No public attribute can be tracked without calling a property before each run of a plan.
    holder: list[Array | None] = variable._data  # noqa: SLF001
    return holder


def is_persistent(owner: Any, name: object) -> bool:
    """Whether `owner` is a link, and `name` is one of its persistent attributes, such as a batch statistic."""
    # Chainer has no public list of them, and `frontend.links.persistent_names` is in a package that imports this one.
    return isinstance(owner, chainer.Link) and name in owner._persistent  # noqa: SLF001


def _has_properties(link: Any) -> bool:
    """Whether a link has a property other than Chainer's, as `RunningMoments.mean` is a view of one of its arrays."""
    bases = [base for base in type(link).__mro__ if not base.__module__.startswith("chainer.")]
    return any(isinstance(member, property) for base in bases for member in vars(base).values())


def _slots_of(kind: type) -> list[str]:
    members = [pair for base in kind.__mro__ if is_user_code(base.__module__) for pair in vars(base).items()]
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]
