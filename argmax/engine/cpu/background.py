"""A first convolution over game frames, most of which is background.

A convolution is linear: convolve the background once, and add what each frame's few other pixels bring. The background
is the median of the batch's first three frames, so nothing is kept between calls. The fourth frame decides whether
that pays; if not, the dense kernels run. Only those need the frames as floats, which are four times the memory.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import numpy as np

from argmax.engine.cpu.kernels.changed_pixels import ChangedPixelsKernel
from argmax.engine.cpu.kernels.elementwise import Operand
from argmax.engine.cpu.kernels.sparse import WORD
from argmax.engine.cpu.launches import Launch, assign, cut, map_launches
from argmax.engine.plan.formulas import Formula
from argmax.engine.plan.operations import Convolution, ConvolutionWeightGradient, Map, Operation
from argmax.engine.plan.views import Buffer, Contents, View

SMALLEST_BATCH = 8  # the first four rows of an acting pass of this size are never padding
SMALLEST_IMAGE = 4096  # elements
SMALLEST_CELL = 16  # elements: with fewer, looking at a cell costs more than computing it
MOST_CHANGED = 0.4  # a changed pixel costs about twice as much as a dense one


def has_background(windows: View) -> bool:
    """Whether these are undilated windows of enough whole frames, stored as (channel, y, x), that suit the kernel."""
    sample, channel, down, across, row, column = windows.strides
    if windows.buffer.contents is not Contents.FRAMES or windows.offset or column != 1 or min(windows.strides) < 1:
        return False
    batch, channels, rows, columns, height, width = windows.shape
    is_whole = sample * batch == windows.buffer.size and sample == channel * channels
    is_plain = channel % row == 0 and down % row == 0 and (columns - 1) * across + width <= row
    fits = (rows - 1) * down + height * row <= channel
    if not (is_whole and is_plain and fits and batch >= SMALLEST_BATCH and sample >= SMALLEST_IMAGE):
        return False
    cell_height, cell_rows = down // row, channels * down // row
    is_in_cells = height % cell_height == 0 and width % across == 0
    return is_in_cells and cell_rows * across >= SMALLEST_CELL and 2 ** (cell_rows - 1).bit_length() * across <= WORD


class Background:
    """Of one batch of frames, for all the convolutions over them.

    Args:
        windows: Any of those convolutions' windows.
        conversion: The map that makes the frames of bytes, if nothing else needs its result. It is then run from here.
    """

    def __init__(self, windows: View, conversion: Map | None) -> None:
        (batch, channels, *_), (_, channel, _, _, row, _) = windows.shape, windows.strides
        self._conversion = conversion
        self._images = replace(View.new((batch, channels, channel // row, row)), buffer=windows.buffer)
        self._pixel: Formula = self._images
        if conversion:
            self._images = replace(self._images, buffer=conversion.reads()[0].buffer)
            self._pixel = conversion.assignments[0][1]
        self._image = View.new((1, *self._images.shape[1:]))
        self._pays, self._does_not_pay = View.new((1,)), View.new((1,))

    def like(self, windows: View) -> View:
        """The same windows, of the background."""
        return replace(windows[:1], buffer=self._image.buffer)

    def find(self) -> Iterator[Launch]:
        a, b, c, probe = (self._pixels_of(self._images[number : number + 1]) for number in range(4))
        yield from assign(self._image, np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)))
        changed, limit = View.new((1,)), MOST_CHANGED * self._image.size
        yield from assign(changed, np.absolute(probe - self._image) > 0)
        yield from assign(self._pays, changed < limit)
        yield from assign(self._does_not_pay, changed >= limit)
        yield from self.otherwise(map_launches(self._conversion)) if self._conversion else ()

    def if_it_pays(self, launches: Iterable[Launch]) -> Iterator[Launch]:
        return (replace(launch, gate=self._pays) for launch in launches)

    def otherwise(self, launches: Iterable[Launch]) -> Iterator[Launch]:
        return (replace(launch, gate=self._does_not_pay) for launch in launches)

    def add_changes(
        self, windows: View, filters: View, results: View, samples: int, to_filters: bool
    ) -> Iterator[Launch]:
        """A task takes `samples` frames. `filters` has a first axis with one for each task, or one for all."""
        _, _, down, across, row, _ = windows.strides
        pixel, first = self._pixels_of(Operand(0, self._images.buffer.dtype.str, ())), 0
        for images, part in zip(cut(self._images, 0, samples), cut(results, 0, samples), strict=True):
            tasks = images.shape[0]
            own = filters[first : first + tasks] if to_filters else filters.broadcast_to((tasks, *filters.shape[1:]))
            views = (images, self._image.broadcast_to((tasks, *self._image.shape[1:])), own, part)
            strides = tuple(view.strides[0] for view in views)
            geometry = (images.shape[2:], part.shape[2:], windows.shape[4:], (down // row, across))
            kernel = ChangedPixelsKernel(images.shape[1], strides, *geometry, to_filters, pixel)
            yield Launch(kernel, views, (own if to_filters else part,), images.size)
            first += tasks

    def _pixels_of(self, stored: Formula) -> Any:
        return self._pixel.substitute(lambda _: stored)


@dataclass(frozen=True)
class FindBackground(Operation):
    background: Background


@dataclass(frozen=True)
class OverBackground(Operation):
    product: Convolution | ConvolutionWeightGradient
    background: Background


def with_backgrounds(operations: Sequence[Operation]) -> list[Operation]:
    """The same plan, with these two operations in the place of the convolutions that suit them."""
    result: list[Operation] = []
    backgrounds: dict[tuple[Buffer, int, int], Background] = {}  # by the frames, and the strides of their shape
    for operation in operations:
        if not _suits(operation):
            result.append(operation)
            written = {view.buffer.memory for view in operation.writes()}
            backgrounds = {key: one for key, one in backgrounds.items() if key[0].memory not in written}
            continue
        if (key := _frames(operation.windows)) not in backgrounds:
            conversion = _needless_conversion(operation.windows, operations)
            backgrounds[key] = Background(operation.windows, conversion)
            result = [*(earlier for earlier in result if earlier is not conversion), FindBackground(backgrounds[key])]
        result.append(OverBackground(operation, backgrounds[key]))
    return result


def _suits(operation: Operation) -> TypeGuard[Convolution | ConvolutionWeightGradient]:
    return isinstance(operation, Convolution | ConvolutionWeightGradient) and has_background(operation.windows)


def _frames(windows: View) -> tuple[Buffer, int, int]:
    return windows.buffer, windows.strides[1], windows.strides[4]


def _needless_conversion(windows: View, operations: Sequence[Operation]) -> Map | None:
    """The map that makes these frames of bytes, if the bytes stay as they are and only such windows read the frames."""
    frames = windows.buffer
    places = [place for place, op in enumerate(operations) if any(view.buffer is frames for view in op.writes())]
    if frames.is_given or len(places) != 1 or not isinstance(conversion := operations[places[0]], Map):
        return None
    if len(conversion.writes()) != 1 or len(conversion.reads()) != 1:
        return None
    (floats,), (source,), later = conversion.writes(), conversion.reads(), operations[places[0] :]
    if source.buffer.dtype != np.uint8 or source.offset or not floats.is_whole or source.layout != floats.layout:
        return None
    if any(view.buffer.memory == source.buffer.memory for op in later for view in op.writes()):
        return None
    readers = [op for op in later if any(view.buffer is frames for view in op.reads())]
    return conversion if all(_suits(op) and _frames(op.windows) == _frames(windows) for op in readers) else None
