"""Works out how much of a GPU's memory a program will need, on any device and without running it in full."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import Parameter
from argmax.engine.cuda.planning.commands import CudnnAlgorithm
from argmax.engine.cuda.planning.cudnn_commands import LARGEST_WORKSPACE, AnyConvolution, problem_of
from argmax.engine.cuda.planning.lowering import lower_for_gpu
from argmax.engine.cuda.planning.memory import SMALLEST_SHARING_PLAN
from argmax.engine.frontend.functions import tracing
from argmax.engine.frontend.shapes_only import forward_shapes_only
from argmax.engine.frontend.trace import Node, Trace, Value, trace
from argmax.engine.not_compilable import failures_as_reasons
from argmax.engine.plan.lowering import lower
from argmax.engine.plan.operations import Operation
from argmax.engine.programs import Program


class Footprint(NamedTuple):
    """The bytes that a program takes on a GPU, beside its weights and its optimizer.

    Attributes:
        plan: For the inputs, the temporaries and the workspaces.
        start_up: An estimate of how many more it takes while it is traced, and checked against plain Chainer.
    """

    plan: int
    start_up: int


def footprint(program: Program, compiles: bool = True) -> Footprint:
    """Plan a program for a GPU and count its memory, with no lasting effect.

    Unless it `compiles`, the count is an estimate for plain Chainer. Raises NotCompilableError if it cannot be traced.
    """
    parameters = program.optimizer.parameters if program.optimizer else ()
    inputs = sum(array.nbytes for array in program.inputs.values())
    with failures_as_reasons("planning it failed"), tracing(), program.trial():
        traced = trace(program, parameters, forward_shapes_only)
        in_a_trace, in_chainer = _bytes_in_chainer(traced)
        if not compiles:
            return Footprint(inputs + in_chainer, 0)
        outputs = {name: np.empty(value.shape, value.dtype) for name, value in traced.outputs.items()}
        plan = most_bytes(lower(traced, outputs, _unused_gradient if parameters else None).operations)
    # The plan is loaded after the first trace has been freed, but a user's code is traced again later.
    while_tracing = in_a_trace if program.has_user_code else in_a_trace - plan
    return Footprint(inputs + plan, inputs + max(in_chainer, while_tracing))  # a trial copies the inputs


def most_bytes(operations: Sequence[Operation]) -> int:
    """The memory to allow for a plan's temporaries and workspaces, whichever of its convolutions go to cuDNN.

    It holds the plan with our own kernels and, in the same blocks, that with cuDNN's largest workspaces throughout.
    Smaller workspaces can cost more, as they may leave a plan too small to share memory, so that much is added.
    """
    own = lower_for_gpu(operations)
    if not any(isinstance(op, AnyConvolution) and problem_of(op) for op in operations):
        return own.bytes
    with_cudnn = lower_for_gpu(operations, lambda _: CudnnAlgorithm(0, LARGEST_WORKSPACE))
    return sum(buffer.bytes for buffer in {*own.buffers(), *with_cudnn.buffers()}) + SMALLEST_SHARING_PLAN


def _unused_gradient(parameter: Parameter) -> Array:
    """An array on the host with the parameter's layout. Nothing writes to it, so it takes no memory."""
    array = parameter.array
    return np.lib.stride_tricks.as_strided(np.empty(array.size, array.dtype), array.shape, array.strides)


def _bytes_in_chainer(traced: Trace) -> tuple[int, int]:
    """Estimate the most memory in use during a trace, which keeps every result, and during a step in plain Chainer.

    A step keeps the results that a gradient passes through. Both also need room for the costliest node's own work.
    """
    working = max(map(_working_bytes, traced.nodes), default=0)
    kept = [node for node in traced.nodes if any(node.passes_gradient)]
    return working + sum(map(_result_bytes, traced.nodes)), working + sum(map(_result_bytes, kept))


def _result_bytes(node: Node) -> int:
    is_a_view = node.name in ("GetItem", "SplitAxis", "Separate", "Transpose", "BroadcastTo")
    return 0 if is_a_view else sum(map(_bytes, node.outputs))


def _working_bytes(node: Node) -> int:
    """The bytes of a node's inputs and results. Chainer's convolution adds its im2col, and a transposed copy of it."""
    own = sum(map(_bytes, [*node.inputs, *node.outputs]))
    if node.name != "Convolution2DFunction":
        return own
    filters = node.inputs[1].shape
    return own + 2 * _bytes(node.outputs[0]) // filters[0] * math.prod(filters[1:])


def _bytes(value: Value) -> int:
    return math.prod(value.shape) * value.dtype.itemsize
