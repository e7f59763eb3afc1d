"""Buffers, and strided views of them: what compiled operations read and write. Strides and offsets count elements."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from argmax.engine.arrays import Array, address, allocation
from argmax.engine.plan.formulas import Formula

Shape = tuple[int, ...]
CHANNELS_LAST = (0, 2, 3, 1)
"""The order of axes in which a (batch, channel, y, x) array lies in memory as (batch, y, x, channel)."""


class ContentHint(enum.Enum):
    """What a buffer is likely to hold. This hint steers the choice of kernel, and never changes the result."""

    ANYTHING = enum.auto()
    MANY_ZEROS = enum.auto()  # a ReLU's result, or its gradient
    FRAMES = enum.auto()  # an elementwise function of bytes


@dataclass(eq=False)
class Buffer:
    """A block of device memory: either an existing array, or `size` elements to allocate when its kernels load."""

    size: int
    dtype: np.dtype[Any]
    array: Array | None = None  # None for a temporary, until a device loads the plan
    fill: float | np.ndarray = 0.0  # what the elements that nothing writes hold: padding, or a table of constants
    contents: ContentHint = ContentHint.ANYTHING
    is_external: bool = False  # whether it is an existing array, which code outside the plan sees too
    # On a GPU, large temporaries lie in blocks that they share. `pool` has all the blocks of this one's plan, by kind.
    pool: dict[Hashable, list[Buffer]] | None = field(default=None, repr=False)
    is_in_a_block: bool = False

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def external_array(self) -> Array | None:
        """The existing array that the buffer stands for. None for a temporary, even once it is allocated."""
        return self.array if self.is_external else None

    @functools.cached_property
    def memory(self) -> object:
        """A key for the allocation that the buffer lies in, which is equal for all buffers that may overlap."""
        return self if self.external_array is None else allocation(self.external_array)

    @functools.cached_property
    def start(self) -> int:
        """Where the buffer starts, in bytes: the address of an existing array, or 0 for a temporary."""
        return 0 if self.external_array is None else address(self.external_array)


@dataclass(frozen=True)
class View(Formula):
    """A strided view of a buffer, which is an operand in formulas. Strides and the offset count elements."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def new(shape: Shape, order: Sequence[int] | None = None, dtype: DTypeLike = np.float32, fill: float = 0.0) -> View:
        """A dense view of a new buffer, whose axes lie in memory in `order`, outermost first.

        The default is C order. The buffer is set to `fill` once, when it is allocated, and not again on each run.
        """
        strides = [0] * len(shape)
        size = 1
        for axis in reversed(order or range(len(shape))):
            strides[axis] = size
            size *= shape[axis]
        return View(Buffer(size, np.dtype(dtype), fill=fill), shape, tuple(strides))

    @staticmethod
    def of(array: Array) -> View:
        """A view of an existing array, which is not copied, so that kernels see what is written to it later."""
        strides = tuple(stride // array.itemsize for stride in array.strides)
        contents = ContentHint.FRAMES if array.dtype == np.uint8 else ContentHint.ANYTHING
        return View(Buffer(array.size, array.dtype, array, contents=contents, is_external=True), array.shape, strides)

    @staticmethod
    def constant(values: np.ndarray) -> View:
        """A view of a new buffer that is filled with `values` when a device allocates it."""
        view = View.new(values.shape, dtype=values.dtype)
        view.buffer.fill = values.ravel()
        return view

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Shape:
        """The view's axes, from the outermost in memory to the innermost."""
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis])))

    @property
    def is_broadcast(self) -> bool:
        """Whether the view repeats elements, by a stride of 0 along an axis that is longer than 1."""
        return any(size > 1 and not stride for size, stride in zip(self.shape, self.strides, strict=True))

    @property
    def layout(self) -> tuple[tuple[int, int], ...]:
        """The (size, stride) of each axis that is longer than 1. Views of equal layouts step through memory alike."""
        return tuple(axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] > 1)

    @property
    def is_whole(self) -> bool:
        """Whether the view covers each element of its buffer once."""
        return self.size == self.buffer.size and self.is_dense(self.order)

    def span(self, first_axis: int = 0) -> range:
        """The range of bytes in the buffer's memory that the view reaches, along its axes from `first_axis` on."""
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)][first_axis:]
        lowest = self.offset + sum(reach for reach in reaches if reach < 0)
        highest = self.offset + sum(reach for reach in reaches if reach > 0)
        start = self.buffer.start
        itemsize = self.buffer.dtype.itemsize
        return range(start + lowest * itemsize, start + (highest + 1) * itemsize)

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        """Whether the elements lie without gaps, with the axes in `order`, outermost first. The default is C order."""
        return self.layout == View.new(self.shape, order).layout

    def transpose(self, *axes: int) -> View:
        """A view of the same elements with the axes permuted, or reversed if no axes are given."""
        return self.rearranged(lambda array: array.transpose(axes or None))

    def broadcast_to(self, shape: Shape) -> View:
        """A view that repeats the elements to fill `shape`, by NumPy's rules of broadcasting."""
        return self if shape == self.shape else self.rearranged(lambda array: np.broadcast_to(array, shape))

    def reshape(self, *shape: int) -> View:
        """A view of the same elements in another shape. Raises ValueError if the elements would have to move."""
        return self.rearranged(lambda array: np.reshape(array, shape, copy=False))

    def __getitem__(self, index: Any) -> View:
        index = index if isinstance(index, tuple) else (index,)
        return self.rearranged(lambda array: array[index if ... in index else (*index, ...)])

    def windows(self, size: Shape, stride: Shape, dilation: Shape = (1, 1)) -> View:
        """A view of the sliding windows of a batch of images, as a convolution or a pooling reads them.

        (batch, channel, y, x) becomes (batch, channel, window y, window x, y in the window, x in the window).
        """
        spans = tuple((extent - 1) * gap + 1 for extent, gap in zip(size, dilation, strict=True))
        every = self.rearranged(lambda array: np.lib.stride_tricks.sliding_window_view(array, spans, axis=(2, 3)))  # type: ignore[call-overload,unused-ignore]
        return every[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]

    def rearranged(self, change: Callable[[np.ndarray], np.ndarray]) -> View:
        """The view that results from applying `change`, a NumPy function that returns a view of its argument.

        `change` gets a dummy array with this view's shape and strides, whose elements it must not read.
        """
        before = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), self.shape, self.strides)
        after = change(before)
        moved = after.ctypes.data - before.ctypes.data
        return replace(self, shape=after.shape, strides=after.strides, offset=self.offset + moved)
