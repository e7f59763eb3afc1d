"""Loads a plan's operations for the GPU, as fused kernels and cuBLAS products."""

import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import cupy
import numpy as np

from argmax.engine.cuda import routine_kernel
from argmax.engine.cuda.blas import Blas, MatrixStack
from argmax.engine.cuda.cupy_types import CupyArray
from argmax.engine.cuda.joining import GpuCommand, join_launches
from argmax.engine.cuda.kernels import CudaKernel, CudaLaunch, blocks_for, compile_launches
from argmax.engine.cuda.map_kernel import map_kernel
from argmax.engine.cuda.streams import Streams, assign_streams
from argmax.engine.plan.formulas import relu
from argmax.engine.plan.operations import (
    Convolution,
    ConvolutionInputGradient,
    ConvolutionWeightGradient,
    LoadedPlan,
    Map,
    MatMul,
    Operation,
    Product,
    PythonCall,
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
TILE = 32  # the side of the piece of the result that a block computes; it must equal TILE in convolution.cu


def load(operations: Sequence[Operation], blas: Blas, streams: Streams) -> LoadedPlan:
    """Compile a plan's operations for the GPU, allocate their buffers, and return the function that runs them.

    `blas` runs the matrix products. Independent work is spread over `streams` while a CUDA graph is recorded, unless
    the plan calls Python.
    """
    commands = [command for operation in operations for command in _commands_for(operation, blas)]
    # A callback may touch memory that it does not declare, so a plan that has one must run in its given order.
    has_callback = any(isinstance(operation, PythonCall) for operation in operations)
    commands = commands if has_callback else join_launches(commands)
    launches = iter(compile_launches([command.work for command in commands if isinstance(command.work, CudaLaunch)]))
    calls = [next(launches) if isinstance(command.work, CudaLaunch) else command.work for command in commands]
    if has_callback:
        return in_turn(calls)
    assignments = assign_streams([(command.reads, command.writes) for command in commands], streams.count)
    if not any(assignment.stream for assignment in assignments):
        return in_turn(calls)
    return in_turn([functools.partial(streams.run, calls, assignments)])


def _commands_for(op: Operation, blas: Blas) -> Iterator[GpuCommand]:
    """The kernel launches, cuBLAS calls and Python calls that carry out one operation, in order."""

    def product(a: View, b: View, out: View) -> GpuCommand:
        in_bf16 = isinstance(op, Product) and op.in_bf16
        call = functools.partial(blas.gemm, _array_of(a), _array_of(b), _array_of(out), in_bf16)
        return GpuCommand(call, [a, b], [out])

    match op:
        case Map():
            yield _map(op)
        case MatMul():
            yield product(op.a, op.b, op.out)
            if op.bias or op.relu:
                biased = op.out + op.bias if op.bias else op.out
                yield _map(Map.of((op.out, relu(biased) if op.relu else biased)))
        case StackedMatMul():
            call = functools.partial(blas.stacked_gemm, _matrix_stack(op.a), _matrix_stack(op.b), _array_of(op.out))
            yield GpuCommand(call, op.reads(), op.writes())
        case Convolution():
            yield _single_kernel(op, _convolve(op))
        case ConvolutionWeightGradient():
            windows = op.windows.transpose(0, 2, 3, 4, 5, 1)
            copied = View.new(windows.shape)
            filters = _filter_matrix(op.out)
            yield _map(Map.of((copied, windows)))
            yield product(copied.reshape(-1, filters.shape[0]).transpose(), _position_matrix(op.gradient), filters)
        case ConvolutionInputGradient():
            gradient = _position_matrix(op.gradient)
            filters = _filter_matrix(op.weights)
            windows = View.new((gradient.shape[0], filters.shape[0]))
            yield product(gradient, filters.transpose(), windows)
            yield GpuCommand(CudaLaunch([_col2im(op, windows)]), [windows], [op.out])
        case Take():
            yield _single_kernel(op, _take(op))
        case TakeRuns():
            yield _single_kernel(op, _take_runs(op))
        case Routine():
            yield _single_kernel(op, routine_kernel.routine_kernel(op, _arrays_of(op.operands)))
        case PythonCall():
            call = functools.partial(op.function, _arrays_of(op.inputs), _arrays_of(op.outputs))
            yield GpuCommand(call, op.inputs, op.outputs)


def _map(op: Map) -> GpuCommand:
    return _single_kernel(op, map_kernel(op, _array_of))


def _single_kernel(op: Operation, kernel: CudaKernel) -> GpuCommand:
    """The command for an operation that one kernel carries out alone."""
    return GpuCommand(CudaLaunch([kernel]), op.reads(), op.writes())


def _take(op: Take) -> CudaKernel:
    word = np.dtype(f"u{math.gcd(op.out.shape[1], 8)}")
    out = _array_of(op.out).view(word)
    source = _array_of(op.source).view(word)
    constants = {"WORDS": out.size, "ROW_WORDS": out.shape[1]}
    return CudaKernel(
        routine_kernel.SOURCE, "take_rows", constants, [out, _array_of(op.indices), source], blocks_for(out.size)
    )


def _take_runs(op: TakeRuns) -> CudaKernel:
    constants = {"FLOATS": op.out.size, "RUN": op.out.shape[1], "SOURCE_ROW": op.source.shape[1]}
    arrays = _arrays_of([op.out, op.starts, op.source])
    return CudaKernel(routine_kernel.SOURCE, "take_runs", constants, arrays, blocks_for(op.out.size))


def _matrix_stack(view: View) -> MatrixStack:
    by_rows = view if lies_by_rows(view) else view.transpose(0, 2, 1)
    return MatrixStack(_array_of(view), by_rows is view, max(by_rows.strides[1], by_rows.shape[2]), view.strides[0])


def _filter_matrix(filters: View) -> View:
    """A convolution's filters as a matrix: a row for each (y, x, input channel), a column for each output channel."""
    return filters.transpose(*FILTER_ORDER).reshape(-1, filters.shape[0])


def _position_matrix(result: View) -> View:
    """A convolution's result as a matrix: a row for each (sample, y, x), and a column for each output channel."""
    return result.transpose(*CHANNELS_LAST).reshape(-1, result.shape[1])


def _size_constants(result: View, filters: View) -> dict[str, int]:
    names = ("OUTPUTS", "INPUTS", "HEIGHT", "WIDTH", "ROWS", "COLUMNS")
    return dict(zip(names, (*filters.shape, *result.shape[2:]), strict=True))


def _convolve(op: Convolution) -> CudaKernel:
    positions, outputs = _position_matrix(op.out).shape
    axes = ("SAMPLE", "INPUT", "ROW", "COLUMN", "Y", "X")
    strides = {f"{axis}_STRIDE": stride for axis, stride in zip(axes, op.windows.strides, strict=True)}
    constants = {
        **_size_constants(op.out, op.weights),
        **strides,
        "POSITIONS": positions,
        "BIAS": bool(op.bias),
        "RELU": op.relu,
    }
    arrays = _arrays_of([op.windows, op.weights, op.bias or op.weights, op.out])
    blocks = math.ceil(positions / TILE) * math.ceil(outputs / TILE)
    return CudaKernel(CONVOLUTION, "convolve", constants, arrays, blocks, needs_whole_block=True)


def _col2im(op: ConvolutionInputGradient, windows: View) -> CudaKernel:
    """The kernel that adds up the gradients of a convolution's overlapping windows into the image's gradient.

    `windows` holds the gradient of each window, and the kernel writes `op.out`.
    """
    names = ("IMAGE_HEIGHT", "IMAGE_WIDTH", "Y_STEP", "X_STEP", "Y_DILATION", "X_DILATION", "ELEMENTS")
    geometry = dict(zip(names, (*op.out.shape[2:], *op.stride, *op.dilation, op.out.size), strict=True))
    constants = {**_size_constants(op.gradient, op.weights), **geometry}
    return CudaKernel(CONVOLUTION, "col2im", constants, _arrays_of([windows, op.out]), blocks_for(op.out.size))


def _arrays_of(views: Sequence[View]) -> list[CupyArray]:
    return [_array_of(view) for view in views]


def _array_of(view: View) -> CupyArray:
    """A CuPy array over the elements of a view. The view's buffer is allocated and filled on first use."""
    buffer = view.buffer
    if buffer.array is None:
        buffer.array = cupy.asarray(np.full(buffer.size, buffer.fill, buffer.dtype))
    size = buffer.dtype.itemsize
    strides = tuple(stride * size for stride in view.strides)
    start = cast(CupyArray, buffer.array).data + view.offset * size
    array: CupyArray = cupy.ndarray(view.shape, buffer.dtype, start, strides)
    return array
