"""Chooses the kernel launches for each operation of a plan."""

from collections.abc import Iterator

from argmax.engine.cpu import convolutions
from argmax.engine.cpu.launches import Launch, map_launches
from argmax.engine.cpu.matrix_products import matrix_product
from argmax.engine.plan.operations import (
    Convolution,
    ConvolutionInputGradient,
    ConvolutionWeightGradient,
    Map,
    MatMul,
    Operation,
)


def launches(operation: Operation) -> Iterator[Launch]:
    match operation:
        case Map():
            return map_launches(operation)
        case MatMul():
            return matrix_product(operation)
        case Convolution():
            return convolutions.forward(operation)
        case ConvolutionWeightGradient():
            return convolutions.weight_gradient(operation)
        case ConvolutionInputGradient():
            return convolutions.input_gradient(operation)
    raise TypeError(f"no CPU kernel for {type(operation).__name__}")
