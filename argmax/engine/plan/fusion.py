"""Removes what a plan need not compute, and joins operations so that results are not written out and read back.

Each pass goes through the plan once, so the time is linear in the plan's length.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from argmax.engine.plan.formulas import relu
from argmax.engine.plan.inlining import inline
from argmax.engine.plan.operations import Convolution, Map, MatMul, Operation
from argmax.engine.plan.views import Buffer, View


def fuse(operations: list[Operation]) -> list[Operation]:
    """An equivalent plan of fewer operations."""
    return _remove_copies(_prune(inline(_remove_copies(_prune(operations)))))


def _prune(operations: list[Operation]) -> list[Operation]:
    """Drop the operations whose results nothing uses."""
    needed: set[Buffer] = set()
    kept = []
    for operation in reversed(operations):
        written = [view.buffer for view in operation.writes()]
        if not operation.overwrites or any(buffer.is_given or buffer in needed for buffer in written):
            needed.update(view.buffer for view in operation.reads())
            kept.append(operation)
    return kept[::-1]


def _remove_copies(operations: list[Operation]) -> list[Operation]:
    """Where a result is only copied, or put through a ReLU, let the operation that makes it write the copy."""
    readers = Counter(buffer for op in operations for buffer in {view.buffer for view in op.reads()})
    writers = Counter(view.buffer for op in operations for view in op.writes())
    result: list[Operation] = []
    made_at: dict[Buffer, int] = {}  # the place in `result`
    already_read: set[object] = set()  # memory that must not be written any earlier than it is
    for operation in operations:
        reads, writes = operation.reads(), operation.writes()
        already_read.update(view.buffer.memory for view in reads)
        place, joined = len(result), None
        if isinstance(operation, Map) and len(reads) == len(writes) == 1 and reads[0].buffer in made_at:
            source, target = reads[0].buffer, writes[0].buffer
            if readers[source] == writers[source] == writers[target] == 1 and target.memory not in already_read:
                joined = _write_directly(result[made_at[source]], operation)
        if joined:
            place = made_at[reads[0].buffer]
            result[place] = joined
        else:
            result.append(operation)
        if operation.overwrites and len(writes) == 1 and not writes[0].buffer.is_given:
            made_at[writes[0].buffer] = place
    return result


def _write_directly(producer: Operation, consumer: Map) -> Operation | None:
    (made,), (used,), ((target, formula),) = producer.writes(), consumer.reads(), consumer.assignments
    is_complete = made.is_whole or (isinstance(producer, Map) and producer.reduces and not made.offset)
    if not is_complete or not used.is_whole or used.layout != target.layout:
        return None
    if not target.buffer.dtype == made.buffer.dtype == np.float32:
        return None
    if formula == relu(used) and isinstance(producer, MatMul | Convolution):
        producer = replace(producer, relu=True)
    elif formula != used:
        return None

    def move(view: View) -> View:
        return replace(view, buffer=target.buffer, offset=target.offset) if view.buffer is made.buffer else view

    return producer.with_views(move)
