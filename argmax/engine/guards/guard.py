"""Notices what a user has done to links and functions between two calls."""

from collections.abc import Callable, Collection
from typing import Any

from argmax.engine.arrays import array_module, is_array, to_numpy
from argmax.engine.chainer_loader import chainer
from argmax.engine.guards.snapshots import Edit, Snapshot


class Guard:
    """Keeps a snapshot of what `roots()` gives up to date.

    Attributes:
        version: Goes up with each change that may make a plan wrong.
    """

    def __init__(self, roots: Callable[[], Collection[Any]], on_edit: Callable[[], None] = lambda: None) -> None:
        self._roots = roots
        self._on_edit = on_edit
        self.snapshot = Snapshot(roots())
        self.version = 0

    def notice(self) -> None:
        """Take in any edits. It costs a few microseconds if there are none."""
        if self.snapshot.is_current():
            return
        if [edit for edit in self.snapshot.edits() if not _adopt(edit)]:
            self._on_edit()
            self.version += 1
        self.snapshot = Snapshot(self._roots())

    def renew(self) -> None:
        """Start afresh after changes of our own, to the roots or to where the arrays lie."""
        old, self.snapshot = self.snapshot, Snapshot(self._roots())
        self.version += [id(array) for array in old.arrays] != [id(array) for array in self.snapshot.arrays]

    def accept(self, matters: bool) -> None:
        """Let pass what a function itself has just changed. `matters` says whether other plans may have read it."""
        if not self.snapshot.is_current():
            self.snapshot = Snapshot(self._roots())
            self.version += matters


def _adopt(edit: Edit) -> bool:
    """After `link.W.array = new`, take the new values and put the old array back, which plans go on reading."""
    owner = edit.table.owner
    is_weights = isinstance(owner, chainer.Parameter) or (
        isinstance(owner, chainer.Link) and edit.key in owner._persistent
    )
    if not (is_weights and is_array(edit.old) and is_array(edit.new) and edit.old.shape == edit.new.shape):
        return False
    edit.old[...] = array_module(edit.old).asarray(to_numpy(edit.new))
    setattr(owner, "array" if isinstance(owner, chainer.Parameter) else edit.key, edit.old)
    return True
