"""Chooses the CPU kernel launches for each operation of a traced function."""

import math
from collections.abc import Iterator

from argmax.engine.cpu import convolutions
from argmax.engine.cpu.background import ConvolveOverBackground, FindBackground
from argmax.engine.cpu.kernels.routines import RoutineKernel, TakeKernel
from argmax.engine.cpu.kernels.shift import ShiftKernel
from argmax.engine.cpu.launches import ELEMENTS_PER_TASK, CpuLaunch, map_launches, split_into_tasks
from argmax.engine.cpu.matrix_products import matrix_product, stacked_product
from argmax.engine.plan.operations import (
    Convolution,
    ConvolutionInputGradient,
    ConvolutionWeightGradient,
    Map,
    MatMul,
    Operation,
    ShiftImages,
    StackedMatMul,
    Take,
)
from argmax.engine.plan.routines import Routine


def lower_operation(operation: Operation) -> Iterator[CpuLaunch]:
    """The CPU kernel launches that carry out one operation, such as a matrix product, in order."""
    match operation:
        case Map():
            return map_launches(operation)
        case MatMul():
            return matrix_product(operation)
        case StackedMatMul():
            return stacked_product(operation)
        case Convolution():
            return convolutions.forward(operation)
        case ConvolutionWeightGradient():
            return convolutions.weight_gradient(operation)
        case ConvolutionInputGradient():
            return convolutions.input_gradient(operation)
        case FindBackground():
            return operation.background.find()
        case ConvolveOverBackground(product=Convolution() as product):
            return operation.background.forward(product)
        case ConvolveOverBackground(product=ConvolutionWeightGradient() as product):
            return operation.background.weight_gradient(product)
        case Take():
            return _take(operation)
        case ShiftImages(source, top, left, out, most):
            kernel = ShiftKernel(out.shape[1:], most, out.buffer.dtype.str)
            return iter([CpuLaunch(kernel, (out, source, top, left), (out,), out.buffer.bytes // 4)])
        case Routine():
            views = tuple(view[None] for view in operation.operands)
            written = tuple(view[None] for view in operation.written)
            return iter([CpuLaunch(RoutineKernel(operation.body, operation.locals), views, written, work=0)])
    raise TypeError(f"no CPU kernel for {type(operation).__name__}")


def _take(op: Take) -> Iterator[CpuLaunch]:
    row_bytes = op.out.shape[1]
    rows = math.ceil(ELEMENTS_PER_TASK / row_bytes)
    for out, indices in zip(split_into_tasks(op.out, 0, rows), split_into_tasks(op.indices, 0, rows), strict=True):
        source = op.source.broadcast_to((out.shape[0], *op.source.shape))
        yield CpuLaunch(TakeKernel(out.shape[1], row_bytes), (out, indices, source), (out,), out.size // 4)
