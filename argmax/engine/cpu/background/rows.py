"""The background that gives each row of each image one value in each channel.

Games are drawn line by line, so most of a row has one colour. That still holds after a frame has been shifted, padded,
made lighter or normalized, and when the scene scrolls, none of which leaves a batch one background image. It also holds
for a convolution's result, so the later layers have such a background too.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from argmax.engine.cpu import convolutions
from argmax.engine.cpu.background.by_sign import BySignKernel
from argmax.engine.cpu.background.changes import MAX_CHANGED_FRACTION, add_changes, images_under, stride_of
from argmax.engine.cpu.launches import CpuLaunch, assign, assign_by_sample, gated
from argmax.engine.cpu.pairing import pack_pairs
from argmax.engine.plan.formulas import Term, equal, median, relu, where
from argmax.engine.plan.operations import Convolution, ConvolutionWeightGradient
from argmax.engine.plan.rules.layers import FILTER_ORDER
from argmax.engine.plan.views import CHANNELS_LAST, Shape, View

PROBED = np.s_[:, :, ::3]  # the rows that are looked at, to estimate how much of an image differs from its background


class RowBackground(ABC):
    """The usual value of each row of a batch of images, which all the convolutions over the same windows share.

    It is the median of three pixels near the row's middle. An image is *sparse* if the work on its differences from
    that is less than the work on the image itself, and otherwise *dense*. Each launch of a forward pass has a task for
    each image, so one core takes an image through all the layers, and its result does not depend on the other images.
    A subclass convolves the differences.

    Args:
        windows: The input of those convolutions, as sliding windows.
        width: How many columns repeat each usual value.
    """

    def __init__(self, windows: View, width: int = 1) -> None:
        stride = stride_of(windows)
        assert stride
        self._stride: Shape = stride
        self._images = images_under(windows, stride)
        order = None if self._images.strides[3] == 1 else CHANNELS_LAST
        self._values = View.new((*self._images.shape[:3], width), order)
        self._windows = self._values[..., :1].windows((windows.shape[4], 1), (stride[0], 1))
        self._is_usual = equal(self._images[PROBED], self._values[PROBED][..., :1])
        self._excess = View.new(windows.shape[:1])  # the work on an image's differences, less that on the image

    def find(self) -> Iterator[CpuLaunch]:
        """The launches that compute each row's usual value, and decide for each image whether it is sparse."""
        width = self._images.shape[3]
        usual = median(*(self._images[..., width * eighths // 8, None] for eighths in (3, 4, 5)))
        # What is not finite would spread along its row, and not only to its own windows.
        yield from assign_by_sample(self._values, where(np.absolute(usual) < np.inf, usual, 0))
        yield from assign_by_sample(self._excess[:, None, None, None], self._pixel_excess())

    def forward(self, op: Convolution) -> Iterator[CpuLaunch]:
        """The launches of a convolution's forward pass, which choose for each image whether to use its background."""
        # A window's columns all have the same background, so their weights can be added up first.
        filters = View.new((*op.weights.shape[:3], 1), FILTER_ORDER)
        yield from assign(filters, op.weights)
        by_row = View.new((*op.out.shape[:3], 1), CHANNELS_LAST)
        of_background = convolutions.forward_product(Convolution(self._windows, filters, by_row, op.bias), samples=1)
        dense, packing = pack_pairs(op)
        yield from packing
        yield from self._for_images([*of_background, *self._finish_forward(op, by_row)], are_sparse=True)
        yield from self._for_images(convolutions.forward_product(dense, samples=1), are_sparse=False)

    def weight_gradient(self, op: ConvolutionWeightGradient, wanted: View | None = None) -> Iterator[CpuLaunch]:
        """The launches of a convolution's weight gradient, which use the background if that pays for the whole batch.

        The background then gives one more partial sum, beside those of the differences. The launches do nothing while
        the single number `wanted` is 0.
        """
        excess, is_sparse, is_dense = (View.new((1,)) for _ in range(3))
        yield from self._estimate_gradient_excess(op, excess)
        yield from assign(is_sparse, (excess < 0) * (wanted or 1))
        yield from assign(is_dense, (excess >= 0) * (wanted or 1))
        yield from gated(convolutions.weight_gradient(op), is_dense)
        by_row = View.new((*op.gradient.shape[:3], 1), CHANNELS_LAST)
        filters = View.new((*op.out.shape[:3], 1), FILTER_ORDER)
        partial = convolutions.partial_sums(op.out, op, spare=1)
        sparse = [
            *assign(filters, 0),
            *assign_by_sample(by_row, op.gradient),
            *convolutions.add_to_filters(self._windows[None], by_row[None], filters[None]),
            *assign(partial[-1], filters),
            *self._gradient_of_differences(op, partial[:-1]),
            *assign(op.out, partial),
        ]
        yield from gated(sparse, is_sparse)

    @abstractmethod
    def _pixel_excess(self) -> Term:
        """A formula for each probed pixel's work in a forward pass over the differences, less that in a dense one."""

    @abstractmethod
    def _finish_forward(self, op: Convolution, by_row: View) -> Iterator[CpuLaunch]:
        """The launches that compute a sparse image's result, given `by_row`, the convolution of its background."""

    @abstractmethod
    def _estimate_gradient_excess(self, op: ConvolutionWeightGradient, excess: View) -> Iterator[CpuLaunch]:
        """The launches that make the number `excess` negative if a weight gradient is faster from the differences."""

    @abstractmethod
    def _gradient_of_differences(self, op: ConvolutionWeightGradient, partial: View) -> Iterator[CpuLaunch]:
        """The launches that set the partial sums of a weight gradient to what the differences contribute."""

    def _for_images(self, launches: Iterable[CpuLaunch], are_sparse: bool) -> Iterator[CpuLaunch]:
        """Make launches that have a task for each image run only those of the sparse images, or of the dense ones."""
        for launch in launches:
            assert launch.tasks == self._excess.size
            kernel = BySignKernel(launch.kernel, len(launch.views), if_negative=are_sparse)
            yield replace(launch, kernel=kernel, views=(*launch.views, self._excess))


class FrameRows(RowBackground):
    """The rows' background in a network's first layer, whose differences go to the kernel for changed pixels."""

    def __init__(self, windows: View) -> None:
        super().__init__(windows, width=windows.strides[3] // windows.strides[5])

    def _pixel_excess(self) -> Term:
        return 1 - MAX_CHANGED_FRACTION - self._is_usual

    def _finish_forward(self, op: Convolution, by_row: View) -> Iterator[CpuLaunch]:
        yield from assign_by_sample(op.out, by_row)
        yield from add_changes(op, self._values, op.out, samples=1)
        if op.relu:
            yield from assign_by_sample(op.out, relu(op.out))

    def _estimate_gradient_excess(self, op: ConvolutionWeightGradient, excess: View) -> Iterator[CpuLaunch]:
        return assign(excess, self._excess)

    def _gradient_of_differences(self, op: ConvolutionWeightGradient, partial: View) -> Iterator[CpuLaunch]:
        yield from assign(partial, 0)
        yield from add_changes(op, self._values, partial)
