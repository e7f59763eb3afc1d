"""Loads a plan on a GPU: allocates its memory, compiles its kernels, and binds its commands to both."""

import functools
from collections.abc import Callable, Sequence
from typing import cast

import cupy
import numpy as np

from argmax.engine.cuda.blas import Blas, MatrixStack
from argmax.engine.cuda.cudnn.binding import Cudnn
from argmax.engine.cuda.cupy_types import CupyArray
from argmax.engine.cuda.kernels import THREADS, CudaLaunch, compile_launches
from argmax.engine.cuda.planning.commands import CudnnCall, Gemm
from argmax.engine.cuda.planning.cudnn_commands import ChooseAlgorithm
from argmax.engine.cuda.planning.lowering import lower_for_gpu
from argmax.engine.cuda.streams import Streams, assign_streams
from argmax.engine.plan.operations import LoadedPlan, Operation, Product, PythonCall, in_turn, lies_by_rows
from argmax.engine.plan.views import Buffer, View


def load(
    operations: Sequence[Operation], blas: Blas, cudnn: Cudnn, choose: ChooseAlgorithm, streams: Streams
) -> LoadedPlan:
    """Compile a plan's operations for the GPU, allocate their buffers, and return the function that runs them.

    `blas` runs the matrix products, and `cudnn` the convolutions for which `choose` gives an algorithm. Independent
    work is spread over `streams` while a CUDA graph is recorded, unless the plan calls Python.
    """
    plan = lower_for_gpu(operations, choose)
    works = [command.work for command in plan.commands]
    kernels = iter(compile_launches([work for work in works if isinstance(work, CudaLaunch)]))

    def arrays_of(views: Sequence[View]) -> tuple[CupyArray, ...]:
        return tuple(_array_of(plan.placed(view)) for view in views)

    calls: list[Callable[[], None]] = []
    for work in works:
        match work:
            case CudaLaunch():
                calls.append(functools.partial(next(kernels), work.grid, (THREADS,), arrays_of(work.arguments)))
            case Gemm():
                calls.append(_bind_gemm(work, blas, *arrays_of([work.a, work.b, work.out])))
            case CudnnCall():
                calls.append(cudnn.bind(work, arrays_of(work.operands), *arrays_of([work.workspace])))
            case PythonCall():
                calls.append(functools.partial(work.function, arrays_of(work.inputs), arrays_of(work.outputs)))
    if plan.is_serial:
        return in_turn(calls)
    assignments = assign_streams(plan.accesses(), streams.count)
    if not any(assignment.stream for assignment in assignments):
        return in_turn(calls)
    return in_turn([functools.partial(streams.run, calls, assignments)])


def _bind_gemm(gemm: Gemm, blas: Blas, a: CupyArray, b: CupyArray, out: CupyArray) -> Callable[[], None]:
    op = gemm.part_of
    if len(out.shape) == 2:
        return functools.partial(blas.gemm, a, b, out, isinstance(op, Product) and op.in_bf16)
    return functools.partial(blas.stacked_gemm, _matrix_stack(gemm.a, a), _matrix_stack(gemm.b, b), out)


def _matrix_stack(view: View, array: CupyArray) -> MatrixStack:
    by_rows = view if lies_by_rows(view) else view.transpose(0, 2, 1)
    return MatrixStack(array, by_rows is view, max(by_rows.strides[1], by_rows.shape[2]), view.strides[0])


def _allocate(buffer: Buffer) -> None:
    """Give a buffer its array, filled on the card. Only a table of constants comes from the host."""
    if isinstance(buffer.fill, np.ndarray):
        buffer.array = cupy.asarray(buffer.fill, buffer.dtype)
    elif buffer.fill:
        buffer.array = cupy.full(buffer.size, buffer.fill, buffer.dtype)
    else:
        buffer.array = cupy.zeros(buffer.size, buffer.dtype)


def _array_of(view: View) -> CupyArray:
    """A CuPy array over the elements of a view. The view's buffer is allocated and filled on first use."""
    buffer = view.buffer
    if buffer.array is None:
        _allocate(buffer)
    size = buffer.dtype.itemsize
    strides = tuple(stride * size for stride in view.strides)
    start = cast(CupyArray, buffer.array).data + view.offset * size
    array: CupyArray = cupy.ndarray(view.shape, buffer.dtype, start, strides)
    return array
