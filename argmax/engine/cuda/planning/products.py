"""Turns matrix products into commands. A weight gradient, with its small result and long sums, is split along them."""

import math
from collections.abc import Iterator

from argmax.engine.cuda.planning.commands import GpuCommand, gemm_command
from argmax.engine.cuda.planning.maps import map_commands
from argmax.engine.plan.formulas import relu
from argmax.engine.plan.operations import Map, MatMul, Product
from argmax.engine.plan.views import View

GEMM_TILE = 64  # about the side of the piece of a result that cuBLAS gives to one block
BLOCKS_ON_A_CARD = 256  # two for each processor of a large card
FEWEST_ROWS = 256  # in each part of a split product
FEWEST_PARTS = 12  # with fewer, adding them up costs about as much as the split saves


def matmul_commands(op: MatMul) -> Iterator[GpuCommand]:
    """The commands of a matrix product, and of its bias and its ReLU."""
    inputs = op.a.transpose()
    is_weight_gradient = inputs.is_dense() and op.b.is_dense()
    parts = part_count(inputs.shape[0], op.out, op) if is_weight_gradient else 1
    if parts > 1:
        partial = View.new((parts, *op.out.shape))
        yield partial_products(inputs, op.b, partial, op)
        yield from map_commands(Map.of((op.out, partial)))
    else:
        yield gemm_command(op.a, op.b, op.out, op)
    if op.bias or op.relu:
        biased = op.out + op.bias if op.bias else op.out
        yield from map_commands(Map.of((op.out, relu(biased) if op.relu else biased)))


def part_count(rows: int, out: View, op: Product) -> int:
    """Into how many equal parts to split the sums, of `rows` terms each, that give the matrix `out`. 1 for no split.

    A product in bfloat16 is left whole, since a product of stacks does not round its factors so.
    """
    tiles = math.prod(math.ceil(side / GEMM_TILE) for side in out.shape)
    most = 1 if op.in_bf16 else min(BLOCKS_ON_A_CARD // max(tiles, 1), rows // FEWEST_ROWS)
    return next((parts for parts in range(most, FEWEST_PARTS - 1, -1) if rows % parts == 0), 1)


def partial_products(inputs: View, gradient: View, partial: View, op: Product) -> GpuCommand:
    """The command that fills the stack `partial` with matrices whose sum is `inputs.T @ gradient`.

    Each comes from an equal share of the rows of the two factors, which are dense.
    """
    parts = partial.shape[0]
    if parts == 1:
        return gemm_command(inputs.transpose(), gradient, partial[0], op)
    left = inputs.reshape(parts, -1, inputs.shape[1]).transpose(0, 2, 1)
    return gemm_command(left, gradient.reshape(parts, -1, gradient.shape[1]), partial, op)
