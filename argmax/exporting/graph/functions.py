"""Functions like NumPy's that take tensors, constant arrays, or both. Of constants alone, they give a constant."""

import string
from collections.abc import Sequence

import numpy as np

from argmax.exporting.graph.tensors import Operand, Shape, Tensor, broadcasting, elementwise, promoted

OUT_OF_RANGE = 2**62  # a position that every runtime refuses, so that a wrong index never reads another observation


def first_tensor(*operands: Operand) -> Tensor | None:
    """The first operand that depends on the observation, or None if all are constants."""
    return next((x for x in operands if isinstance(x, Tensor)), None)


def as_tensor(x: Operand, like: Tensor) -> Tensor:
    """A tensor as it is, or a constant repeated for each observation in the batch that `like` is from."""
    if isinstance(x, Tensor):
        return x
    zero = (_row_numbers(like) * 0).astype(x.dtype).reshape(())
    repeated: Tensor = zero + x if x.any() else broadcast_to(zero, x.shape)
    return repeated


def where(condition: Operand, a: Operand, b: Operand) -> Operand:
    """`a` where the condition is not 0, and `b` elsewhere."""
    if first_tensor(condition, a, b) is None:
        return np.where(condition, a, b)
    return elementwise("where", condition.astype(bool), *promoted(a, b))


def broadcast_to(x: Operand, shape: Shape) -> Operand:
    """The values repeated to fill a shape."""
    if not isinstance(x, Tensor):
        return np.broadcast_to(x, shape)
    return x.reshape(shape) if x.size == np.prod(shape) else broadcasting("broadcast", [x], shape, x.dtype)


def moveaxis(x: Operand, source: int | Sequence[int], destination: int | Sequence[int]) -> Operand:
    """The values with some axes moved, and the others in their old order."""
    return x.transpose(np.moveaxis(np.empty(range(x.ndim)), source, destination).shape)  # its sizes number its axes


def concatenate(parts: Sequence[Operand], axis: int) -> Operand:
    """The parts joined along an axis."""
    if (like := first_tensor(*parts)) is None:
        return np.concatenate(parts, axis)
    if not axis % like.ndim:
        return concatenate([part[None] for part in parts], 1)[0]
    first, *others = (as_tensor(part, like) for part in parts if part.size)
    return first.along(axis, "concatenate", *others, size=sum(part.shape[axis] for part in parts)) if others else first


def pad(x: Operand, widths: Sequence[Sequence[int]], fill: float) -> Operand:
    """The values with `fill` before and after them along each axis, by a pair of widths for each."""
    if not np.any(widths):
        return x
    if not isinstance(x, Tensor):
        return np.pad(x, widths, constant_values=fill)
    if any(widths[0]):
        return pad(x[None], [(0, 0), *widths], fill)[0]
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    return Tensor("pad", [x], shape, x.dtype, widths=np.array(widths).tolist(), fill=float(fill))


def flat_positions(indices: Sequence[Operand], sizes: Sequence[int]) -> Operand:
    """The vector of int64 positions that an index for each of some axes stands for, once those axes are merged.

    A negative index counts from the end.
    """
    positions: Operand = 0
    for index, size in zip(indices, sizes, strict=True):
        index = index.astype(np.int64)
        index = where(index < 0, index + size, index)
        in_range = where(index < size, where(index < 0, -1, positions), -1)
        positions = where(in_range < 0, -1, in_range * size + index)
    return where(positions < 0, OUT_OF_RANGE, positions).reshape((-1,))


def take(x: Operand, positions: Operand, axis: int = 0) -> Operand:
    """The entries of `x` along an axis, at a vector of int64 positions that are not negative."""
    if not isinstance(positions, Tensor):
        return (
            x.along(axis, "take", positions, size=positions.size) if isinstance(x, Tensor) else x.take(positions, axis)
        )
    table = moveaxis(x, axis, 0) if axis else x
    if isinstance(table, Tensor):
        positions = positions + _row_numbers(table) * table.shape[0]
    return moveaxis(Tensor("take", [table, positions], (positions.size, *table.shape[1:]), x.dtype, axis=0), 0, axis)


def scatter(values: Operand, positions: Operand, size: int, axis: int = 0) -> Operand:
    """Zeros with `size` entries along an axis, to which the entries of `values` are added at a vector of positions."""
    rows = moveaxis(values, axis, 0)
    shape = (size, *rows.shape[1:])
    if (like := first_tensor(values, positions)) is None:
        sums = np.zeros(shape, values.dtype)
        np.add.at(sums, positions, rows)
        return moveaxis(sums, 0, axis)
    rows = as_tensor(rows, like).reshape((positions.size, -1))
    table = as_tensor(np.zeros((size, rows.shape[1]), rows.dtype), like)
    added = Tensor("add_rows", [table, positions + _row_numbers(like) * size, rows], table.shape, table.dtype)
    return moveaxis(added.reshape(shape), 0, axis)


def matmul(a: Operand, b: Operand) -> Operand:
    """The product of two matrices, or of stacks of them."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*stack, a.shape[-2], b.shape[-1])
    if first_tensor(a, b) is None:
        return a @ b
    if b.ndim == 2 and not isinstance(b, Tensor):
        return Tensor("matmul", [a, b], shape, a.dtype)
    return broadcasting("matmul", [a, b], shape if stack else (1, *shape), a.dtype).reshape(shape)


def einsum(operands: Sequence[Operand], labels: Sequence[Sequence[str]], wanted: Sequence[str]) -> Tensor:
    """The product of the operands, of which one must be a tensor, summed to the axes that `wanted` labels."""
    sizes = {
        label: size for x, own in zip(operands, labels, strict=True) for label, size in zip(own, x.shape, strict=True)
    }
    batch = string.ascii_letters[0]
    letters = dict(zip(sizes, string.ascii_letters[1:], strict=False))

    def subscripts(own: Sequence[str], has_batch: bool) -> str:
        return batch * has_batch + "".join(letters[label] for label in own)

    terms = [subscripts(own, isinstance(x, Tensor)) for x, own in zip(operands, labels, strict=True)]
    equation = f"{','.join(terms)}->{subscripts(wanted, True)}"
    lifted = [x[None] if isinstance(x, Tensor) else x for x in operands]
    return Tensor("einsum", lifted, (1, *(sizes[label] for label in wanted)), operands[0].dtype, equation=equation)[0]


def _row_numbers(like: Tensor) -> Tensor:
    """Each observation's row in the batch that `like` is from, as a tensor of shape (1,)."""
    return Tensor("row_numbers", [like.reshape((1, -1))], (1,), np.int64)
