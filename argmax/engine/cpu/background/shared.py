"""The background that is one image for a whole batch of frames, which suits a scene that stands still."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from argmax.engine.cpu import convolutions
from argmax.engine.cpu.background.changes import MAX_CHANGED_FRACTION, add_changes, suits_changed_pixels
from argmax.engine.cpu.background.rows import FrameRows
from argmax.engine.cpu.launches import CpuLaunch, assign, epilogue, gated, map_launches, product_launches
from argmax.engine.plan.formulas import Formula, Term, median
from argmax.engine.plan.operations import Convolution, ConvolutionWeightGradient, Map
from argmax.engine.plan.views import CHANNELS_LAST, ContentHint, View

MIN_BATCH = 8  # the first four rows of an acting pass of this size are never padding


def suits_shared_background(windows: View) -> bool:
    """Whether a convolution's sliding windows are those of enough whole, unmoved frames, stored as (channel, y, x)."""
    sample, channel, down, across, row, column = windows.strides
    if windows.buffer.contents is not ContentHint.FRAMES or windows.offset or column != 1:
        return False
    if not suits_changed_pixels(windows):
        return False
    batch, channels, rows, columns, height, width = windows.shape
    is_whole = sample * batch == windows.buffer.size and sample == channel * channels
    is_plain = channel % row == 0 and (columns - 1) * across + width <= row
    fits = (rows - 1) * down + height * row <= channel
    return is_whole and is_plain and fits and batch >= MIN_BATCH


class SharedBackground:
    """The background image of one batch of frames, which all the convolutions over those frames share.

    It is the median of the batch's first three frames. The batch is *sparse* if few pixels of its fourth frame differ
    from that. Otherwise it is *dense*, and the convolutions try the background of each frame's rows. Only then do they
    need the frames as floats, which take four times the memory of bytes.

    Args:
        windows: The input, as sliding windows, of any one of those convolutions.
        conversion: The elementwise operation that converts the frames from bytes to floats, if nothing else needs its
            result. `find` then runs it, and only for a dense batch.
    """

    def __init__(self, windows: View, conversion: Map | None = None) -> None:
        batch, channels, *_ = windows.shape
        _, channel, _, _, row, _ = windows.strides
        self._conversion = conversion
        self._images = replace(View.new((batch, channels, channel // row, row)), buffer=windows.buffer)
        self._from_bytes = conversion.assignments[0][1] if conversion else None
        if conversion:
            self._images = replace(self._images, buffer=conversion.reads()[0].buffer)
        self._image = View.new((1, *self._images.shape[1:]))
        self._is_sparse = View.new((1,))
        self._is_dense = View.new((1,))
        self._rows: dict[View, FrameRows] = {}  # by the windows

    def find(self) -> Iterator[CpuLaunch]:
        """The launches that compute the frames' shared background, and decide whether few pixels differ from it."""
        *three, probe = (self._as_pixels(self._images[number : number + 1]) for number in range(4))
        yield from assign(self._image, median(*three))
        changed = View.new((1,))
        limit = MAX_CHANGED_FRACTION * self._image.size
        yield from assign(changed, np.absolute(probe - self._image) > 0)
        yield from assign(self._is_sparse, changed < limit)
        yield from assign(self._is_dense, changed >= limit)
        if self._conversion:
            yield from gated(map_launches(self._conversion), self._is_dense)

    def forward(self, op: Convolution) -> Iterator[CpuLaunch]:
        """The launches of a convolution's forward pass, which convolve the background once if the batch is sparse."""
        shared = View.new((1, *op.out.shape[1:]), CHANNELS_LAST)
        views = [self._background_windows(op.windows), op.weights, shared, op.bias]
        changes = add_changes(op, self._image.broadcast_to(self._images.shape), op.out, self._from_bytes)
        yield from gated(product_launches(convolutions.FORWARD, views, "y/b/yx/cij/o", 5), self._is_sparse)
        yield from self._find_rows(op.windows)
        yield from gated(self._rows[op.windows].forward(op), self._is_dense)
        yield from gated([*assign(op.out, shared), *changes, *epilogue(op.out, None, op.relu)], self._is_sparse)

    def weight_gradient(self, op: ConvolutionWeightGradient) -> Iterator[CpuLaunch]:
        """The launches of a convolution's weight gradient.

        If the batch is sparse, the background is convolved once, with the result's gradient summed over the batch, into
        one more partial sum. The pixels that differ from it add the rest.
        """
        total = View.new((1, *op.gradient.shape[1:]), CHANNELS_LAST)
        partial = convolutions.partial_sums(op.out, op, spare=1)
        yield from self._find_rows(op.windows)
        yield from self._rows[op.windows].weight_gradient(op, wanted=self._is_dense)
        sparse = [
            *assign(partial, 0),
            *assign(total, op.gradient),
            *add_changes(op, self._image.broadcast_to(self._images.shape), partial, self._from_bytes),
            *convolutions.add_to_filters(self._background_windows(op.windows)[None], total[None], partial[-1:]),
            *assign(op.out, partial),
        ]
        yield from gated(sparse, self._is_sparse)

    def _find_rows(self, windows: View) -> Iterator[CpuLaunch]:
        """The launches that find the background of each frame's rows in a dense batch, unless that has been done."""
        if windows not in self._rows:
            self._rows[windows] = FrameRows(windows)
            yield from gated(self._rows[windows].find(), self._is_dense)

    def _background_windows(self, windows: View) -> View:
        """The same sliding windows as a convolution's `windows`, but over the batch's one background image."""
        return replace(windows[:1], buffer=self._image.buffer)

    def _as_pixels(self, stored: Formula) -> Term:
        """The formula for the float values of pixels, given their stored form, which may be bytes."""
        return stored if self._from_bytes is None else self._from_bytes.substitute(lambda _: stored)
