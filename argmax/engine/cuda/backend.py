"""Loads a plan's operations for the GPU, as fused kernels and, for large products, cuBLAS."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cupy

from argmax.engine.arrays import Array
from argmax.engine.cuda.blas import Blas
from argmax.engine.cuda.kernels import Kernel, Step, blocks_for, compile_kernels
from argmax.engine.cuda.lanes import Access, Lanes, place_steps
from argmax.engine.cuda.map_kernel import map_kernel
from argmax.engine.cuda.product_kernel import Matrix, product_steps
from argmax.engine.plan.formulas import relu
from argmax.engine.plan.operations import (
    Callback,
    Convolution,
    ConvolutionInputGradient,
    ConvolutionWeightGradient,
    Map,
    MatMul,
    Operation,
    in_turn,
)
from argmax.engine.plan.rules.layers import FILTER_ORDER
from argmax.engine.plan.views import CHANNELS_LAST, View

CONVOLUTION = Path(__file__).with_name("convolution.cu")
# Multiplications in a product from which cuBLAS takes it. Below that, the kernel that it picks can be several times
# slower than ours, and differs between cards.
LARGE_PRODUCT = 2**28


def load(operations: Sequence[Operation], blas: Blas, lanes: Lanes) -> Callable[[], None]:
    steps = [step for operation in operations for step in _steps(operation, blas)]
    launches = iter(compile_kernels([step.work for step in steps if isinstance(step.work, Kernel)]))
    calls = [next(launches) if isinstance(step.work, Kernel) else step.work for step in steps]
    if any(isinstance(operation, Callback) for operation in operations):  # what else it touches is unknown
        return in_turn(calls)
    accesses = [Access([*map(_addresses, step.reads)], [*map(_addresses, step.writes)]) for step in steps]
    places = place_steps(accesses, lanes.count)
    if not any(place.lane for place in places):
        return in_turn(calls)

    def run() -> None:
        lanes.run(calls, places)

    return run


def _steps(op: Operation, blas: Blas) -> Iterator[Step]:
    match op:
        case Map():
            yield _map(op)
        case MatMul():
            yield from _product(op, blas)
        case Convolution():
            windows, filters = Matrix(op.windows.transpose(0, 2, 3, 4, 5, 1), 3), _filter_matrix(op.weights)
            out = _position_matrix(op.out)
            yield from product_steps(windows, Matrix(filters.transpose()), out, _array, op.bias, op.relu)
        case ConvolutionWeightGradient():
            yield from _weight_gradient(op, blas)
        case ConvolutionInputGradient():
            gradient, filters = _position_matrix(op.gradient), _filter_matrix(op.weights)
            of_windows = View.new((gradient.shape[0], filters.shape[0]))
            yield from _product(MatMul(gradient, filters.transpose(), of_windows), blas)
            yield Step(_add_up_windows(op, of_windows), [of_windows], [op.out])
        case Callback():
            call = functools.partial(op.function, [*map(_array, op.inputs)], [*map(_array, op.outputs)])
            yield Step(call, op.inputs, op.outputs)


def _map(op: Map) -> Step:
    return Step(map_kernel(op, _array), op.reads(), op.writes())


def _product(op: MatMul, blas: Blas) -> Iterator[Step]:
    a, b, out = op.a, op.b, op.out
    if out.size * a.shape[1] < LARGE_PRODUCT:
        yield from product_steps(Matrix(a), Matrix(b.transpose()), out, _array, op.bias, op.relu)
        return
    yield Step(functools.partial(blas.gemm, _array(a), _array(b), _array(out)), [a, b], [out])
    if op.bias or op.relu:
        biased = out + op.bias if op.bias else out
        yield _map(Map.of((out, relu(biased) if op.relu else biased)))


def _weight_gradient(op: ConvolutionWeightGradient, blas: Blas) -> Iterator[Step]:
    """Our kernel reads the windows in place, and cuBLAS needs a copy."""
    gradient, out = _position_matrix(op.gradient), _filter_matrix(op.out)
    if out.size * gradient.shape[0] < LARGE_PRODUCT:
        windows = Matrix(op.windows.transpose(4, 5, 1, 0, 2, 3), 3)
        yield from product_steps(windows, Matrix(gradient.transpose()), out, _array)
        return
    by_position = op.windows.transpose(0, 2, 3, 4, 5, 1)
    copied = View.new(by_position.shape)
    yield _map(Map.of((copied, by_position)))
    yield from _product(MatMul(copied.reshape(-1, out.shape[0]).transpose(), gradient, out), blas)


def _filter_matrix(filters: View) -> View:
    return filters.transpose(*FILTER_ORDER).reshape(-1, filters.shape[0])


def _position_matrix(result: View) -> View:
    return result.transpose(*CHANNELS_LAST).reshape(-1, result.shape[1])


def _add_up_windows(op: ConvolutionInputGradient, windows: View) -> Kernel:
    names = ("IMAGE_HEIGHT", "IMAGE_WIDTH", "Y_STEP", "X_STEP", "Y_DILATION", "X_DILATION", "ELEMENTS")
    geometry = dict(zip(names, (*op.out.shape[2:], *op.stride, *op.dilation, op.out.size), strict=True))
    sizes = ("INPUTS", "HEIGHT", "WIDTH", "ROWS", "COLUMNS")
    constants = geometry | dict(zip(sizes, (*op.weights.shape[1:], *op.gradient.shape[2:]), strict=True))
    return Kernel(CONVOLUTION, "add_up_windows", constants, [_array(windows), _array(op.out)], blocks_for(op.out.size))


def _array(view: View) -> Array:
    buffer = view.buffer
    if buffer.array is None:
        buffer.array = cupy.full(buffer.size, buffer.fill, buffer.dtype)
    size = buffer.dtype.itemsize
    strides = tuple(stride * size for stride in view.strides)
    return cupy.ndarray(view.shape, buffer.dtype, buffer.array.data + view.offset * size, strides)


def _addresses(view: View) -> range:
    """Two buffers may be views of one array, so it takes addresses to tell what they share."""
    start, size = _array(view).data.ptr, view.buffer.dtype.itemsize
    reaches = [(length - 1) * stride * size for length, stride in zip(view.shape, view.strides, strict=True)]
    return range(
        start + sum(min(reach, 0) for reach in reaches), start + sum(max(reach, 0) for reach in reaches) + size
    )
