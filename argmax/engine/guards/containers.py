"""The containers that a snapshot tracks: dictionaries, lists and the like, and whatever can be presented as one."""

import collections
import inspect
import itertools
import types
from collections.abc import Iterable, Mapping
from typing import Any

from argmax.engine.guards import layouts
from argmax.engine.guards.same_words import Word

MISSING = object()  # stands for an entry that does not exist
SEQUENCES = (list, set, collections.deque)


class TrackedContainer:
    """A dictionary, list, set or deque that a snapshot tracks, with the entries that it had at the time.

    Attributes:
        entries: The live container.
        keys: The keys that are tracked, or None for all of them.
        owner: The object whose attributes the entries are, if any.
        saved: The tracked entries when the snapshot was taken, by key.
        views: If all entries are tracked, what gives the live values, and the keys if there are any.
        held: What the views gave at the time, or else the saved values.
        length: How many entries were tracked.
    """

    def __init__(self, entries: Any, keys: Iterable[Any] | None = None, owner: Any = None) -> None:
        self.entries = entries
        self.keys = None if keys is None else [key for key in keys if key in entries]
        self.owner = owner
        self.saved = self.read()
        if keys is None:
            self.views = [entries] if isinstance(entries, SEQUENCES) else [entries.values(), entries.keys()]
            self.held = list(itertools.chain.from_iterable(self.views))
            self.length = len(entries)
        else:
            self.views = []
            self.held = list(self.saved.values())
            self.length = len(self.saved)

    def read(self) -> dict[Any, Any]:
        """The tracked entries as they are now. A sequence's items are keyed by index, and a set's by themselves."""
        if self.keys is not None:
            return {key: self.entries[key] for key in self.keys if key in self.entries}
        if isinstance(self.owner, type):
            return {name: member for name, member in self.entries.items() if _may_run_in_a_call(name, member)}
        if isinstance(self.entries, set):
            return {member: member for member in self.entries}
        return dict(enumerate(self.entries) if isinstance(self.entries, SEQUENCES) else self.entries)

    def is_reordered(self) -> bool:
        """Whether this is a dictionary, other than of attributes, whose keys no longer come in the same order."""
        is_whole_dict = self.keys is None and self.owner is None and isinstance(self.entries, dict)
        return is_whole_dict and list(self.entries) != list(self.saved)

    def words(self) -> list[Word]:
        """The words of memory that hold the tracked entries now. Raises UnknownLayoutError if they cannot be found."""
        if type(self.entries) is list:
            return layouts.list_words(self.entries)
        if type(self.entries) is set:
            return layouts.set_words(self.entries)
        if isinstance(self.entries, CellAsDict | AttributesAsDict):
            return self.entries.words(self.saved)
        return layouts.dict_words(self.entries, None if self.keys is None else self.saved)

    def write(self, key: Any, value: Any) -> None:
        """Set one entry of the live container, or delete the entry if `value` is `MISSING`."""
        if isinstance(self.owner, type) and value is MISSING:
            delattr(self.owner, key)
        elif isinstance(self.owner, type):
            setattr(self.owner, key, value)
        elif value is MISSING:
            del self.entries[key]
        else:
            self.entries[key] = value

    def replace(self, key: Any, old: Any, new: Any) -> None:
        """Set one entry of the live container to `new`, if it still holds `old`."""
        if self.read().get(key, MISSING) is old:
            self.write(key, new)


class CellAsDict:
    """A closure's variable, presented as a dictionary with one entry so that a snapshot can track it."""

    def __init__(self, cell: types.CellType) -> None:
        self._cell = cell

    def __contains__(self, name: str) -> bool:
        return self._cell != types.CellType()  # comparing with an empty cell never looks at the contents

    def __getitem__(self, name: str) -> Any:
        return self._cell.cell_contents

    def __setitem__(self, name: str, value: Any) -> None:
        self._cell.cell_contents = value

    def words(self, saved: Mapping[str, Any]) -> list[Word]:
        """The word of memory that holds the saved value."""
        return layouts.field_words(self._cell, saved.values())


class AttributesAsDict:
    """An object's `__slots__` and properties, presented as a dictionary so that a snapshot can track them."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __contains__(self, name: str) -> bool:
        return hasattr(self._owner, name)

    def __getitem__(self, name: str) -> Any:
        return getattr(self._owner, name, MISSING)

    def __setitem__(self, name: str, value: Any) -> None:
        object.__setattr__(self._owner, name, value)

    def words(self, saved: Mapping[str, Any]) -> list[Word]:
        """The words of memory that hold the saved attributes. Raises UnknownLayoutError if code computes any."""
        kind: Any = type(self._owner)
        are_slots = all(type(inspect.getattr_static(kind, name, None)) is types.MemberDescriptorType for name in saved)
        if kind is not types.FunctionType and not (are_slots and kind.__getattribute__ is object.__getattribute__):
            raise layouts.UnknownLayoutError
        return layouts.field_words(self._owner, saved.values())


def _may_run_in_a_call(name: str, member: Any) -> bool:
    """Whether a member of a user's class matters once an instance exists."""
    is_method = isinstance(member, types.FunctionType) and name not in ("__init__", "__post_init__", "__repr__")
    return is_method or name == "__call__" or not name.startswith(("__", "_abc_"))
