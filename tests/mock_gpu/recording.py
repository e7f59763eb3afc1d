"""A graph that is being recorded, from one stream or from several."""

import threading
from collections.abc import Callable
from typing import NamedTuple


class Operation(NamedTuple):
    name: str
    work: Callable
    after: frozenset  # the numbers of all that must be done first
    depth: int  # of the longest chain that ends with it
    workspace: int | None


class Recording:
    def __init__(self, stream, faults):
        self.behind = {stream: set()}  # for each stream that has joined, what its next operation comes after
        self.thread = threading.get_ident()
        self._stream = stream
        self._faults = faults
        self._operations = []

    def add(self, name, work, stream, workspace):
        after = frozenset(self.behind[stream])
        operations = self._operations
        if workspace and any(op.workspace == workspace and n not in after for n, op in enumerate(operations)):
            self._faults.append("two products that may run at once share a workspace")
        self.behind[stream].add(len(operations))
        depth = 1 + max((operations[n].depth for n in after), default=0)
        operations.append(Operation(name, work, after, depth, workspace))

    def finish(self):
        """The operations, as far from their recorded order as they may go, so that a missing dependency shows."""
        if len(self.behind[self._stream]) < len(self._operations):
            self._faults.append("a recording ended with work on a stream that had not joined it again")
        done = {}
        waiting = dict(enumerate(self._operations))
        while waiting:
            number = max(n for n, op in waiting.items() if op.after <= done.keys())
            done[number] = waiting.pop(number)
        return [*done.values()]
