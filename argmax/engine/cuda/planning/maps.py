"""Turns maps into commands, in shapes that fill a card: a long sum takes two stages, and a scatter becomes a gather."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from argmax.engine.cuda.kernels import THREADS, CudaLaunch
from argmax.engine.cuda.map_kernel import gather_kernel, map_kernel, partial_results_kernel
from argmax.engine.cuda.planning.commands import GpuCommand, kernel_command
from argmax.engine.plan.formulas import Call, Constant, Formula
from argmax.engine.plan.operations import Map, Operation
from argmax.engine.plan.views import View

THREADS_ON_A_CARD = 2**17  # about 1,000 for each processor of a large card
LONG_SUM = 32 * THREADS  # terms: in a shorter sum, a second launch costs more than it saves
TERMS_IN_A_PART = 16  # the fewest that a thread of the first stage adds up
MOST_SCATTERS = 16  # in one gather, each of which adds a formula and its arguments to the kernel


def map_commands(operation: Map) -> Iterator[GpuCommand]:
    """The launches of one map. A few long sums or maxima are cut into parts, which a later launch combines.

    The parts depend only on the shapes, so every card adds in the same order.
    """
    operation = operation.simplified()
    target = operation.writes()[0]
    kept = tuple(size for size, stride in target.layout if stride)
    terms = math.prod(size for size, stride in target.layout if not stride)
    parts = min(terms // TERMS_IN_A_PART, THREADS_ON_A_CARD // max(math.prod(kept), 1))
    if terms <= LONG_SUM or parts <= THREADS:  # one stage gives each result up to THREADS threads
        yield kernel_command(operation, map_kernel(operation))
        return
    partial = View.new((*kept, parts), dtype=np.float64 if operation.is_double else np.float32)
    yield GpuCommand(CudaLaunch([partial_results_kernel(operation, partial)]), operation.reads(), [partial])
    results = replace(target, shape=(*kept, 1), strides=(*target.strides[: len(kept)], 0))
    yield from map_commands(Map.of((results, partial), reduction=operation.reduction))


def scatters_after(operations: Sequence[Operation], place: int) -> list[tuple[View, Formula]]:
    """If the operation at `place` clears a buffer, the `(part, term)` of each `part += term` that follows it at once.

    A pooling's gradient has that form, with a part for each position in the window.
    """
    match operations[place]:
        case Map(assignments=((whole, Constant(0)),)) if whole.is_whole and whole.buffer.dtype == np.float32:
            pass
        case _:
            return []
    scatters = []
    for operation in operations[place + 1 : place + 1 + MOST_SCATTERS]:
        match operation:
            case Map(assignments=((part, Call("add", (first, term))),)) if first == part and _is_nested(part):
                reads_itself = any(view.buffer.memory == whole.buffer.memory for view in term.leaves())
                if part.buffer is not whole.buffer or reads_itself:
                    break
                scatters.append((part, term))
            case _:
                break
    return scatters


def gather_command(cleared: View, scatters: Sequence[tuple[View, Formula]]) -> GpuCommand:
    """One launch that leaves in `cleared` what clearing it and then adding each of the `scatters` would."""
    reads = list(dict.fromkeys(view for _, term in scatters for view in term.leaves()))
    return GpuCommand(CudaLaunch([gather_kernel(cleared, scatters)]), reads, [cleared])


def _is_nested(view: View) -> bool:
    """Whether each stride steps past all that the smaller ones reach, so that division finds an element's index."""
    reach = 0
    for size, stride in sorted(view.layout, key=lambda axis: axis[1]):
        if stride <= reach:
            return False
        reach += (size - 1) * stride
    return view.size > 0
