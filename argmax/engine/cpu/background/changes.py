"""Launches the kernel that convolves only the pixels that differ from a background, and tells what suits it."""

from collections.abc import Iterator
from dataclasses import replace

from argmax.engine.cpu.convolutions import samples_per_share, samples_per_task
from argmax.engine.cpu.kernels.changed_pixels import ChangedPixelsKernel
from argmax.engine.cpu.kernels.elementwise import Operand
from argmax.engine.cpu.kernels.sparse import WORD_BITS
from argmax.engine.cpu.launches import CpuLaunch, split_into_tasks
from argmax.engine.plan.formulas import Formula
from argmax.engine.plan.operations import Convolution, ConvolutionWeightGradient
from argmax.engine.plan.views import Shape, View

OverWindows = Convolution | ConvolutionWeightGradient
"""The two directions of a convolution that read its input's windows."""

MIN_IMAGE_SIZE = 4096  # elements in one sample
MIN_CELL_SIZE = 16  # elements under one stride: with fewer, looking for changes costs more than convolving them all
MAX_CHANGED_FRACTION = 0.4  # of a frame's pixels: a changed pixel costs about twice as much as one in a dense kernel


def stride_of(windows: View) -> Shape | None:
    """How many rows and columns lie between neighbouring windows. None if a dilation leaves no such whole numbers."""
    _, _, down, across, row, column = windows.strides
    if min(windows.strides) < 1 or down % row or across % column:
        return None
    return down // row, across // column


def images_under(windows: View, stride: Shape) -> View:
    """The (batch, channel, y, x) view of the pixels that a convolution's sliding windows cover."""
    batch, channels, rows, columns, height, width = windows.shape
    shape = (batch, channels, (rows - 1) * stride[0] + height, (columns - 1) * stride[1] + width)
    return replace(windows, shape=shape, strides=(*windows.strides[:2], *windows.strides[4:]))


def suits_changed_pixels(windows: View) -> bool:
    """Whether a convolution's sliding windows suit the kernel that visits only pixels which differ from a background.

    The images must be large, and lie as (channel, y, x) or as (y, x, channel). A window must be a whole number of
    cells, where a cell is one stride's height and width in every channel.
    """
    stride = stride_of(windows)
    if stride is None or any(size % step for size, step in zip(windows.shape[4:], stride, strict=True)):
        return False
    images = images_under(windows, stride)
    channels = images.shape[1]
    if images.strides[3] == 1:
        runs = channels * stride[0]
        run_length = stride[1]
    elif (images.strides[1], images.strides[3]) == (1, channels):
        runs = stride[0]
        run_length = stride[1] * channels
    else:
        return False
    fits_a_word = 2 ** (runs - 1).bit_length() * run_length <= WORD_BITS
    return fits_a_word and runs * run_length >= MIN_CELL_SIZE and images[0].size >= MIN_IMAGE_SIZE


def add_changes(
    op: OverWindows,
    background: View,
    sums: View,
    conversion: Formula | None = None,
    samples: int | None = None,
) -> Iterator[CpuLaunch]:
    """The launches that add to a convolution what its images' differences from a background contribute.

    Args:
        background: Images in the same layout, one for each sample. If they are only one stride wide, they repeat.
        sums: The convolution's result. For a weight gradient, its partial sums, one for each share of the batch.
        conversion: The formula that gives the images from a view of bytes in the same layout, which are then read in
            their place.
        samples: How many images each task of a forward pass takes. By default, as many as in the dense kernel.
    """
    stride = stride_of(op.windows)
    assert stride
    images = images_under(op.windows, stride)
    if conversion is not None:
        images = replace(images, buffer=next(conversion.leaves()).buffer)
    stored = Operand(0, images.buffer.dtype.str, ())
    if isinstance(op, Convolution):
        size = samples or samples_per_task(op.windows, op.out.shape[1])
        results = sums
    else:
        size = samples_per_share(op)
        results = op.gradient
    first = 0
    for parts in zip(*(split_into_tasks(view, 0, size) for view in (images, background, results)), strict=True):
        task_images, task_background, task_results = parts
        tasks, count = task_images.shape[:2]
        if isinstance(op, Convolution):
            filters = op.weights.broadcast_to((tasks, *op.weights.shape))
            written = task_results
        else:
            filters = sums[first : first + tasks]
            written = filters
        views = (task_images, task_background, filters, task_results)
        kernel = ChangedPixelsKernel(
            samples=count,
            task_strides=tuple(view.strides[0] for view in views),
            channels=images.shape[1],
            image_strides=images.strides,
            background_strides=background.strides,
            background_repeats=background.shape[3] == stride[1],
            result=results.shape[1:],
            window=op.windows.shape[4:],
            stride=stride,
            is_weight_gradient=isinstance(op, ConvolutionWeightGradient),
            pixel=stored if conversion is None else conversion.substitute(lambda _: stored),
        )
        yield CpuLaunch(kernel, views, (written,), task_images.size)
        first += tasks
