"""The guard that notices what a user has done to links and functions between two calls of a compiled function."""

from collections.abc import Callable, Collection

from argmax.engine.arrays import array_module, is_array, to_numpy
from argmax.engine.chainer_loader import chainer
from argmax.engine.guards.reads import current_reads
from argmax.engine.guards.snapshots import Edit, Snapshot, is_persistent


class Guard:
    """Detects edits to the Python objects that can be reached from `roots()`, by comparing them with a snapshot.

    `on_edit` is called after an edit that may make compiled code wrong.

    Attributes:
        snapshot: The latest record of those objects.
        version: A number that goes up with each change that may make compiled code wrong.
    """

    def __init__(self, roots: Callable[[], Collection[object]], on_edit: Callable[[], None] = lambda: None) -> None:
        self._roots = roots
        self._on_edit = on_edit
        self.snapshot = Snapshot(roots())
        self.version = 0

    def check(self) -> None:
        """Check the guarded objects for edits, and increase `version` if any may make compiled code wrong.

        The check costs less than a microsecond if nothing has changed. It is skipped during a trace, when some of the
        objects are replaced by proxies.
        """
        if self.snapshot.is_current() or current_reads():
            return
        absorbed = [_absorb_new_array(edit) for edit in self.snapshot.edits()]
        if not all(absorbed) or any(container.is_reordered() for container in self.snapshot.containers):
            self._on_edit()
            self.version += 1
        self.snapshot = Snapshot(self._roots())

    def refresh(self) -> None:
        """Take a new snapshot after Argmax itself has changed the roots or moved their arrays.

        `version` goes up only if the arrays are other ones than before.
        """
        old = self.snapshot
        self.snapshot = Snapshot(self._roots())
        if [id(array) for array in old.arrays] != [id(array) for array in self.snapshot.arrays]:
            self.version += 1

    def accept_changes(self, invalidates_plans: bool) -> None:
        """Take a new snapshot if the running function itself has just changed the guarded objects.

        `invalidates_plans` says whether other compiled functions may have read what changed. If so, a change also
        increases `version`, so that they are compiled again.
        """
        if not self.snapshot.is_current():
            self.snapshot = Snapshot(self._roots())
            if invalidates_plans:
                self.version += 1


def _absorb_new_array(edit: Edit) -> bool:
    """Handle an edit like `link.W.array = new` without compiling again, and return whether that was possible.

    The new values are copied into the old array, which compiled code goes on reading, and the old array is put back.
    """
    owner = edit.container.owner
    is_weights = isinstance(owner, chainer.Parameter) or is_persistent(owner, edit.key)
    if not (is_weights and is_array(edit.old) and is_array(edit.new) and edit.old.shape == edit.new.shape):
        return False
    edit.old[...] = array_module(edit.old).asarray(to_numpy(edit.new))
    setattr(owner, "array" if isinstance(owner, chainer.Parameter) else edit.key, edit.old)
    return True
