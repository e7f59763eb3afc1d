"""Chooses the matrix products and convolutions whose factors `precision: bf16` rounds to bfloat16."""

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
)

Precision = Literal["float32", "bf16"]

FEWEST_MULTIPLIES = 5_000_000  # a product with fewer multiplications stays in float32
SHORTEST_SIDE = 64  # in a matrix product with a shorter side, rounding a factor costs about as much as using it


def with_large_products_in_bf16(operations: Sequence[Operation]) -> list[Operation]:
    """A plan's operations, with each large matrix product and convolution marked to round its factors to bfloat16."""
    return [replace(op, in_bf16=True) if isinstance(op, Product) and _is_large(op) else op for op in operations]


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
