"""`Tensor`: an array that is computed from one observation, and that records its operators for a whole batch.

Code treats a tensor as a NumPy array of one observation's values, and constants are plain arrays. In the exported model
the batch lies folded into each tensor's first axis: a tensor of shape (n, ...) is an array of (batch * n, ...) there.
Most operators leave that axis alone, and so serve any batch as they are. One that touches it is applied to `x[None]`,
whose first axis has nothing but the batch.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from argmax.exporting.graph.operators import COMPARISONS, UFUNCS

Shape: TypeAlias = tuple[int, ...]
Operand: TypeAlias = Any
"""A `Tensor`, or a NumPy array or a number that is the same for every observation."""

_MIRRORED = {"less": "greater", "less_equal": "greater_equal"}
_serial_numbers = itertools.count()


class Tensor(np.lib.mixins.NDArrayOperatorsMixin):
    """The result of one of the `OPERATORS`, or an input. Its methods and NumPy's ufuncs make further tensors.

    Attributes:
        operands: Tensors and constant arrays.
        options: The operator's settings, such as its `axis`.
        number: Higher than that of any tensor which this one is computed from.
    """

    def __init__(
        self, operator: str, operands: Sequence[Operand], shape: Shape, dtype: DTypeLike, **options: Any
    ) -> None:
        self.operator = operator
        self.operands = tuple(x if isinstance(x, Tensor) else np.asarray(x) for x in operands)
        self.shape = tuple(map(int, shape))
        self.dtype = np.dtype(dtype)
        self.options = options
        self.number = next(_serial_numbers)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """The values as another type."""
        is_from_flags = self.operator == "cast" and self.operands[0].dtype == np.bool_
        source: Operand = self.operands[0] if is_from_flags else self
        return source if source.dtype == dtype else Tensor("cast", [source], self.shape, dtype)

    def reshape(self, shape: Sequence[int]) -> Tensor:
        """The values in another shape, in which one size may be -1."""
        shape = np.broadcast_to(0, self.shape).reshape(shape).shape
        source: Operand = self.operands[0] if self.operator == "reshape" else self
        return source if source.shape == shape else Tensor("reshape", [source], shape, self.dtype)

    def transpose(self, axes: Sequence[int]) -> Tensor:
        """The values with their axes in another order."""
        axes = normalize_axis_tuple(tuple(axes), self.ndim)
        shape = tuple(self.shape[axis] for axis in axes)
        if (long_axes := [axis for axis in axes if self.shape[axis] > 1]) == sorted(long_axes):
            return self.reshape(shape)
        if axes[0]:
            return self[None].transpose((0, *(axis + 1 for axis in axes))).reshape(shape)
        return Tensor("transpose", [self], shape, self.dtype, axes=list(axes))

    def __getitem__(self, index: Any) -> Tensor:
        """Index with slices, single numbers and None."""
        parts = index if isinstance(index, tuple) else (index,)
        x = self
        for axis, part in enumerate(part for part in parts if part is not None):
            chosen = range(self.shape[axis])[part]
            x = x._sliced(axis, chosen if isinstance(chosen, range) else range(chosen, chosen + 1))
        return x.reshape(np.broadcast_to(0, self.shape)[index].shape)

    def along(
        self, axis: int, operator: str, *others: Operand, size: int, dtype: DTypeLike | None = None, **options: Any
    ) -> Tensor:
        """Apply an operator that works along one axis, and leaves that axis with this size."""
        axis %= self.ndim
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        if not axis:
            return self[None].along(1, operator, *others, size=size, dtype=dtype, **options).reshape(shape)
        return Tensor(operator, [self, *others], shape, dtype or self.dtype, axis=axis, **options)

    def argmax(self, axis: int) -> Tensor:
        """The position of the first of the highest values along an axis."""
        axis %= self.ndim
        return self.along(axis, "argmax", size=1, dtype=np.int64).reshape(self.shape[:axis] + self.shape[axis + 1 :])

    def sum(self, axis: Any = None, keepdims: bool = False) -> Tensor:
        return self._reduced("sum", axis, keepdims)

    def mean(self, axis: Any = None, keepdims: bool = False) -> Tensor:
        return self._reduced("mean", axis, keepdims)

    def max(self, axis: Any = None, keepdims: bool = False) -> Tensor:
        return self._reduced("max", axis, keepdims)

    def min(self, axis: Any = None, keepdims: bool = False) -> Tensor:
        return self._reduced("min", axis, keepdims)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Operand, **options: Any) -> Any:
        name = ufunc.__name__
        if name in _MIRRORED:
            name = _MIRRORED[name]
            operands = operands[::-1]
        if name not in UFUNCS or method != "__call__" or options:
            return NotImplemented
        same_type = promoted(*operands)
        return elementwise(name, *same_type, dtype=bool if name in COMPARISONS else same_type[0].dtype)

    def _sliced(self, axis: int, chosen: range) -> Tensor:
        if chosen == range(self.shape[axis]):
            return self
        if chosen.step < 0:  # PyTorch has no slices that go backwards
            return self.along(axis, "take", np.array(chosen, np.int64), size=len(chosen))
        return self.along(axis, "slice", size=len(chosen), start=chosen.start, stop=chosen.stop, step=chosen.step)

    def _reduced(self, operator: str, axis: Any, keepdims: bool) -> Tensor:
        axes = normalize_axis_tuple(tuple(range(self.ndim)) if axis is None else axis, self.ndim)
        kept = tuple(1 if at in axes else size for at, size in enumerate(self.shape))
        long_axes = [at for at in axes if self.shape[at] > 1]
        result = self
        if 0 in long_axes:
            result = Tensor(operator, [self[None]], (1, *kept), self.dtype, axes=[at + 1 for at in long_axes])
        elif long_axes:
            result = Tensor(operator, [self], kept, self.dtype, axes=long_axes)
        return result.reshape(kept if keepdims else [size for at, size in enumerate(kept) if at not in axes])


def promoted(*operands: Operand) -> list[Operand]:
    """The operands as tensors and arrays of the type that NumPy would compute in."""
    dtype = np.result_type(*(x.dtype if isinstance(x, Tensor) else x for x in operands))
    return [x.astype(dtype) if isinstance(x, Tensor) else np.asarray(x, dtype) for x in operands]


def elementwise(operator: str, *operands: Operand, dtype: DTypeLike | None = None, **options: Any) -> Tensor:
    """Apply an operator to tensors and arrays that broadcast together. The default type is the last one's."""
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    return broadcasting(operator, operands, shape, dtype or operands[-1].dtype, **options)


def broadcasting(operator: str, operands: Sequence[Operand], shape: Shape, dtype: DTypeLike, **options: Any) -> Tensor:
    """Apply an operator whose operands broadcast along the first axis of its result, which has this shape."""

    def lines_up(x: Operand) -> bool:
        length = x.shape[0] if x.ndim == len(shape) else 1
        return bool(length == (shape[0] if isinstance(x, Tensor) else 1))

    working = shape if not shape or all(map(lines_up, operands)) else (1, *shape)
    aligned = [x[(None,) * (len(working) - x.ndim)] if isinstance(x, Tensor) else x for x in operands]
    return Tensor(operator, aligned, working, dtype, **options).reshape(shape)


def in_order(results: Iterable[Tensor]) -> list[Tensor]:
    """The tensors that it takes to compute the results, each after its operands."""
    found: dict[int, Tensor] = {}
    waiting = list(results)
    while waiting:
        tensor = waiting.pop()
        if tensor.number not in found:
            found[tensor.number] = tensor
            waiting += [x for x in tensor.operands if isinstance(x, Tensor)]
    return [found[number] for number in sorted(found)]
