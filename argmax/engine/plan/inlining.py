"""Puts one map's formula in the place of its result in later maps."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from argmax.engine.plan.formulas import Call, Formula, parts
from argmax.engine.plan.operations import Map, Operation
from argmax.engine.plan.views import Buffer, View

LARGEST_FORMULA = 64  # nodes: this keeps kernels small, and the time for each map bounded
EXPANSION = 8  # a result that is this much larger than its operands is cheaper to compute again than to store
COSTLY = {"exp", "log", "tanh", "cos", "sin", "power", "splitmix"}


@dataclass
class _Definition:
    """How a temporary is computed."""

    operation: Map  # simplified
    place: int  # in the plan
    nodes: int
    is_cheap: bool  # enough to be computed again by each of its readers


def inline(operations: list[Operation]) -> list[Operation]:
    """The plan with formulas put in. The maps that they came from are still there, and may have become needless."""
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
                    operation = _put_in(definition, operation, is_only_reader=readers[buffer] == 1)
            (target, *others) = operation.writes()
            if not others and not target.buffer.is_given and writers[target.buffer] == 1 and target.is_whole:
                definitions[target.buffer] = _define(operation, place)
        elif not operation.overwrites:  # Python code may write anywhere
            definitions.clear()
        written_at.update((view.buffer.memory, place) for view in operation.writes())
        result.append(operation)
    return result


def _define(operation: Map, place: int) -> _Definition:
    nodes = list(parts(operation.assignments[0][1]))
    is_costly = any(isinstance(node, Call) and node.function in COSTLY for node in nodes)
    distinct = [math.prod(size for size, stride in view.layout if stride) for view in operation.reads()]
    expands = max(distinct, default=0) * EXPANSION <= math.prod(operation.shape)
    return _Definition(operation.simplified(), place, len(nodes), expands and not is_costly)


def _is_current(definition: _Definition, written_at: dict[object, int]) -> bool:
    """Whether its operands still hold what they held."""
    return all(written_at.get(view.buffer.memory, -1) < definition.place for view in definition.operation.reads())


def _put_in(definition: _Definition, consumer: Map, is_only_reader: bool) -> Map:
    """The consumer with the definition in it, or unchanged where that would be wrong or slower."""
    producer = definition.operation
    (made,) = producer.writes()
    nodes = [node for _, formula in consumer.assignments for node in parts(formula)]
    uses = [node for node in nodes if isinstance(node, View) and node.buffer is made.buffer]
    is_computed_once = is_only_reader and sum(use.size for use in set(uses)) <= made.size
    if not (is_computed_once or definition.is_cheap) or producer.is_double != consumer.is_double:
        return consumer
    if len(nodes) + len(uses) * definition.nodes > LARGEST_FORMULA:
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
    """Whether a map might read an element after it has written it."""
    return operand.buffer.memory == target.buffer.memory and operand != target


def _reindexed(producer: Map, use: View) -> Formula | None:
    """The formula of the elements that `use` picks from the result. None if one of its axes crosses the result's."""
    ((made, formula),) = producer.assignments
    starts = [use.offset // stride % size for size, stride in zip(made.shape, made.strides, strict=True)]
    lowest, highest = starts.copy(), starts.copy()
    moves: list[tuple[int, int] | None] = []  # for each axis of the use: which of the result's it walks, at what pace
    for size, stride in zip(use.shape, use.strides, strict=True):
        if size == 1 or not stride:
            moves.append(None)
            continue
        axis = next(axis for axis, step in enumerate(made.strides) if stride % step == 0)
        pace = stride // made.strides[axis]
        (highest if pace > 0 else lowest)[axis] += pace * (size - 1)
        moves.append((axis, pace))
    if min(lowest, default=0) < 0 or any(high >= size for high, size in zip(highest, made.shape, strict=True)):
        return None

    def follow(operand: View) -> View:
        strides = tuple(operand.strides[move[0]] * move[1] if move else 0 for move in moves)
        offset = sum(start * stride for start, stride in zip(starts, operand.strides, strict=True))
        return View(operand.buffer, use.shape, strides, operand.offset + offset)

    return formula.substitute(follow)
