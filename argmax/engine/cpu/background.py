"""Speeds up a network's first convolution over game frames, most of whose pixels are background.

A convolution is linear: convolve the background once, and add what each frame's few other pixels contribute. The
background is the median of the batch's first three frames, so nothing is kept between calls. The batch counts as sparse
if few pixels of its fourth frame differ from that; otherwise the dense kernels run. Only the dense kernels need the
frames as floats, which take four times the memory of bytes.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np

from argmax.engine.cpu.kernels.changed_pixels import ChangedPixelsKernel
from argmax.engine.cpu.kernels.elementwise import Operand
from argmax.engine.cpu.kernels.sparse import WORD_BITS
from argmax.engine.cpu.launches import CpuLaunch, assign, map_launches, split_into_tasks
from argmax.engine.plan.formulas import Formula, Term
from argmax.engine.plan.operations import Convolution, ConvolutionWeightGradient, Map, Operation
from argmax.engine.plan.views import Buffer, ContentHint, View

MIN_BATCH = 8  # the first four rows of an acting pass of this size are never padding
MIN_IMAGE_SIZE = 4096  # elements in one sample
MIN_CELL_SIZE = 16  # elements under one stride: with fewer, looking for changes costs more than convolving them all
MAX_CHANGED_FRACTION = 0.4  # of a frame's pixels: a changed pixel costs about twice as much as one in a dense kernel


def suits_background_kernel(windows: View) -> bool:
    """Whether a convolution suits the kernel that visits only the pixels which differ from a background image.

    `windows` is its input, as sliding windows. They must be undilated windows of enough whole frames, stored as
    (channel, y, x). A window must be a whole number of cells, where a cell is one stride's height and width in every
    channel.
    """
    sample, channel, down, across, row, column = windows.strides
    if windows.buffer.contents is not ContentHint.FRAMES or windows.offset or column != 1 or min(windows.strides) < 1:
        return False
    batch, channels, rows, columns, height, width = windows.shape
    is_whole = sample * batch == windows.buffer.size and sample == channel * channels
    is_plain = channel % row == 0 and down % row == 0 and (columns - 1) * across + width <= row
    fits = (rows - 1) * down + height * row <= channel
    if not (is_whole and is_plain and fits and batch >= MIN_BATCH and sample >= MIN_IMAGE_SIZE):
        return False
    cell_height = down // row
    cell_rows = channels * down // row
    is_in_cells = height % cell_height == 0 and width % across == 0
    return (
        is_in_cells and cell_rows * across >= MIN_CELL_SIZE and 2 ** (cell_rows - 1).bit_length() * across <= WORD_BITS
    )


class Background:
    """The background image of one batch of frames, which all the convolutions over those frames share.

    It is the median of the batch's first three frames. The batch is *sparse* if few of a frame's pixels differ from it,
    and otherwise *dense*.

    Args:
        windows: The input, as sliding windows, of any one of those convolutions.
        conversion: The elementwise operation that converts the frames from bytes to floats, if nothing else needs its
            result. `find` then runs it, and only for a dense batch.
    """

    def __init__(self, windows: View, conversion: Map | None) -> None:
        batch, channels, *_ = windows.shape
        _, channel, _, _, row, _ = windows.strides
        self._conversion = conversion
        self._images = replace(View.new((batch, channels, channel // row, row)), buffer=windows.buffer)
        self._pixel: Formula = self._images
        if conversion:
            self._images = replace(self._images, buffer=conversion.reads()[0].buffer)
            self._pixel = conversion.assignments[0][1]
        self._image = View.new((1, *self._images.shape[1:]))
        self._is_sparse = View.new((1,))
        self._is_dense = View.new((1,))

    def background_windows(self, windows: View) -> View:
        """The same sliding windows as a convolution's `windows`, but over the batch's one background image."""
        return replace(windows[:1], buffer=self._image.buffer)

    def find(self) -> Iterator[CpuLaunch]:
        """The launches that compute the frames' shared background, and decide whether few pixels differ from it."""
        a, b, c, probe = (self._as_pixels(self._images[number : number + 1]) for number in range(4))
        yield from assign(self._image, np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)))
        changed = View.new((1,))
        limit = MAX_CHANGED_FRACTION * self._image.size
        yield from assign(changed, np.absolute(probe - self._image) > 0)
        yield from assign(self._is_sparse, changed < limit)
        yield from assign(self._is_dense, changed >= limit)
        if self._conversion:
            yield from self.if_dense(map_launches(self._conversion))

    def if_sparse(self, launches: Iterable[CpuLaunch]) -> Iterator[CpuLaunch]:
        """Make the kernel launches run only when few of a frame's pixels differ from the shared background."""
        return (replace(launch, gate=self._is_sparse) for launch in launches)

    def if_dense(self, launches: Iterable[CpuLaunch]) -> Iterator[CpuLaunch]:
        """Make the kernel launches run only when many of a frame's pixels differ from the shared background."""
        return (replace(launch, gate=self._is_dense) for launch in launches)

    def add_changes(
        self, windows: View, filters: View, results: View, samples: int, is_weight_gradient: bool
    ) -> Iterator[CpuLaunch]:
        """The kernel launches that add to a convolution what the frames' differences from their background contribute.

        The background is one image for the whole batch, which is convolved separately.

        Args:
            windows: The convolution's input: the frames, as sliding windows.
            filters: The weights, behind a first axis of length 1. For a weight gradient, the partial sums to add to,
                one for each task along the first axis.
            results: The convolution's result, to add to. For a weight gradient, that result's gradient.
            samples: How many frames each task takes.
            is_weight_gradient: Whether to compute the weights' gradient, and not the forward pass.
        """
        _, _, down, across, row, _ = windows.strides
        pixel = self._as_pixels(Operand(0, self._images.buffer.dtype.str, ()))
        first = 0
        image_parts = split_into_tasks(self._images, 0, samples)
        result_parts = split_into_tasks(results, 0, samples)
        for images, task_results in zip(image_parts, result_parts, strict=True):
            tasks = images.shape[0]
            if is_weight_gradient:
                task_filters = filters[first : first + tasks]
            else:
                task_filters = filters.broadcast_to((tasks, *filters.shape[1:]))
            views = (images, self._image.broadcast_to((tasks, *self._image.shape[1:])), task_filters, task_results)
            kernel = ChangedPixelsKernel(
                samples=images.shape[1],
                task_strides=tuple(view.strides[0] for view in views),
                image=images.shape[2:],
                result=task_results.shape[2:],
                window=windows.shape[4:],
                stride=(down // row, across),
                is_weight_gradient=is_weight_gradient,
                pixel=pixel,
            )
            yield CpuLaunch(kernel, views, (task_filters if is_weight_gradient else task_results,), images.size)
            first += tasks

    def _as_pixels(self, stored: Formula) -> Term:
        """The formula for the float values of pixels, given their stored form, which may be bytes."""
        return self._pixel.substitute(lambda _: stored)


@dataclass(frozen=True)
class FindBackground(Operation):
    """The operation that computes a batch's background (the median of three frames), for convolutions to share."""

    background: Background


@dataclass(frozen=True)
class ConvolveOverBackground(Operation):
    """A convolution over game frames, or its weight gradient, that convolves their shared background only once.

    It then adds what the pixels that differ from the background contribute. If those are many, it convolves densely.
    """

    product: Convolution | ConvolutionWeightGradient
    background: Background


def with_backgrounds(operations: Sequence[Operation]) -> list[Operation]:
    """Rewrite a list of operations so that suitable convolutions over game frames convolve their background once.

    Each becomes a `ConvolveOverBackground`, which visits only the pixels that differ from that image. A
    `FindBackground` goes before the first such convolution over each batch of frames.
    """
    result: list[Operation] = []
    backgrounds: dict[tuple[Buffer, int, int], Background] = {}
    for operation in operations:
        if not _can_use_background(operation):
            result.append(operation)
            written = {view.buffer.memory for view in operation.writes()}
            backgrounds = {key: one for key, one in backgrounds.items() if key[0].memory not in written}
            continue
        key = _frames_key(operation.windows)
        if key not in backgrounds:
            conversion = _skippable_conversion(operation.windows, operations)
            backgrounds[key] = Background(operation.windows, conversion)
            result = [earlier for earlier in result if earlier is not conversion]
            result.append(FindBackground(backgrounds[key]))
        result.append(ConvolveOverBackground(operation, backgrounds[key]))
    return result


def _can_use_background(operation: Operation) -> TypeGuard[Convolution | ConvolutionWeightGradient]:
    return isinstance(operation, Convolution | ConvolutionWeightGradient) and suits_background_kernel(operation.windows)


def _frames_key(windows: View) -> tuple[Buffer, int, int]:
    """A key that is equal for convolutions that read the same batch of frames, whatever their windows' size.

    `windows` is a convolution's input, as sliding windows. The key is its buffer, and its channel and row strides.
    """
    return windows.buffer, windows.strides[1], windows.strides[4]


def _skippable_conversion(windows: View, operations: Sequence[Operation]) -> Map | None:
    """The operation that converts a convolution's input frames from bytes to floats, or None if it must always run.

    `windows` is that input, as sliding windows. The kernel that visits only pixels which differ from the batch's
    background image reads bytes. So the conversion can be skipped if only such convolutions read the floats, and
    nothing later overwrites the bytes.
    """
    frames = windows.buffer
    places = [place for place, op in enumerate(operations) if any(view.buffer is frames for view in op.writes())]
    if frames.is_external or len(places) != 1:
        return None
    conversion = operations[places[0]]
    if not isinstance(conversion, Map) or len(conversion.writes()) != 1 or len(conversion.reads()) != 1:
        return None
    (floats,) = conversion.writes()
    (source,) = conversion.reads()
    later = operations[places[0] :]
    if source.buffer.dtype != np.uint8 or source.offset or not floats.is_whole or source.layout != floats.layout:
        return None
    if any(view.buffer.memory == source.buffer.memory for op in later for view in op.writes()):
        return None
    readers = [op for op in later if any(view.buffer is frames for view in op.reads())]
    return (
        conversion
        if all(_can_use_background(op) and _frames_key(op.windows) == _frames_key(windows) for op in readers)
        else None
    )
