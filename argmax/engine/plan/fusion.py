"""Removes what a plan need not compute, and joins operations so that results are not written out and read back."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from argmax.engine.plan.formulas import relu
from argmax.engine.plan.operations import Convolution, Map, MatMul, Operation
from argmax.engine.plan.views import Buffer, View

Slots = list[Operation | None]  # removed operations leave a hole, so that the rest keep their pass


def fuse(forward: list[Operation], backward: list[Operation]) -> tuple[list[Operation], list[Operation]]:
    """The passes are fused as one list, because the backward pass decides which forward results must be kept."""
    slots: Slots = [*forward, *backward]
    _prune(slots)
    while _join_one_pair(slots):
        pass
    return list(filter(None, slots[: len(forward)])), list(filter(None, slots[len(forward) :]))


def _prune(slots: Slots) -> None:
    needed: set[Buffer] = set()
    for index, operation in reversed(list(enumerate(slots))):
        assert operation is not None
        written = [view.buffer for view in operation.writes()]
        if not operation.overwrites or any(buffer.array is not None or buffer in needed for buffer in written):
            needed.update(view.buffer for view in operation.reads())
        else:
            slots[index] = None


def _join_one_pair(slots: Slots) -> bool:
    """Find a temporary that one operation makes and one map uses, and join the two."""
    readers: dict[Buffer, set[int]] = defaultdict(set)
    writers: dict[Buffer, set[int]] = defaultdict(set)
    for index, operation in enumerate(slots):
        for view in operation.reads() if operation else ():
            readers[view.buffer].add(index)
        for view in operation.writes() if operation else ():
            writers[view.buffer].add(index)
    for buffer, indices in writers.items():
        if buffer.array is not None or len(indices) != 1 or len(readers[buffer]) != 1:
            continue
        first, second = min(indices), min(readers[buffer])
        producer, consumer = slots[first], slots[second]
        if not (producer and producer.overwrites and isinstance(consumer, Map) and producer.writes()[0].is_whole):
            continue
        target = consumer.writes()[0]
        if len(writers[target.buffer]) == 1 and (joined := _write_directly(producer, consumer)):
            slots[first], slots[second] = joined, None
            return True
        if joined := _inline(producer, consumer):
            slots[first], slots[second] = None, joined
            return True
    return False


def _write_directly(producer: Operation, consumer: Map) -> Operation | None:
    """If the map only copies the result, or applies a ReLU that the producer can, let the producer write its target."""
    (made,), (used, *_), ((target, formula),) = producer.writes(), consumer.reads(), consumer.assignments
    if used.buffer is not made.buffer or not used.is_whole or used.layout != target.layout:
        return None
    if target.buffer.dtype != np.float32:
        return None
    if formula == relu(used) and isinstance(producer, MatMul | Convolution):
        producer = replace(producer, relu=True)
    elif formula != used:
        return None

    def move(view: View) -> View:
        return replace(view, buffer=target.buffer, offset=target.offset) if view.buffer is made.buffer else view

    return producer.with_views(move)


def _inline(producer: Operation, consumer: Map) -> Map | None:
    """Put one map's formula in the place of its result in another's."""
    if not isinstance(producer, Map) or producer.sums:
        return None
    ((made, formula),) = producer.assignments
    uses = [view for view in consumer.reads() if view.buffer is made.buffer]
    if any(view.shape != made.shape or view.layout != made.layout or view.offset for view in uses):
        return None
    ((target, outer),) = consumer.assignments
    return Map(consumer.shape, ((target, outer.substitute(lambda view: formula if view in uses else view)),))
