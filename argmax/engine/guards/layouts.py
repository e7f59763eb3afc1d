"""Finds the words of memory in which CPython keeps a container's entries, so that native code can watch them.

This is the only code that knows how CPython lays out its objects. It only reads, and takes three precautions:

- `is_known` admits only the versions whose layouts are written down here, and first tries them on objects of its own.
- Each word that is found must hold the `id` of the very object that Python says is there.
- Memory outside the object itself is read only after the words that point to it, and that give its size. The lists
  that the functions return are in that order too. Whoever watches them must keep the object and its entries alive.

A function that cannot vouch for its result raises `UnknownLayoutError`.
"""

import collections
import functools
import gc
import sys
import sysconfig
import types
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from argmax.engine.guards.same_words import SameWords, Word, read_words

NEWEST_KNOWN = (3, 14)
WORD = 8  # bytes
OBJECT_HEADER = 2  # words: the count of references, and the type
KEYS_HEADER = 4  # words of a dictionary's table of keys: references; sizes, kind and version; free and used entries
GENERAL_KEYS = 0  # the kind of table whose entries have a hash before the key and the value
VALUES_HEADER = 1 if sys.version_info >= (3, 13) else 0  # words before the values of a dictionary with shared keys
_SIZES = {object: 16, list: 40, dict: 48, set: 200, types.CellType: 24}  # bytes


class UnknownLayoutError(Exception):
    """The words that hold an object's entries could not be found."""


def list_words(items: list[Any]) -> list[Word]:
    """The words that hold a list's length and its items."""
    length, pointer, _ = _fields(items)
    words = _read(pointer[1], length[1], [length, pointer])
    _require([value for _, value in words] == [id(item) for item in items])
    return [length, pointer, *words]


def set_words(members: set[Any]) -> list[Word]:
    """The words that hold a set's size and its members."""
    _, size, mask, pointer, *_ = _fields(members)
    _require(size[1] == len(members))
    table = _read(pointer[1], 2 * (mask[1] + 1), [mask, pointer])  # each entry is a member and its hash
    return [size, mask, pointer, *_holding(table[::2], members)]


def dict_words(entries: Any, keys: Collection[Any] | None = None) -> list[Word]:
    """The words that hold a dictionary's size and its entries, or only the entries with these `keys`.

    `entries` may also be what `vars` gives for a class.
    """
    if type(entries) is types.MappingProxyType:
        (entries,) = gc.get_referents(entries)
    is_in_order = type(entries) is collections.OrderedDict and len(entries) < 2  # it keeps its order elsewhere
    _require(type(entries) in (dict, collections.defaultdict) or is_in_order)
    items = [item for item in list(entries.items()) if keys is None or item[0] in keys]
    size, _, table, values = _read(id(entries) + WORD * OBJECT_HEADER, 4)
    _require(size[1] == len(entries))
    words = [size] if keys is None else []
    if not items:
        return words
    _, shape, _, used = _read(table[1], KEYS_HEADER, [table])
    _, log2_index_bytes, kind, *_ = shape[1].to_bytes(WORD, sys.byteorder)
    stride = 3 if kind == GENERAL_KEYS else 2
    rows = _read(table[1] + WORD * KEYS_HEADER + 2**log2_index_bytes, stride * used[1], [table, shape, used])
    key_words = rows[stride - 2 :: stride]
    positions = {word[1]: position for position, word in enumerate(key_words)}
    _require(all(id(key) in positions for key, _ in items))
    places = [positions[id(key)] for key, _ in items]
    if values[1]:  # the instances of a class share a table of keys, which only ever grows, and each has its own values
        words += [table, values]
        value_words = _read(values[1] + WORD * VALUES_HEADER, max(places) + 1, [table, values])
    else:
        words += [table, values, shape, *(key_words[place] for place in places)]
        value_words = rows[stride - 1 :: stride]
    _require([value_words[place][1] for place in places] == [id(value) for _, value in items])
    return words + [value_words[place] for place in places]


def field_words(owner: Any, values: Iterable[Any]) -> list[Word]:
    """The words of the object itself that hold these values, as a function holds its code, or a slot its value."""
    _require(type(owner).__itemsize__ == 0)
    return _holding(_fields(owner), values)


@functools.cache
def is_known() -> bool:
    """Whether this interpreter lays out its objects as the functions here assume."""
    is_cpython = sys.implementation.name == "cpython" and sys.version_info[:2] <= NEWEST_KNOWN
    if not is_cpython or sysconfig.get_config_var("Py_GIL_DISABLED") or sys.maxsize < 2**32:
        return False
    if any(kind.__basicsize__ != size for kind, size in _SIZES.items()):
        return False
    try:
        return _sees_changes()
    except (UnknownLayoutError, OSError):  # the system may forbid new machine code
        return False


def _sees_changes() -> bool:
    """Whether the words of one object of each kind hold until an entry is replaced, and no longer."""

    class Instance:
        first: object
        second: object

    instance = Instance()
    instance.first = 1
    instance.second = 2
    named = {"first": 1, "second": 2}
    numbered = {1: 1, 2: 2}
    items = [1, 2]
    members = {1, 2}
    cell = types.CellType(2)
    trials: list[tuple[list[Word], Callable[[], object]]] = [
        (dict_words(vars(instance)), lambda: setattr(instance, "second", 3)),
        (dict_words(named), lambda: named.update(second=3)),
        (dict_words(numbered, [2]), lambda: numbered.update({2: 3})),
        (list_words(items), items.reverse),
        (set_words(members), lambda: members.symmetric_difference_update({2, 3})),
        (field_words(cell, [2]), lambda: setattr(cell, "cell_contents", 3)),
    ]
    for words, change in trials:
        same = SameWords(words)
        held_before = same.hold()
        change()
        if same.hold() or not held_before:
            return False
    return True


def _fields(thing: Any) -> list[Word]:
    """The words of the object itself, after its header."""
    return _read(id(thing) + WORD * OBJECT_HEADER, type(thing).__basicsize__ // WORD - OBJECT_HEADER)


def _holding(words: Sequence[Word], values: Iterable[Any]) -> list[Word]:
    """Those of the words that hold one of the values, each of which must be in some word."""
    identities = {id(value) for value in values}
    found = [word for word in words if word[1] in identities]
    _require({value for _, value in found} == identities)
    return found


def _read(address: int, count: int, provided: Sequence[Word] = ()) -> list[Word]:
    words = read_words(address, count, provided)
    if words is None:  # another thread has just changed the object
        raise UnknownLayoutError
    return words


def _require(condition: bool) -> None:
    if not condition:
        raise UnknownLayoutError
