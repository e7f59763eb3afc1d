"""Fuses elementwise operations (maps), by putting one's formula in the place of its result in later ones."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from argmax.engine.plan.formulas import Call, Formula, subformulas
from argmax.engine.plan.operations import Map, Operation
from argmax.engine.plan.views import Buffer, View

LARGEST_FORMULA = 64  # nodes in a map's formulas: a limit keeps kernels small, and the time for each map bounded
RECOMPUTE_RATIO = 8  # a result this many times larger than its operands is cheaper to recompute than to store
COSTLY_FUNCTIONS = {"exp", "log", "tanh", "cos", "sin", "power", "splitmix"}


@dataclass
class _Definition:
    """The elementwise operation that computes a temporary buffer, with the facts that decide whether to inline it."""

    operation: Map  # in its simplified form
    place: int  # the map's index in the plan
    node_count: int  # of the map's formula
    is_cheap: bool  # whether each reader of the temporary may compute it again


def inline(operations: list[Operation]) -> list[Operation]:
    """Replace reads of temporary buffers by the formulas that compute them, wherever that is safe and pays.

    The operations that the formulas came from stay in the list, and may have become dead code.
    """
    readers = Counter(buffer for op in operations for buffer in {view.buffer for view in op.reads()})
    writers = Counter(view.buffer for op in operations for view in op.writes())
    definitions: dict[Buffer, _Definition] = {}
    written_at: dict[object, int] = {}  # the place of the latest write to each memory
    result = []
    for place, operation in enumerate(operations):
        if isinstance(operation, Map):
            for buffer in dict.fromkeys(view.buffer for view in operation.reads()):
                definition = definitions.get(buffer)
                if definition and _is_current(definition, written_at):
                    operation = _inline_into(definition, operation, is_only_reader=readers[buffer] == 1)
            target, *others = operation.writes()
            if not others and not target.buffer.is_external and writers[target.buffer] == 1 and target.is_whole:
                definitions[target.buffer] = _define(operation, place)
        elif not operation.is_pure:  # Python code may write anywhere
            definitions.clear()
        written_at.update((view.buffer.memory, place) for view in operation.writes())
        result.append(operation)
    return result


def _define(operation: Map, place: int) -> _Definition:
    nodes = list(subformulas(operation.assignments[0][1]))
    is_costly = any(isinstance(node, Call) and node.function in COSTLY_FUNCTIONS for node in nodes)
    # Bytes are cheaper to read and convert again than their floats are to store and read.
    wide = [view for view in operation.reads() if view.buffer.dtype != np.uint8]
    distinct = [math.prod(size for size, stride in view.layout if stride) for view in wide]
    expands = max(distinct, default=0) * RECOMPUTE_RATIO <= math.prod(operation.shape)
    return _Definition(operation.simplified(), place, len(nodes), expands and not is_costly)


def _is_current(definition: _Definition, written_at: dict[object, int]) -> bool:
    """Whether the operands of the operation that defines a temporary are unchanged since that operation read them.

    `written_at` has the index in the plan of the latest operation to write each block of memory, by `Buffer.memory`.
    """
    return all(written_at.get(view.buffer.memory, -1) < definition.place for view in definition.operation.reads())


def _inline_into(definition: _Definition, consumer: Map, is_only_reader: bool) -> Map:
    """`consumer` with the definition's formula inlined, or unchanged where inlining would be wrong or slower.

    `is_only_reader` says that no other operation reads the definition's result. A costly formula is inlined only then,
    and only if that computes no more elements than the result has.
    """
    producer = definition.operation
    (produced,) = producer.writes()
    nodes = [node for _, formula in consumer.assignments for node in subformulas(formula)]
    uses = [node for node in nodes if isinstance(node, View) and node.buffer is produced.buffer]
    is_computed_once = is_only_reader and sum(use.size for use in set(uses)) <= produced.size
    if not (is_computed_once or definition.is_cheap) or producer.is_double != consumer.is_double:
        return consumer
    if len(nodes) + len(uses) * definition.node_count > LARGEST_FORMULA:
        return consumer

    formulas: dict[View, Formula] = {}
    for use in dict.fromkeys(uses):
        formula = _reindexed(producer, use)
        if formula is None or any(_races(leaf, target) for leaf in formula.leaves() for target in consumer.writes()):
            return consumer
        formulas[use] = formula
    assignments = tuple(
        (target, formula.substitute(lambda view: formulas.get(view, view))) for target, formula in consumer.assignments
    )
    return replace(consumer, assignments=assignments)


def _races(operand: View, target: View) -> bool:
    """Whether an elementwise operation from `operand` to `target` might read an element after writing it."""
    return operand.buffer.memory == target.buffer.memory and operand != target


def _reindexed(producer: Map, use: View) -> Formula | None:
    """The producer's formula, re-indexed to give just the elements that the view `use` picks from its result.

    None if an axis of `use` runs across more than one axis of the result.
    """
    ((produced, formula),) = producer.assignments
    starts = [use.offset // stride % size for size, stride in zip(produced.shape, produced.strides, strict=True)]
    lowest = starts.copy()
    highest = starts.copy()
    moves: list[tuple[int, int] | None] = []  # for each axis of `use`: the result's axis that it walks, and its step
    for size, stride in zip(use.shape, use.strides, strict=True):
        if size == 1 or not stride:
            moves.append(None)
            continue
        axis = next(axis for axis, step in enumerate(produced.strides) if stride % step == 0)
        step_size = stride // produced.strides[axis]
        if step_size > 0:
            highest[axis] += step_size * (size - 1)
        else:
            lowest[axis] += step_size * (size - 1)
        moves.append((axis, step_size))
    if min(lowest, default=0) < 0 or any(high >= size for high, size in zip(highest, produced.shape, strict=True)):
        return None

    def follow(operand: View) -> View:
        strides = tuple(operand.strides[move[0]] * move[1] if move else 0 for move in moves)
        offset = sum(start * stride for start, stride in zip(starts, operand.strides, strict=True))
        return View(operand.buffer, use.shape, strides, operand.offset + offset)

    return formula.substitute(follow)
