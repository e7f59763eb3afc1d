"""Finds data hazards: the earlier work that a piece of work must wait for, because both use the same memory."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from argmax.engine.plan.views import View

T = TypeVar("T")


@dataclass(frozen=True)
class Hazard(Generic[T]):
    """A data hazard: two views that overlap, at least one of which is written."""

    owner: T  # the piece of work that uses `earlier`
    earlier: View
    later: View


class Hazards(Generic[T]):
    """A record of the views that earlier work has read and written, for finding what later work must wait for.

    The record is kept by block of memory, so a query looks only at the users of the same block.
    """

    def __init__(self) -> None:
        self._reads: dict[object, list[tuple[T, View, range]]] = defaultdict(list)
        self._writes: dict[object, list[tuple[T, View, range]]] = defaultdict(list)

    def add(self, owner: T, reads: Iterable[View], writes: Iterable[View]) -> None:
        """Record that the piece of work called `owner` reads and writes these views."""
        for uses, views in ((self._reads, reads), (self._writes, writes)):
            for view in views:
                uses[view.buffer.memory].append((owner, view, view.span()))

    def clashes(self, reads: Sequence[View], writes: Sequence[View]) -> list[Hazard[T]]:
        """The hazards between the recorded work and new work that reads and writes these views."""
        found = []
        for uses, views in ((self._writes, [*reads, *writes]), (self._reads, writes)):
            for view in views:
                span = view.span()
                for owner, earlier, earlier_span in uses[view.buffer.memory]:
                    if span.start < earlier_span.stop and earlier_span.start < span.stop:
                        found.append(Hazard(owner, earlier, view))
        return found
