"""Finds out whether one fixed plan can stand for a function, by tracing it on very different values.

Code that works on raw arrays leaves no function node, so its result would be frozen into the plan. It gives itself
away when two traces differ, or when a call changes state that no node writes.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, address, allocation, array_module, to_numpy
from argmax.engine.chainer_loader import Link, Variable, chainer
from argmax.engine.frontend.trace import Node, Trace, Value, trace
from argmax.engine.not_compilable import NotCompilableError
from argmax.engine.programs import Program

TOLERANCE = 1e-3  # of the largest output: far above float32 rounding, and far below a mistake's effect
LARGE = 1000.0
EXTREMES = (0.0, LARGE, -LARGE)  # what multiplies the inputs' sizes, so that a Python branch goes both ways
RAW_ARRAYS = (
    "it computes with raw arrays, or its steps depend on values{}. Use chainer.functions on the variables themselves, "
    "not NumPy or `if` on their `.array`"
)


@dataclass
class Recording:
    """A trace, and the variables that the call left on links, as `self.h = h` does. They are among its outputs."""

    trace: Trace
    kept: dict[str, tuple[Link, str]]  # the link and the attribute, by the output's name


def record(program: Program) -> Recording:
    """Trace one call on the present values. Do it in a trial."""
    kept: dict[str, tuple[Link, str]] = {}

    def call() -> dict[str, Variable]:
        outputs = dict(program())
        for edit in (edit for watch in program.guards for edit in watch.snapshot.edits()):
            is_on_a_link = isinstance(edit.table.owner, chainer.Link)
            if is_on_a_link and type(edit.new) is chainer.Variable:
                name = f"kept {len(kept)}"
                outputs[name], kept[name] = edit.new, (edit.table.owner, edit.key)
            elif not (is_on_a_link and edit.new is None and type(edit.old) is chainer.Variable):
                what = f"'{edit.key}'" if isinstance(edit.key, str) else "a list or a variable"
                raise NotCompilableError(f"it changes {what} while it runs. Do that in `__init__` or in a hook")
        return outputs

    return Recording(trace(call, program.learn.parameters if program.learn else ()), kept)


def probe(program: Program) -> Recording:
    """The recording that all calls share. Raises NotCompilableError if there is none."""
    random = np.random.default_rng(0)
    recordings = []
    with program.trial():
        for extreme in (None, *EXTREMES) if program.has_users_code else (None,):
            _scramble(program, random, extreme)
            arrays = [*program.inputs.values(), *program.state()] if program.has_users_code else []
            before = [to_numpy(array) for array in arrays]
            recordings.append(record(program))
            require_alike(recordings[0].trace, recordings[-1].trace)
            written = {allocation(array) for array in _state_of_nodes(recordings[-1].trace)}
            for array, values in zip(arrays, before, strict=True):
                if allocation(array) not in written and not np.array_equal(to_numpy(array), values, equal_nan=True):
                    raise NotCompilableError("it changes an array in place, outside Chainer's functions")
    return recordings[0]


def check_plan(program: Program, traced: Trace, run: Callable[[], None], outputs: Mapping[str, Array]) -> None:
    """Compare a loaded plan with the function, on values that neither has met."""
    for attempt in (1, 2):  # rounding may tip one near tie, but not two
        with program.trial():
            _scramble(program, np.random.default_rng(attempt), None)
            with program.trial(attempt):
                other = record(program).trace
                require_alike(traced, other)
                expected = [to_numpy(array) for array in (*other.results.values(), *_state_of_nodes(traced))]
            with program.trial(attempt):
                run()
                found = [to_numpy(array) for array in (*outputs.values(), *_state_of_nodes(traced))]
        if all(map(_close, found, expected)):
            return
    raise NotCompilableError("its plan gives other results than plain Chainer")


def require_alike(first: Trace, second: Trace) -> None:
    """Raise NotCompilableError unless a plan made from the first trace computes the second too."""
    twins: dict[Value, Value] = {}

    def are_twins(ours: Value, theirs: Value) -> bool:
        if ours.source is None or theirs.source is None:
            return twins.get(ours) is theirs
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return False
        a, b = ours.source, theirs.source
        is_same_memory = (address(a), a.strides) == (address(b), b.strides)
        return is_same_memory or to_numpy(a).tobytes() == to_numpy(b).tobytes()

    for ours, theirs in itertools.zip_longest(first.nodes, second.nodes):
        if not (ours and theirs and _form(ours) == _form(theirs)) or not all(
            map(are_twins, ours.inputs + ours.held, theirs.inputs + theirs.held)
        ):
            place = (ours or theirs).place
            raise NotCompilableError(RAW_ARRAYS.format(f" (before or at {place})" if place else ""))
        twins.update(zip(ours.outputs, theirs.outputs, strict=True))
    is_same_outputs = first.outputs.keys() == second.outputs.keys()
    if not is_same_outputs or not all(map(are_twins, first.outputs.values(), second.outputs.values())):
        raise NotCompilableError(RAW_ARRAYS.format(""))


def _form(node: Node) -> Any:
    return node.settings, node.passes_gradient, [value.shape for value in node.outputs]


def _state_of_nodes(traced: Trace) -> list[Array]:
    """The arrays that function nodes may write."""
    values = [value for node in traced.nodes for value in (node.inputs if node.name == "Count" else node.held)]
    return [value.source for value in values if value.source is not None]


def _scramble(program: Program, random: np.random.Generator, extreme: float | None) -> None:
    """Change every array that the function may read. With an `extreme`, they all go that way."""
    for name, array in program.inputs.items():
        limit = program.limits.get(name) or {"b": 2, "u": 256, "i": 2}.get(array.dtype.kind)
        if limit is None:
            values = random.standard_normal(array.shape)
            values = values if extreme is None else np.abs(values) * extreme
        elif extreme is None or extreme < 0:
            values = random.integers(0, limit, array.shape, np.uint8 if limit == 256 else np.int64)
        else:
            values = np.full(array.shape, limit - 1 if extreme else 0)
        array[...] = array_module(array).asarray(np.asarray(values, array.dtype))
    for array in program.state():
        if array.dtype.kind == "f":  # at first, what is positive, such as a variance, stays so
            array *= random.uniform(0.8, 1.2)
            array += random.uniform(0.01, 0.05) if array.ndim < 2 else random.uniform(0, 1e-4)
            if extreme is not None:  # so that a mask which is made from it comes out otherwise
                array[...] = (abs(array) + 1) * extreme
        else:
            values = to_numpy(array)
            array[...] = array_module(array).asarray(~values if array.dtype.kind == "b" else np.roll(values, 1))


def _close(found: np.ndarray, expected: np.ndarray) -> bool:
    scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
    return np.allclose(found, expected, rtol=0, atol=TOLERANCE * scale + 1e-6, equal_nan=True)
