"""Compares tracked containers with what they held, which happens before every call of a plan and so must be quick."""

import itertools
import operator
from collections.abc import Sequence

from argmax.engine.guards import layouts
from argmax.engine.guards.containers import TrackedContainer
from argmax.engine.guards.same_words import SameWords, Word

CALLS_BEFORE_NATIVE = 64  # preparing the native comparison takes about as long as this many plain ones


class PlainComparison:
    """Compares containers with what they held, through Python's own operations but with no Python loop.

    Attributes:
        values: Every object that the containers held.
    """

    def __init__(self, containers: Sequence[TrackedContainer]) -> None:
        whole = [container for container in containers if container.keys is None]
        partial = [container for container in containers if container.keys is not None]
        self._views = [view for container in whole for view in container.views]
        self._whole = [container.entries for container in whole]
        self._lengths = [container.length for container in whole]
        self._partial = [container.entries for container in partial for _ in container.saved]
        self._keys = [key for container in partial for key in container.saved]
        self.values = [value for container in (*whole, *partial) for value in container.held]

    def holds(self) -> bool:
        """Whether every tracked entry still holds the very same object."""
        try:
            now = [*itertools.chain.from_iterable(self._views), *map(operator.getitem, self._partial, self._keys)]
        except (KeyError, ValueError):  # a name was deleted
            return False
        return list(map(len, self._whole)) == self._lengths and all(map(operator.is_, now, self.values))


class Comparison:
    """Compares containers with what they held, natively once they have stayed the same for a while.

    The native comparison looks at the words of memory that hold the entries. It can only say that nothing has changed:
    if a word differs, the plain comparison decides. That one also serves containers whose layout is not known.

    Attributes:
        plain: The comparison in Python.
    """

    def __init__(self, containers: Sequence[TrackedContainer]) -> None:
        self.plain = PlainComparison(containers)
        self._containers = containers  # which keep alive all that the words lie in, or point to
        self._native: tuple[SameWords, PlainComparison | None] | None = None  # the second is for what has no words
        self._plain_calls = 0  # since the native comparison was last prepared

    def holds(self) -> bool:
        """Whether every tracked entry still holds the very same object."""
        if self._native:
            words, rest = self._native
            if words.hold():
                return rest is None or rest.holds()
            self._native = None
        if not self.plain.holds():
            return False
        self._plain_calls += 1
        if self._plain_calls >= CALLS_BEFORE_NATIVE and layouts.is_known():
            self._plain_calls = 0
            native = self._find_words()
            self._native = native if self.plain.holds() else None  # another thread may have made an edit meanwhile
        return True

    def _find_words(self) -> tuple[SameWords, PlainComparison | None]:
        words: list[Word] = []
        rest = []
        for container in self._containers:
            try:
                words += container.words()
            except layouts.UnknownLayoutError:
                rest.append(container)
        return SameWords(list(dict.fromkeys(words))), PlainComparison(rest) if rest else None
