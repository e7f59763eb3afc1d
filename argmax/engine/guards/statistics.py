"""Running statistics: the arrays of a user's objects that a compiled function writes, as `self.mean += ...` does.

A trace takes a user's array to stay the same, unless it knows it for a statistic. So a call that turns out to write one
is traced again, with each read and each write of that array as function nodes.
"""

from collections.abc import Iterable

import numpy as np

from argmax.engine.arrays import Array, allocation, is_array
from argmax.engine.chainer_loader import chainer
from argmax.engine.guards.snapshots import Edit

CURE = (
    "A plug may keep running statistics in float32 arrays of its own: make them with add_persistent in `__init__`, and "
    "write them with `+=` or `[...] =`"
)


class Statistics:
    """The arrays that a traced call may write, and those that it is known to.

    Attributes:
        written: The blocks of memory that the call writes, by `allocation`. Other traces of it add to them.
        replaced: Those of them that it does not write in place, but replaces by new arrays.
        suspects_all: Whether every array that may be written counts as a statistic, in a trace to find those that are.
    """

    def __init__(self, arrays: Iterable[Array] = ()) -> None:
        self._writable = {allocation(array) for array in arrays if array.dtype == np.float32}
        self.written: set[int] = set()
        self.replaced: set[int] = set()
        self.suspects_all = False

    def __len__(self) -> int:
        return len(self._writable)

    def may_write(self, array: Array) -> bool:
        """Whether the array is one that may be written, or a view of one."""
        return array.dtype == np.float32 and allocation(array) in self._writable

    def is_written(self, array: Array) -> bool:
        """Whether the array is known to be a statistic, or a view of one."""
        return allocation(array) in (self._writable if self.suspects_all else self.written)

    def is_replacement(self, edit: Edit) -> bool:
        """Whether an edit like `self.mean = 0.9 * self.mean + ...` can be done as a write into the old array."""
        old = edit.old
        new = edit.new
        if not (isinstance(edit.container.owner, chainer.Link) and is_array(old) and is_array(new)):
            return False
        is_alike = (old.shape, old.dtype, old.__class__) == (new.shape, new.dtype, new.__class__)
        return is_alike and old.ndim > 0 and self.may_write(old)
