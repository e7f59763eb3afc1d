"""Removes the operations that a function does not need, and joins others so that results are not stored and read back.

Each pass goes through the list of operations once, so the time is linear in its length.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from argmax.engine.plan.formulas import relu
from argmax.engine.plan.inlining import inline
from argmax.engine.plan.operations import Convolution, Map, MatMul, Operation, ShiftImages
from argmax.engine.plan.views import Buffer, View


def fuse(operations: list[Operation]) -> list[Operation]:
    """Optimize a list of operations: remove dead code and needless copies, and inline elementwise formulas."""
    operations = inline(_remove_copies(_remove_dead_code(operations)))
    if any(isinstance(operation, ShiftImages) for operation in operations):
        operations = inline(_remove_dead_code(_shift_bytes(operations)))
    return _remove_copies(_remove_dead_code(operations))


def _shift_bytes(operations: list[Operation]) -> list[Operation]:
    """Where images are converted from bytes and then shifted, shift the bytes and convert afterwards.

    That moves a quarter of the memory, and the conversion can then be inlined into whatever reads the images.
    """
    writers = Counter(view.buffer.memory for op in operations for view in op.writes())
    conversions: dict[Buffer, Map] = {}  # by the buffer that each fills
    result: list[Operation] = []
    for operation in operations:
        if isinstance(operation, ShiftImages) and operation.source.is_whole and operation.source.buffer in conversions:
            conversion = conversions[operation.source.buffer]
            (stored,) = conversion.reads()
            shifted = View.new(operation.out.shape, dtype=np.uint8)
            source = replace(shifted, buffer=stored.buffer, offset=stored.offset)
            as_floats = conversion.assignments[0][1].substitute({stored: shifted}.__getitem__)
            result += [replace(operation, source=source, out=shifted), Map.of((operation.out, as_floats))]
            continue
        result.append(operation)
        if not operation.is_pure:  # Python code may write anywhere
            conversions.clear()
        elif isinstance(operation, Map) and len(operation.reads()) == len(operation.writes()) == 1:
            (stored,) = operation.reads()
            (floats,) = operation.writes()
            is_conversion = stored.buffer.dtype == np.uint8 and floats.is_whole and stored.layout == floats.layout
            is_lasting = writers[floats.buffer.memory] == 1 and not writers[stored.buffer.memory]
            if is_conversion and is_lasting:
                conversions[floats.buffer] = operation
    return result


def _remove_dead_code(operations: list[Operation]) -> list[Operation]:
    """Drop the operations whose results nothing uses."""
    needed: set[Buffer] = set()
    kept = []
    for operation in reversed(operations):
        written = [view.buffer for view in operation.writes()]
        if not operation.is_pure or any(buffer.is_external or buffer in needed for buffer in written):
            needed.update(view.buffer for view in operation.reads())
            kept.append(operation)
    return kept[::-1]


def _remove_copies(operations: list[Operation]) -> list[Operation]:
    """Where a result is only copied, or put through a ReLU, let the operation that makes it write the copy."""
    readers = Counter(buffer for op in operations for buffer in {view.buffer for view in op.reads()})
    writers = Counter(view.buffer for op in operations for view in op.writes())
    result: list[Operation] = []
    producer_at: dict[Buffer, int] = {}  # for each temporary, the index in `result` of the operation that writes it
    already_read: set[object] = set()  # memory that must not be written any earlier than it is
    for operation in operations:
        reads = operation.reads()
        writes = operation.writes()
        already_read.update(view.buffer.memory for view in reads)
        place = len(result)
        fused = None
        if isinstance(operation, Map) and len(reads) == len(writes) == 1 and reads[0].buffer in producer_at:
            source = reads[0].buffer
            target = writes[0].buffer
            if readers[source] == writers[source] == writers[target] == 1 and target.memory not in already_read:
                fused = _write_directly(result[producer_at[source]], operation)
        if fused:
            place = producer_at[reads[0].buffer]
            result[place] = fused
        else:
            result.append(operation)
        if operation.is_pure and len(writes) == 1 and not writes[0].buffer.is_external:
            producer_at[writes[0].buffer] = place
    return result


def _write_directly(producer: Operation, consumer: Map) -> Operation | None:
    """`producer`, changed to write the target of a `consumer` that is a copy or a ReLU. None if that cannot be done."""
    (produced,) = producer.writes()
    (consumed,) = consumer.reads()
    ((target, formula),) = consumer.assignments
    is_complete = produced.is_whole or (isinstance(producer, Map) and producer.reduces and not produced.offset)
    if not is_complete or not consumed.is_whole or consumed.layout != target.layout:
        return None
    if not target.buffer.dtype == produced.buffer.dtype == np.float32:
        return None
    if formula == relu(consumed) and isinstance(producer, MatMul | Convolution):
        producer = replace(producer, relu=True)
    elif formula != consumed:
        return None

    def move(view: View) -> View:
        return replace(view, buffer=target.buffer, offset=target.offset) if view.buffer is produced.buffer else view

    return producer.with_views(move)
