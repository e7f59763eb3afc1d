"""Buffers, and strided views of them: the operands of a plan. Strides and offsets count elements, not bytes."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.plan.formulas import Formula

Shape = tuple[int, ...]
CHANNELS_LAST = (0, 2, 3, 1)


class Contents(enum.Enum):
    """What a buffer is likely to hold. It steers the choice of kernel, and never the result."""

    ANYTHING = enum.auto()
    MANY_ZEROS = enum.auto()  # a ReLU's result, or its gradient
    FRAMES = enum.auto()  # an elementwise function of bytes


@dataclass(eq=False)
class Buffer:
    """A block of device memory: either an existing array, or `size` elements to allocate when the plan is loaded."""

    size: int
    dtype: np.dtype[Any]
    array: Array = None
    fill: float = 0.0  # what elements that nothing writes, such as padding, hold
    contents: Contents = Contents.ANYTHING


@dataclass(frozen=True)
class View(Formula):
    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def new(shape: Shape, order: Sequence[int] | None = None, dtype: Any = np.float32, fill: float = 0.0) -> View:
        """A dense view of a new buffer, whose axes lie in memory in `order`, outermost first."""
        strides, size = [0] * len(shape), 1
        for axis in reversed(order or range(len(shape))):
            strides[axis], size = size, size * shape[axis]
        return View(Buffer(size, np.dtype(dtype), fill=fill), shape, tuple(strides))

    @staticmethod
    def of(array: Array) -> View:
        """A view of an existing array, so that the plan sees what is written to it later."""
        strides = tuple(stride // array.itemsize for stride in array.strides)
        contents = Contents.FRAMES if array.dtype == np.uint8 else Contents.ANYTHING
        return View(Buffer(array.size, array.dtype, array, contents=contents), array.shape, strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Shape:
        """The axes from the outermost in memory to the innermost."""
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis])))

    @property
    def is_broadcast(self) -> bool:
        return any(size > 1 and not stride for size, stride in zip(self.shape, self.strides, strict=True))

    @property
    def layout(self) -> tuple[tuple[int, int], ...]:
        """(size, stride) of each axis that matters. Views of equal layouts step through memory alike."""
        return tuple(axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] > 1)

    @property
    def is_whole(self) -> bool:
        """Whether the view covers each element of its buffer once."""
        return self.size == self.buffer.size and self.is_dense(self.order)

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        return self.layout == View.new(self.shape, order).layout

    def transpose(self, *axes: int) -> View:
        return self._like_numpy(lambda array: array.transpose(axes or None))

    def broadcast_to(self, shape: Shape) -> View:
        return self._like_numpy(lambda array: np.broadcast_to(array, shape))

    def reshape(self, *shape: int) -> View:
        """Raises ValueError if the elements would have to move."""
        return self._like_numpy(lambda array: np.reshape(array, shape, copy=False))

    def __getitem__(self, index: Any) -> View:
        index = index if isinstance(index, tuple) else (index,)
        return self._like_numpy(lambda array: array[index if ... in index else (*index, ...)])

    def windows(self, size: Shape, stride: Shape, dilation: Shape = (1, 1)) -> View:
        """(batch, channel, y, x) -> (batch, channel, window y, window x, y in the window, x in the window)."""
        spans = tuple((extent - 1) * gap + 1 for extent, gap in zip(size, dilation, strict=True))
        every = self._like_numpy(lambda array: np.lib.stride_tricks.sliding_window_view(array, spans, axis=(2, 3)))  # type: ignore[call-overload,unused-ignore]
        return every[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]

    def _like_numpy(self, change: Callable[[np.ndarray], np.ndarray]) -> View:
        """Let NumPy do the stride arithmetic, on a stand-in of one-byte elements that is never read."""
        before = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), self.shape, self.strides)
        after = change(before)
        moved = after.ctypes.data - before.ctypes.data
        return replace(self, shape=after.shape, strides=after.strides, offset=self.offset + moved)
