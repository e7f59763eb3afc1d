"""Finds the earlier work that a piece of work must wait for."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from argmax.engine.plan.views import View

T = TypeVar("T")


@dataclass(frozen=True)
class Clash(Generic[T]):
    """Two views that overlap, at least one of which is written."""

    owner: T  # of the earlier one
    earlier: View
    later: View


class Hazards(Generic[T]):
    """What has been read and written so far. It is kept by memory, so a question looks only at that memory's users."""

    def __init__(self) -> None:
        self._reads: dict[object, list[tuple[T, View, range]]] = defaultdict(list)
        self._writes: dict[object, list[tuple[T, View, range]]] = defaultdict(list)

    def add(self, owner: T, reads: Iterable[View], writes: Iterable[View]) -> None:
        for uses, views in ((self._reads, reads), (self._writes, writes)):
            for view in views:
                uses[view.buffer.memory].append((owner, view, view.span()))

    def clashes(self, reads: Sequence[View], writes: Sequence[View]) -> list[Clash[T]]:
        found = []
        for uses, views in ((self._writes, [*reads, *writes]), (self._reads, writes)):
            for view in views:
                span = view.span()
                for owner, earlier, other in uses[view.buffer.memory]:
                    if span.start < other.stop and other.start < span.stop:
                        found.append(Clash(owner, earlier, view))
        return found
