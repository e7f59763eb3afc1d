"""The operators that make, rearrange or pick elements."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from argmax.engine.chainer_loader import F, Variable
from argmax.networks.graphs.operators.tensors import (
    along,
    as_indices,
    constant,
    filled,
    positions,
    require,
    stepwise,
    where,
)

MOST_PIECES = 4096  # that one operator cuts a tensor into


def _full(size: Sequence[int], value: float) -> np.ndarray:
    return np.broadcast_to(np.float32(value), size)


def _arange(*bounds: float) -> np.ndarray:
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    require((end - start) / step <= 2**24, "so long a range")
    return np.arange(start, end, step).astype(np.float32)


def _expand(x: Variable, size: Sequence[int]) -> Variable:
    old = (1,) * (len(size) - x.ndim) + x.shape
    return F.broadcast_to(x, tuple(before if now == -1 else now for before, now in zip(old, size, strict=True)))


def _repeat(x: Variable, repeats: Sequence[int]) -> Variable:
    counts = [1] * (x.ndim - len(repeats)) + list(repeats)
    sizes = (1,) * (len(counts) - x.ndim) + x.shape
    single = F.reshape(x, [part for size in sizes for part in (1, size)])
    repeated = F.broadcast_to(single, tuple(itertools.chain(*zip(counts, sizes, strict=True))))
    return F.reshape(repeated, [count * size for count, size in zip(counts, sizes, strict=True)])


def _repeat_interleave(x: Variable, repeats: int, dim: int, output_size: int | None = None) -> Variable:
    after = dim % x.ndim + 1
    repeated = F.broadcast_to(F.expand_dims(x, after), (*x.shape[:after], repeats, *x.shape[after:]))
    return F.reshape(repeated, (*x.shape[: after - 1], -1, *x.shape[after:]))


def _slice(x: Variable, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Variable:
    is_all = slice(start, end, step).indices(x.shape[dim]) == (0, x.shape[dim], 1)
    return x if is_all else along(x, dim, slice(start, end, step))


def _slice_scatter(
    x: Variable, part: Variable, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Variable:
    """A copy of `x` with `part` in the place of a slice."""
    require(step == 1, "writing to a slice with a step")
    start, end, _ = slice(start, end).indices(x.shape[dim])
    before = [_slice(x, dim, None, start)] if start else []
    after = [_slice(x, dim, end)] if end < x.shape[dim] else []
    return F.concat([*before, part, *after], dim) if before or after else part


def _select_scatter(x: Variable, part: Variable, dim: int, index: int) -> Variable:
    index %= x.shape[dim]
    return _slice_scatter(x, F.expand_dims(part, dim % x.ndim), dim, index, index + 1)


def _split(x: Variable, sizes: int | Sequence[int], dim: int = 0) -> list[Variable]:
    length = x.shape[dim]
    starts = range(0, length, sizes) if isinstance(sizes, int) else [0, *itertools.accumulate(sizes[:-1])]
    require(len(starts) <= MOST_PIECES, f"a split into more than {MOST_PIECES:,} pieces")
    return [_slice(x, dim, start, end) for start, end in itertools.pairwise([*starts, length])]


def _pad(x: Variable, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Variable:
    """Pad the last axes. `pad` has the amounts before and after the last axis, then those of the one before it."""
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    require(min(pad) >= 0, "negative padding")
    if mode == "constant":
        return F.pad(x, widths, "constant", constant_values=value or 0.0) if any(pad) else x
    require(max(pad) <= MOST_PIECES, "so wide a padding")
    kind: Any = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[mode]
    for axis, (before, after) in enumerate(widths):
        if before or after:
            sources = np.pad(np.arange(x.shape[axis]), (before, after), kind).tolist()
            edges = [_slice(x, axis, at, at + 1) for at in (*sources[:before], *sources[len(sources) - after :])]
            x = F.concat([*edges[:before], x, *edges[before:]], axis)
    return x


def _flip(x: Variable, dims: Sequence[int]) -> Variable:
    for dim in dims:
        x = F.flip(x, dim)
    return x


def _triangle(x: Variable, diagonal: int, is_lower: bool) -> Variable:
    above = positions(x, -1) - positions(x, -2)
    return where(stepwise(np.greater_equal, *((diagonal, above) if is_lower else (above, diagonal))), x, 0.0)


def _index(x: Variable, indices: Sequence[Variable | None]) -> Variable:
    return x[tuple(slice(None) if index is None else as_indices(index).array for index in indices)]


def _gather(x: Variable, dim: int, index: Variable, sparse_grad: bool = False) -> Variable:
    dim %= x.ndim
    x = x[tuple(slice(None if axis == dim else size) for axis, size in enumerate(index.shape))]
    choices = F.expand_dims(x, dim)  # whose next axis has the elements to pick among
    is_picked = stepwise(np.equal, F.expand_dims(index, dim + 1), positions(choices, dim + 1))
    return F.sum(where(is_picked, choices, 0.0), axis=dim + 1)


def _one_hot(x: Variable, num_classes: int) -> Variable:
    require(num_classes > 0, "one_hot without num_classes")
    return stepwise(np.equal, F.expand_dims(x, x.ndim), constant(np.arange(num_classes), x))


OPERATORS: dict[str, Callable[..., Any]] = {
    "zeros": lambda size: _full(size, 0),
    "ones": lambda size: _full(size, 1),
    "full": _full,
    "zeros_like": lambda x: filled(x.shape, 0, x),
    "ones_like": lambda x: filled(x.shape, 1, x),
    "full_like": lambda x, value: filled(x.shape, value, x),
    "new_zeros": lambda x, size: filled(size, 0, x),
    "new_ones": lambda x, size: filled(size, 1, x),
    "new_full": lambda x, size, value: filled(size, value, x),
    "arange": _arange,
    "linspace": lambda start, end, steps: np.linspace(start, end, steps, dtype=np.float32),
    "alias": lambda x: x,
    "copy": lambda x, source: F.broadcast_to(source, x.shape),
    "fill": lambda x, value: F.broadcast_to(value if isinstance(value, Variable) else constant(value, x), x.shape),
    "reshape": lambda x, shape: F.reshape(x, tuple(shape)),
    "permute": lambda x, dims: F.transpose(x, [dim % x.ndim for dim in dims]),
    "transpose": lambda x, first, second: F.swapaxes(x, first % x.ndim, second % x.ndim),
    "numpy_T": F.transpose,
    "t": F.transpose,
    "mT": lambda x: F.swapaxes(x, x.ndim - 2, x.ndim - 1),
    "movedim": lambda x, source, destination: F.moveaxis(x, tuple(np.ravel(source)), tuple(np.ravel(destination))),
    "expand": _expand,
    "expand_as": lambda x, other: F.broadcast_to(x, other.shape),
    "repeat": _repeat,
    "repeat_interleave": _repeat_interleave,
    "cat": lambda parts, dim=0: F.concat(parts, dim),
    "stack": lambda parts, dim=0: F.stack(parts, dim),
    "slice": _slice,
    "narrow": lambda x, dim, start, length: _slice(_slice(x, dim, start), dim, None, length),
    "select": along,
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
    "split": _split,
    "chunk": lambda x, chunks, dim=0: _split(x, math.ceil(x.shape[dim] / chunks), dim),
    "unbind": lambda x, dim=0: [along(piece, dim, 0) for piece in _split(x, 1, dim)],
    "getitem": lambda results, index: results[index],
    "pad": _pad,
    "flip": _flip,
    "tril": lambda x, diagonal=0: _triangle(x, diagonal, is_lower=True),
    "triu": lambda x, diagonal=0: _triangle(x, diagonal, is_lower=False),
    "index": _index,
    "index_select": lambda x, dim, index: along(x, dim, as_indices(index).array),
    "gather": _gather,
    "one_hot": _one_hot,
}
