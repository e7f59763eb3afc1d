"""A first convolution over game frames, most of which is background.

A convolution is linear: convolve the background once, and add what each frame's few other pixels bring. The background
is the median of the batch's first three frames, so nothing is kept between calls. The fourth frame decides whether
that pays; if not, the dense kernels run.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from argmax.engine.cpu.launches import Launch, assign, cut
from argmax.engine.cpu.sparse_kernels import ChangedPixelsKernel
from argmax.engine.plan.views import Contents, View

SMALLEST_BATCH = 8  # the first four rows of an acting pass of this size are never padding
SMALLEST_IMAGE = 4096  # elements
MOST_CHANGED = 0.2  # a changed pixel costs about three times as much as a dense one


def has_background(windows: View) -> bool:
    """Whether these are undilated windows of enough whole frames, stored as (channel, y, x)."""
    sample, channel, down, across, row, column = windows.strides
    if windows.buffer.contents is not Contents.FRAMES or windows.offset or column != 1 or min(windows.strides) < 1:
        return False
    batch, channels, rows, columns, height, width = windows.shape
    is_whole = sample * batch == windows.buffer.size and sample == channel * channels
    is_plain = channel % row == 0 and down % row == 0 and (columns - 1) * across + width <= row
    fits = (rows - 1) * down + height * row <= channel
    return is_whole and is_plain and fits and batch >= SMALLEST_BATCH and sample >= SMALLEST_IMAGE


class Background:
    def __init__(self, windows: View) -> None:
        (batch, channels, *_), (_, channel, down, across, row, _) = windows.shape, windows.strides
        self._size, self._stride = windows.shape[4:], (down // row, across)
        self._images = replace(View.new((batch, channels, channel // row, row)), buffer=windows.buffer)
        self._image = View.new((1, *self._images.shape[1:]))
        self.windows = self._image.windows(self._size, self._stride)[:, :, : windows.shape[2], : windows.shape[3]]
        self._pays, self._does_not_pay = View.new((1,)), View.new((1,))

    def find(self) -> Iterator[Launch]:
        frames: list[Any] = [self._images[number : number + 1] for number in range(4)]
        a, b, c, probe = frames
        yield from assign(self._image, np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)))
        changed, limit = View.new((1,)), MOST_CHANGED * self._image.size
        yield from assign(changed, np.absolute(probe - self._image) > 0)
        yield from assign(self._pays, changed < limit)
        yield from assign(self._does_not_pay, changed >= limit)

    def if_it_pays(self, launches: Iterable[Launch]) -> Iterator[Launch]:
        return (replace(launch, gate=self._pays) for launch in launches)

    def otherwise(self, launches: Iterable[Launch]) -> Iterator[Launch]:
        return (replace(launch, gate=self._does_not_pay) for launch in launches)

    def add_changes(self, filters: View, results: View, samples: int, to_filters: bool) -> Iterator[Launch]:
        """A task takes `samples` frames. `filters` has a first axis with one for each task, or one for all."""
        first = 0
        for images, part in zip(cut(self._images, 0, samples), cut(results, 0, samples), strict=True):
            tasks = images.shape[0]
            own = filters[first : first + tasks] if to_filters else filters.broadcast_to((tasks, *filters.shape[1:]))
            views = (images, self._image.broadcast_to((tasks, *self._image.shape[1:])), own, part)
            strides, shapes = tuple(view.strides[0] for view in views), (images.shape[2:], part.shape[2:])
            kernel = ChangedPixelsKernel(images.shape[1], strides, *shapes, self._size, self._stride, to_filters)
            yield Launch(kernel, views, (own if to_filters else part,), images.size)
            first += tasks
