"""Loads a plan's operations for the GPU, as fused kernels and cuBLAS products."""

import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import cupy
import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.cuda import routine_kernel
from argmax.engine.cuda.blas import Blas, Stack
from argmax.engine.cuda.joining import Step, joined
from argmax.engine.cuda.kernels import Kernel, Launch, blocks_for, compile_launches
from argmax.engine.cuda.map_kernel import map_kernel
from argmax.engine.cuda.streams import Streams, place_steps
from argmax.engine.plan.formulas import relu
from argmax.engine.plan.operations import (
    Callback,
    Convolution,
    ConvolutionInputGradient,
    ConvolutionWeightGradient,
    Map,
    MatMul,
    Operation,
    Product,
    Run,
    StackedMatMul,
    Take,
    TakeRuns,
    in_turn,
    lies_by_rows,
)
from argmax.engine.plan.routines import Routine
from argmax.engine.plan.rules.layers import FILTER_ORDER
from argmax.engine.plan.views import CHANNELS_LAST, View

CONVOLUTION = Path(__file__).with_name("convolution.cu")
TILE = 32  # as in that file


def load(operations: Sequence[Operation], blas: Blas, lanes: Streams) -> Run:
    steps = [step for operation in operations for step in _steps(operation, blas)]
    keeps_order = any(isinstance(operation, Callback) for operation in operations)  # what else it touches is unknown
    steps = steps if keeps_order else joined(steps)
    launches = iter(compile_launches([step.work for step in steps if isinstance(step.work, Launch)]))
    calls = [next(launches) if isinstance(step.work, Launch) else step.work for step in steps]
    if keeps_order:
        return in_turn(calls)
    places = place_steps([(step.reads, step.writes) for step in steps], lanes.count)
    if not any(place.lane for place in places):
        return in_turn(calls)
    return in_turn([functools.partial(lanes.run, calls, places)])


def _steps(op: Operation, blas: Blas) -> Iterator[Step]:
    def product(a: View, b: View, out: View) -> Step:
        in_bf16 = isinstance(op, Product) and op.in_bf16
        return Step(functools.partial(blas.gemm, _array(a), _array(b), _array(out), in_bf16), [a, b], [out])

    match op:
        case Map():
            yield _map(op)
        case MatMul():
            yield product(op.a, op.b, op.out)
            if op.bias or op.relu:
                biased = op.out + op.bias if op.bias else op.out
                yield _map(Map.of((op.out, relu(biased) if op.relu else biased)))
        case StackedMatMul():
            call = functools.partial(blas.stacked_gemm, _stack(op.a), _stack(op.b), _array(op.out))
            yield Step(call, op.reads(), op.writes())
        case Convolution():
            yield _whole(op, _convolve(op))
        case ConvolutionWeightGradient():
            windows = op.windows.transpose(0, 2, 3, 4, 5, 1)
            copied, filters = View.new(windows.shape), _filter_matrix(op.out)
            yield _map(Map.of((copied, windows)))
            yield product(copied.reshape(-1, filters.shape[0]).transpose(), _position_matrix(op.gradient), filters)
        case ConvolutionInputGradient():
            gradient, filters = _position_matrix(op.gradient), _filter_matrix(op.weights)
            windows = View.new((gradient.shape[0], filters.shape[0]))
            yield product(gradient, filters.transpose(), windows)
            yield Step(Launch([_add_up_windows(op, windows)]), [windows], [op.out])
        case Take():
            yield _whole(op, _take(op))
        case TakeRuns():
            yield _whole(op, _take_runs(op))
        case Routine():
            yield _whole(op, routine_kernel.routine_kernel(op, [*map(_array, op.operands)]))
        case Callback():
            call = functools.partial(op.function, [*map(_array, op.inputs)], [*map(_array, op.outputs)])
            yield Step(call, op.inputs, op.outputs)


def _map(op: Map) -> Step:
    return _whole(op, map_kernel(op, _array))


def _whole(op: Operation, kernel: Kernel) -> Step:
    """For an operation that one kernel does."""
    return Step(Launch([kernel]), op.reads(), op.writes())


def _take(op: Take) -> Kernel:
    word = np.dtype(f"u{math.gcd(op.out.shape[1], 8)}")
    out, source = (_array(view).view(word) for view in (op.out, op.source))
    constants = {"WORDS": out.size, "ROW_WORDS": out.shape[1]}
    return Kernel(
        routine_kernel.SOURCE, "take_rows", constants, [out, _array(op.indices), source], blocks_for(out.size)
    )


def _take_runs(op: TakeRuns) -> Kernel:
    constants = {"FLOATS": op.out.size, "RUN": op.out.shape[1], "SOURCE_ROW": op.source.shape[1]}
    arrays = [_array(view) for view in (op.out, op.starts, op.source)]
    return Kernel(routine_kernel.SOURCE, "take_runs", constants, arrays, blocks_for(op.out.size))


def _stack(view: View) -> Stack:
    by_rows = view if lies_by_rows(view) else view.transpose(0, 2, 1)
    return Stack(_array(view), by_rows is view, max(by_rows.strides[1], by_rows.shape[2]), view.strides[0])


def _filter_matrix(filters: View) -> View:
    return filters.transpose(*FILTER_ORDER).reshape(-1, filters.shape[0])


def _position_matrix(result: View) -> View:
    return result.transpose(*CHANNELS_LAST).reshape(-1, result.shape[1])


def _sizes(result: View, filters: View) -> dict[str, int]:
    names = ("OUTPUTS", "INPUTS", "HEIGHT", "WIDTH", "ROWS", "COLUMNS")
    return dict(zip(names, (*filters.shape, *result.shape[2:]), strict=True))


def _convolve(op: Convolution) -> Kernel:
    positions, outputs = _position_matrix(op.out).shape
    axes = ("SAMPLE", "INPUT", "ROW", "COLUMN", "Y", "X")
    strides = {f"{axis}_STRIDE": stride for axis, stride in zip(axes, op.windows.strides, strict=True)}
    constants = {
        **_sizes(op.out, op.weights),
        **strides,
        "POSITIONS": positions,
        "BIAS": bool(op.bias),
        "RELU": op.relu,
    }
    arrays = [_array(view) for view in (op.windows, op.weights, op.bias or op.weights, op.out)]
    blocks = math.ceil(positions / TILE) * math.ceil(outputs / TILE)
    return Kernel(CONVOLUTION, "convolve", constants, arrays, blocks, needs_whole_block=True)


def _add_up_windows(op: ConvolutionInputGradient, windows: View) -> Kernel:
    names = ("IMAGE_HEIGHT", "IMAGE_WIDTH", "Y_STEP", "X_STEP", "Y_DILATION", "X_DILATION", "ELEMENTS")
    geometry = dict(zip(names, (*op.out.shape[2:], *op.stride, *op.dilation, op.out.size), strict=True))
    constants = {**_sizes(op.gradient, op.weights), **geometry}
    return Kernel(CONVOLUTION, "add_up_windows", constants, [_array(windows), _array(op.out)], blocks_for(op.out.size))


def _array(view: View) -> Array:
    buffer = view.buffer
    if buffer.array is None:
        buffer.array = cupy.asarray(np.full(buffer.size, buffer.fill, buffer.dtype))
    size = buffer.dtype.itemsize
    strides = tuple(stride * size for stride in view.strides)
    return cupy.ndarray(view.shape, buffer.dtype, buffer.array.data + view.offset * size, strides)
