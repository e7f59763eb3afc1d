"""Finds out whether one fixed plan can stand for a function, by tracing it on very different values.

Code that works on raw arrays leaves no function node, so its result would be frozen into the plan. It gives itself
away when two traces differ, or when a call changes state that no node writes.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from argmax.engine.arrays import Array, address, allocation, array_module, to_numpy
from argmax.engine.chainer_loader import Link, Variable, chainer
from argmax.engine.frontend.trace import Node, Trace, Value, trace
from argmax.engine.not_compilable import NotCompilableError
from argmax.engine.programs import Program

TOLERANCE = 1e-3  # as a share of the largest output: far above float32 rounding, and far below a mistake's effect
LARGE = 1000.0
EXTREMES = (0.0, LARGE, -LARGE)  # factors for the inputs' magnitudes, so that a Python branch goes both ways
DEFAULT_LIMITS = {"b": 2, "u": 256, "i": 2}  # exclusive bounds of random whole-number inputs, by the kind of dtype
RAW_ARRAYS_REASON = (
    "it computes with raw arrays, or its steps depend on values{}. Use chainer.functions on the variables themselves, "
    "not NumPy or `if` on their `.array`"
)


@dataclass
class TracedCall:
    """The trace of one call of a program, and the variables that the call left on links, as `self.h = h` does.

    Attributes:
        trace: The trace. Its outputs include the kept variables.
        kept_variables: The link and the attribute that hold each kept variable, by the name of its output.
    """

    trace: Trace
    kept_variables: dict[str, tuple[Link, str]]


def trace_call(program: Program) -> TracedCall:
    """Trace one call of the program on its present inputs. Call this inside `program.trial()`.

    Raises NotCompilableError if the call changes a Python object, other than by leaving a variable on a link.
    """
    kept_variables: dict[str, tuple[Link, str]] = {}

    def call() -> dict[str, Variable]:
        outputs = dict(program())
        for edit in (edit for guard in program.guards for edit in guard.snapshot.edits()):
            is_on_a_link = isinstance(edit.container.owner, chainer.Link)
            if is_on_a_link and type(edit.new) is chainer.Variable:
                name = f"kept {len(kept_variables)}"
                outputs[name] = edit.new
                kept_variables[name] = (edit.container.owner, edit.key)
            elif not (is_on_a_link and edit.new is None and type(edit.old) is chainer.Variable):
                what = f"'{edit.key}'" if isinstance(edit.key, str) else "a list or a variable"
                raise NotCompilableError(f"it changes {what} while it runs. Do that in `__init__` or in a hook")
        return outputs

    return TracedCall(trace(call, program.optimizer.parameters if program.optimizer else ()), kept_variables)


def probe(program: Program) -> TracedCall:
    """Trace the program, on several very different values if it has a user's code, and return the first trace.

    Raises NotCompilableError if the traces differ, or if a call writes into an array outside Chainer's functions.
    """
    random = np.random.default_rng(0)
    calls = []
    extremes = (None, *EXTREMES) if program.has_user_code else (None,)
    with program.trial():
        for extreme in extremes:
            _perturb(program, random, extreme)
            arrays = [*program.inputs.values(), *program.state()] if program.has_user_code else []
            before = [to_numpy(array) for array in arrays]
            calls.append(trace_call(program))
            require_same_trace(calls[0].trace, calls[-1].trace)
            written = {allocation(array) for array in _state_of_nodes(calls[-1].trace)}
            for array, values in zip(arrays, before, strict=True):
                if allocation(array) not in written and not np.array_equal(to_numpy(array), values, equal_nan=True):
                    raise NotCompilableError("it changes an array in place, outside Chainer's functions")
    return calls[0]


def check_plan(program: Program, traced: Trace, run: Callable[[], None], outputs: Mapping[str, Array]) -> None:
    """Raise NotCompilableError unless a loaded plan gives the same results as eager Chainer on new random values.

    `run` runs the plan, which was lowered from `traced` and which fills `outputs`.
    """
    for attempt in (1, 2):  # rounding may tip one near tie, but not two
        with program.trial():
            _perturb(program, np.random.default_rng(attempt), None)
            with program.trial(attempt):
                other = trace_call(program).trace
                require_same_trace(traced, other)
                expected = [to_numpy(array) for array in (*other.results.values(), *_state_of_nodes(traced))]
            with program.trial(attempt):
                run()
                found = [to_numpy(array) for array in (*outputs.values(), *_state_of_nodes(traced))]
        if all(map(_is_close, found, expected)):
            return
    raise NotCompilableError("its plan gives other results than plain Chainer")


def require_same_trace(first: Trace, second: Trace) -> None:
    """Raise NotCompilableError unless a plan made from the first trace would compute the second trace too."""
    counterparts: dict[Value, Value] = {}

    def are_equivalent(ours: Value, theirs: Value) -> bool:
        if ours.source is None or theirs.source is None:
            return counterparts.get(ours) is theirs
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return False
        if (address(ours.source), ours.source.strides) == (address(theirs.source), theirs.source.strides):
            return True
        return to_numpy(ours.source).tobytes() == to_numpy(theirs.source).tobytes()

    for ours, theirs in itertools.zip_longest(first.nodes, second.nodes):
        if not (ours and theirs and _signature(ours) == _signature(theirs)) or not all(
            map(are_equivalent, ours.inputs + ours.held, theirs.inputs + theirs.held)
        ):
            place = (ours or theirs).place
            raise NotCompilableError(RAW_ARRAYS_REASON.format(f" (before or at {place})" if place else ""))
        counterparts.update(zip(ours.outputs, theirs.outputs, strict=True))
    is_same_outputs = first.outputs.keys() == second.outputs.keys()
    if not is_same_outputs or not all(map(are_equivalent, first.outputs.values(), second.outputs.values())):
        raise NotCompilableError(RAW_ARRAYS_REASON.format(""))


def _signature(node: Node) -> tuple[object, ...]:
    """What must be equal in two traces' corresponding nodes, apart from their inputs."""
    return node.settings, node.passes_gradient, [value.shape for value in node.outputs]


def _state_of_nodes(traced: Trace) -> list[Array]:
    """The existing arrays that the trace's function nodes may write, such as batch statistics."""
    values = [value for node in traced.nodes for value in (node.inputs if node.name == "Increment" else node.held)]
    return [value.source for value in values if value.source is not None]


def _perturb(program: Program, random: np.random.Generator, extreme: float | None) -> None:
    """Overwrite the program's inputs with random values, and alter every other array that it may read.

    With `extreme` at None, the values are of ordinary size. Otherwise all floats take its sign and its scale, and
    integer inputs are at their maximum if it is positive, 0 if it is 0, and random if it is negative.
    """
    for name, array in program.inputs.items():
        limit = program.limits.get(name) or DEFAULT_LIMITS.get(array.dtype.kind)
        if limit is None:
            values = random.standard_normal(array.shape)
            values = values if extreme is None else np.abs(values) * extreme
        elif extreme is None or extreme < 0:
            values = random.integers(0, limit, array.shape, np.uint8 if limit == 256 else np.int64)
        else:
            values = np.full(array.shape, limit - 1 if extreme else 0)
        array[...] = array_module(array).asarray(np.asarray(values, array.dtype))
    for array in program.state():
        if array.dtype.kind == "f":  # without an extreme, what is positive, such as a variance, stays so
            array *= random.uniform(0.8, 1.2)
            array += random.uniform(0.01, 0.05) if array.ndim < 2 else random.uniform(0, 1e-4)
            if extreme is not None:  # so that a mask which is made from it comes out otherwise
                array[...] = (abs(array) + 1) * extreme
        else:
            current = to_numpy(array)
            array[...] = array_module(array).asarray(~current if array.dtype.kind == "b" else np.roll(current, 1))


def _is_close(found: np.ndarray, expected: np.ndarray) -> bool:
    scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
    return np.allclose(found, expected, rtol=0, atol=TOLERANCE * scale + 1e-6, equal_nan=True)
