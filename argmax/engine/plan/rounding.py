"""Chooses the matrix products and convolutions whose factors are rounded, by `precision: bf16` or `tf32: true`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from argmax.engine.plan.operations import (
    Convolution,
    ConvolutionInputGradient,
    ConvolutionWeightGradient,
    MatMul,
    Operation,
    Product,
    StackedMatMul,
)

Precision = Literal["float32", "bf16"]

FEWEST_MULTIPLIES = 5_000_000  # a product with fewer multiplications stays in float32
SHORTEST_SIDE = 64  # in a matrix product with a shorter side, rounding a factor costs about as much as using it


def with_large_products_in_bf16(operations: Sequence[Operation]) -> list[Operation]:
    """The operations, with each large matrix product and convolution marked to round its factors to bfloat16."""
    return [replace(op, in_bf16=True) if isinstance(op, Product) and _is_large(op) else op for op in operations]


def with_products_in_tf32(operations: Sequence[Operation]) -> list[Operation]:
    """The operations, with every matrix product and convolution marked to round its factors to TF32."""
    return [replace(op, in_tf32=True) if isinstance(op, Product | StackedMatMul) else op for op in operations]


def is_in_tf32(op: Operation) -> bool:
    """Whether the operation is a product that is marked to round its factors to TF32."""
    return isinstance(op, Product | StackedMatMul) and op.in_tf32


def is_in_bf16(op: Operation) -> bool:
    """Whether the operation is a product that is marked to round its factors to bfloat16."""
    return isinstance(op, Product) and op.in_bf16


def _is_large(op: Product) -> bool:
    match op:
        case MatMul():
            sides = (*op.a.shape, op.b.shape[1])
            return min(sides) >= SHORTEST_SIDE and math.prod(sides) >= FEWEST_MULTIPLIES
        case Convolution():
            filters = op.weights
            result = op.out
        case ConvolutionWeightGradient():
            filters = op.out
            result = op.gradient
        case ConvolutionInputGradient():
            filters = op.weights
            result = op.gradient
    return result.size * filters[0].size >= FEWEST_MULTIPLIES
