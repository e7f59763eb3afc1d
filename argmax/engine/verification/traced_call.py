"""Traces one call of a program, and refuses it unless a fixed plan can stand for it."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, allocation
from argmax.engine.chainer_loader import Link, Variable, chainer
from argmax.engine.frontend.functions import write
from argmax.engine.frontend.trace import Forward, Trace, forward_in_full, trace
from argmax.engine.frontend.traced_arrays import unread
from argmax.engine.frontend.watched_objects import watching
from argmax.engine.guards.reads import at, current_reads, watching_reads
from argmax.engine.guards.statistics import CURE, Statistics
from argmax.engine.not_compilable import NotCompilableError
from argmax.engine.programs import Program

_ONLY_READ_WHAT_THEY_HOLD = {"Where", "GetItem", "Dropout"}


@dataclass
class TracedCall:
    """The trace of one call of a program, and the variables that the call left on links, as `self.h = h` does.

    Attributes:
        trace: The trace. Its outputs include the kept variables.
        kept_variables: The link and the attribute that hold each kept variable, by the name of its output.
    """

    trace: Trace
    kept_variables: dict[str, tuple[Link, str]]


def trace_call(program: Program, forward: Forward = forward_in_full) -> TracedCall:
    """Trace one call of the program on its present inputs. Call this inside `program.trial()`.

    `forward` computes each function node's results.

    Raises NotCompilableError if the call reads something that a plan cannot follow, or if it changes a Python object
    other than by leaving a variable on a link, or by writing its running statistics.
    """
    statistics = program.statistics()
    while True:
        known = set(statistics.written)
        try:
            traced = _trace_once(program, forward, statistics)
        except NotCompilableError:
            if statistics and program.has_user_code:
                _look_for_statistics(program, forward, statistics)
            if statistics.written == known:
                raise
            continue
        if statistics.written == known or not program.has_user_code:
            break
    if traced.trace.reads.assumptions:
        _require_lasting_assumptions(program, traced.trace)
    return traced


def write_replaced_statistics(program: Program, statistics: Statistics) -> None:
    """After a call like `self.mean = new`, copy the new values into the old array, and put that back in its place."""
    edits = [edit for guard in program.guards for edit in guard.snapshot.edits() if statistics.is_replacement(edit)]
    with chainer.no_backprop_mode():
        copies = [chainer.as_variable(unread(edit.new)) * 1 for edit in edits]  # one may be another's old array
    for edit, values in zip(edits, copies, strict=True):
        statistics.replaced.add(allocation(edit.old))
        write(edit.old, values)
        edit.container.write(edit.key, edit.old)


def _look_for_statistics(program: Program, forward: Forward, statistics: Statistics) -> None:
    """Find the arrays that a call writes, where a trace that took them as fixed has failed before it got to the writes.

    That happens on a GPU, since a constant that is computed from such an array cannot be added to a traced one.
    """

    def undo_edits() -> None:
        for guard in program.guards:
            guard.snapshot.restore()

    undo_edits()
    statistics.suspects_all = True
    with contextlib.suppress(NotCompilableError):
        _trace_once(program, forward, statistics)
    statistics.suspects_all = False
    undo_edits()


def _trace_once(program: Program, forward: Forward, statistics: Statistics) -> TracedCall:
    kept_variables: dict[str, tuple[Link, str]] = {}
    snapshots = [guard.snapshot for guard in program.guards]
    if program.has_user_code and not all(snapshot.is_complete for snapshot in snapshots):
        raise NotCompilableError("it can reach too many Python objects to check them all before each call")

    def call() -> dict[str, Variable]:
        with contextlib.ExitStack() as stack:
            if program.has_user_code:
                stack.enter_context(watching(snapshots))
                stack.enter_context(_GlobalRandomWatch())
            outputs = dict(program())
        write_replaced_statistics(program, statistics)
        for edit in (edit for snapshot in snapshots for edit in snapshot.edits()):
            is_on_a_link = isinstance(edit.container.owner, chainer.Link)
            if is_on_a_link and type(edit.new) is chainer.Variable:
                name = f"kept {len(kept_variables)}"
                outputs[name] = edit.new
                kept_variables[name] = (edit.container.owner, edit.key)
            elif not (is_on_a_link and edit.new is None and type(edit.old) is chainer.Variable):
                what = f"'{edit.key}'" if isinstance(edit.key, str) else "a list or a variable"
                raise NotCompilableError(f"it changes {what} while it runs. Do that in `__init__` or in a hook. {CURE}")
        return outputs

    traced = trace(call, program.optimizer.parameters if program.optimizer else (), forward, statistics)
    statistics.written |= {allocation(array) for array in state_of_nodes(traced) if statistics.may_write(array)}
    return TracedCall(traced, kept_variables)


def state_of_nodes(traced: Trace) -> list[Array]:
    """The existing arrays that the trace's function nodes may write, such as batch statistics."""
    writers = [node for node in traced.nodes if node.name not in _ONLY_READ_WHAT_THEY_HOLD]
    values = [value for node in writers for value in (node.inputs if node.name == "Increment" else node.held)]
    return [value.source for value in values if value.source is not None]


def _require_lasting_assumptions(program: Program, traced: Trace) -> None:
    """Raise NotCompilableError if something that the trace takes as fixed is changed by each call."""
    trained = [parameter.array for parameter in program.optimizer.parameters] if program.optimizer else []
    moving = {allocation(array) for array in (*program.inputs.values(), *trained, *state_of_nodes(traced))}
    assumptions = traced.reads.assumptions.values()
    unsafe = next((one for one in assumptions if one.array is not None and allocation(one.array) in moving), None)
    if unsafe := unsafe or traced.reads.broken():
        raise NotCompilableError(f"what it reads{at(unsafe.place)} changes from one call to the next")


class _GlobalRandomWatch(chainer.FunctionHook):
    """A hook that ends the trace if code outside a function node draws from NumPy's global generator."""

    name = "argmax.random"

    def __init__(self) -> None:
        self._state = _global_random_state()

    def forward_preprocess(self, function: Any, in_data: Sequence[Array]) -> None:
        if watching_reads():
            self._require_no_draw()

    def forward_postprocess(self, function: Any, in_data: Sequence[Array]) -> None:
        self._state = _global_random_state()

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        super().__exit__(kind, *details)
        if kind is None:
            self._require_no_draw()

    def _require_no_draw(self) -> None:
        if _global_random_state() != self._state and (reads := current_reads()):
            reads.refuse(
                "it draws from NumPy's random numbers, before or", "Use F.dropout, nets.uniform or nets.normal"
            )


def _global_random_state() -> str:
    numpy_random: Any = np.random
    return repr(numpy_random.get_bit_generator().state)
