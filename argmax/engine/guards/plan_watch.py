"""The one check that a loop makes before it runs several compiled functions without calling each of them."""

from collections.abc import Iterable
from typing import Protocol

from argmax.engine.guards.guard import Guard
from argmax.engine.guards.reads import Reads


class Versioned(Protocol):
    """Something that compiled code depends on. Its `version` goes up with each change that may make the code wrong."""

    version: int


class PlanWatch:
    """Tells whether anything that some compiled functions depend on has changed since the watch was made.

    Make it when the functions are up to date, and make a new one after `holds` has been false.

    Args:
        dependencies: The functions' guards, and whatever else has a version that they depend on.
        reads: What each function's trace read.
    """

    def __init__(self, dependencies: Iterable[Versioned], reads: Iterable[Reads]) -> None:
        self._versions = [(one, one.version) for one in dict.fromkeys(dependencies)]
        self._snapshots = [(one, one.snapshot) for one, _ in self._versions if isinstance(one, Guard)]
        self._reads = list(reads)

    def holds(self) -> bool:
        """Whether nothing has changed. It changes nothing itself, and needs no device."""
        return (
            all(one.version == version for one, version in self._versions)
            and all(guard.snapshot is snapshot and snapshot.is_current() for guard, snapshot in self._snapshots)
            and not any(reads.broken() for reads in self._reads)
        )
