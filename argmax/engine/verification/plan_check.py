"""The check at start-up that a plan computes what eager Chainer computes."""

import contextlib
import itertools
from collections.abc import Callable, Mapping

import numpy as np

from argmax.engine.arrays import Array, address, allocation, array_module, to_numpy
from argmax.engine.frontend.shapes_only import forward_shapes_only
from argmax.engine.frontend.trace import Forward, Node, Trace, Value, forward_in_full
from argmax.engine.guards.reads import at
from argmax.engine.not_compilable import NotCompilableError
from argmax.engine.programs import Program
from argmax.engine.verification.traced_call import TracedCall, state_of_nodes, trace_call, write_replaced_statistics
from argmax.errors import ArgmaxError

TOLERANCE = 1e-3  # as a share of the largest output: far above float32 rounding, and far below a mistake's effect
TOLERANCE_IN_TF32 = 3e-2  # each factor is off by up to 5e-4, in each of many layers
DEFAULT_LIMITS = {"b": 2, "u": 256, "i": 2}  # exclusive bounds of random whole-number inputs, by the kind of dtype
OTHER_STEPS = "its steps differ from one call to the next"


def trace_program(program: Program, forward: Forward = forward_in_full) -> TracedCall:
    """Trace the program on random inputs, with no lasting effect. Raises NotCompilableError as `trace_call` does."""
    with program.trial():
        _randomize_inputs(program, np.random.default_rng(0))
        return trace_call(program, forward)


def check_plan(
    program: Program,
    traced: TracedCall,
    run: Callable[[], None],
    outputs: Mapping[str, Array],
    known_as: str = "plan",
    tolerance: float = TOLERANCE,
) -> None:
    """Raise NotCompilableError unless a loaded plan gives the same results as eager Chainer on new random values.

    `run` runs the plan, which was lowered from `traced` and which fills `outputs`. `known_as` is its name in the
    message, and `tolerance` the error allowed, as a share of the largest output.
    """
    state = state_of_nodes(traced.trace)
    for attempt in (1, 2):  # rounding may tip one near tie, but not two
        with program.trial():
            random = np.random.default_rng(attempt)
            _randomize_inputs(program, random)
            _perturb_state(program, traced.trace, random)
            with program.trial(attempt):
                variables = {**program(), **{name: getattr(*place) for name, place in traced.kept_variables.items()}}
                write_replaced_statistics(program, traced.trace.reads.statistics)
                expected = [to_numpy(array) for array in (*(variables[name].array for name in outputs), *state)]
            with program.trial(attempt):
                run()
                found = [to_numpy(array) for array in (*outputs.values(), *state)]
        if all(_is_close(ours, theirs, tolerance) for ours, theirs in zip(found, expected, strict=True)):
            return
    raise NotCompilableError(f"its {known_as} gives other results than plain Chainer")


def require_unchanged(program: Program, first: Trace) -> None:
    """Trace the program again, and raise NotCompilableError unless a plan made from its first trace still fits.

    On the CPU, the costly nodes give zeros at first. That saves their time, and keeps NumPy's BLAS threads asleep: they
    spin for about 0.1 s after a product, and slow the updates down meanwhile. Any doubt is settled with real numbers.
    """
    if all(isinstance(array, np.ndarray) for array in program.inputs.values()):
        with contextlib.suppress(NotCompilableError, ArgmaxError):
            require_same_trace(first, trace_program(program, forward_shapes_only).trace)
            return
    require_same_trace(first, trace_program(program).trace)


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
            raise NotCompilableError(f"{OTHER_STEPS}{place and ', before or'}{at(place)}")
        counterparts.update(zip(ours.outputs, theirs.outputs, strict=True))
    is_same_outputs = first.outputs.keys() == second.outputs.keys()
    if not is_same_outputs or not all(map(are_equivalent, first.outputs.values(), second.outputs.values())):
        raise NotCompilableError(OTHER_STEPS)


def _signature(node: Node) -> tuple[object, ...]:
    """What must be equal in two traces' corresponding nodes, apart from their inputs."""
    return node.settings, node.passes_gradient, [value.shape for value in node.outputs]


def _randomize_inputs(program: Program, random: np.random.Generator) -> None:
    for name, array in program.inputs.items():
        limit = program.limits.get(name) or DEFAULT_LIMITS.get(array.dtype.kind)
        if name in program.examples:
            values = random.choice(program.examples[name], len(array))
        elif limit is None:
            values = random.standard_normal(array.shape)
        else:
            values = random.integers(0, limit, array.shape, np.uint8 if limit == 256 else np.int64)
        array[...] = array_module(array).asarray(np.asarray(values, array.dtype))


def _perturb_state(program: Program, traced: Trace, random: np.random.Generator) -> None:
    """Alter every array that the program may read, except its inputs and those that the trace takes as fixed."""
    fixed = {allocation(one.array) for one in traced.reads.assumptions.values() if one.array is not None}
    for array in program.state():
        if allocation(array) in fixed:
            continue
        if array.dtype.kind == "f":  # what is positive, such as a variance, stays so
            array *= random.uniform(0.8, 1.2)
            array += random.uniform(0.01, 0.05) if array.ndim < 2 else random.uniform(0, 1e-4)
        else:
            current = to_numpy(array)
            array[...] = array_module(array).asarray(~current if array.dtype.kind == "b" else np.roll(current, 1))


def _is_close(found: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
    return np.allclose(found, expected, rtol=0, atol=tolerance * scale + 1e-6, equal_nan=True)
