"""The one check that a loop makes before it runs several compiled functions without calling each of them."""

from collections.abc import Iterable
from typing import Protocol

from argmax.engine.guards.comparison import Comparison
from argmax.engine.guards.containers import AttributesAsDict, TrackedContainer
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
        previous: An earlier watch. Its comparison, which is costly to make native, is kept if it still fits.

    Attributes:
        comparison: Of the versions, and of all that the guards track.
    """

    def __init__(
        self, dependencies: Iterable[Versioned], reads: Iterable[Reads], previous: "PlanWatch | None" = None
    ) -> None:
        self.dependencies: list[Versioned] = list(dict.fromkeys(dependencies))
        self._reads = [one for one in reads if one.assumptions]
        if previous and previous.dependencies == self.dependencies and previous.comparison.holds():
            self.comparison: Comparison = previous.comparison
        else:
            self.comparison = Comparison([part for one in self.dependencies for part in _containers_of(one)])

    def holds(self) -> bool:
        """Whether nothing has changed. It changes nothing itself, and needs no device."""
        for reads in self._reads:
            if reads.broken():
                return False
        return self.comparison.holds()


def _containers_of(dependency: Versioned) -> list[TrackedContainer]:
    attributes = vars(dependency) if "version" in vars(dependency) else AttributesAsDict(dependency)
    own = TrackedContainer(attributes, ["version", "snapshot"])
    return [own, *dependency.snapshot.containers] if isinstance(dependency, Guard) else [own]
