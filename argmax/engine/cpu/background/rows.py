"""The background that gives each row of each image one value in each channel.

Games are drawn line by line, so most of a row has one colour. That still holds after a frame has been shifted, padded,
made lighter or normalized, and when the scene scrolls, none of which leaves a batch one background image. It also holds
for a convolution's result, so the later layers have such a background too.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from argmax.engine.cpu import convolutions
from argmax.engine.cpu.background.changes import (
    MAX_CHANGED_FRACTION,
    OverWindows,
    add_changes,
    images_under,
    stride_of,
    suits_changed_pixels,
)
from argmax.engine.cpu.kernels.by_sign import BySignKernel
from argmax.engine.cpu.kernels.sparse import SkipZerosKernel
from argmax.engine.cpu.launches import CpuLaunch, assign, assign_by_sample, gated, product_launches
from argmax.engine.cpu.pairing import pack_pairs
from argmax.engine.plan.formulas import median, relu, where
from argmax.engine.plan.operations import Convolution, ConvolutionWeightGradient
from argmax.engine.plan.rules.layers import FILTER_ORDER
from argmax.engine.plan.views import CHANNELS_LAST, View

PROBED_ROWS = 3  # one row in this many is looked at, to estimate how much of an image differs from its background
MIN_COLUMNS = 5  # of windows: the background costs as much as one column of them
MIN_SAVED_FRACTION = 0.08  # of a later layer's input: so many fewer terms repay the work on the background


def suits_later_layer(op: OverWindows) -> bool:
    """Whether a convolution of an earlier one's result gains by subtracting each row's usual values from its input.

    It must be a forward pass that skips zeros, since the differences then have more of them than the input has.
    """
    if not isinstance(op, Convolution) or op.in_bf16 or op.windows.shape[3] < MIN_COLUMNS:
        return False
    return convolutions.skips_zeros(op) and stride_of(op.windows) is not None


class RowBackground:
    """The usual value of each row of a batch of images, which all the convolutions over the same windows share.

    It is the median of three pixels near the row's middle. An image is *sparse* if the work on its differences from
    that is less than the work on the image itself, and otherwise *dense*. Each launch of a forward pass has a task for
    each image, so one core takes an image through all the layers, and its result does not depend on the other images.

    Args:
        windows: The input of those convolutions, as sliding windows.
    """

    def __init__(self, windows: View) -> None:
        stride = stride_of(windows)
        assert stride
        self._stride = stride
        self._images = images_under(windows, stride)
        self._has_cells = suits_changed_pixels(windows)
        batch, channels, height, _ = self._images.shape
        order = None if self._images.strides[3] == 1 else CHANNELS_LAST
        self._values = View.new((batch, channels, height, stride[1] if self._has_cells else 1), order)
        self._windows = self._values[..., :1].windows((windows.shape[4], 1), (stride[0], 1))
        self._excess = View.new((batch,))  # the work on an image's differences, less that on the image

    def find(self) -> Iterator[CpuLaunch]:
        """The launches that compute each row's usual value, and decide for each image whether it is sparse."""
        width = self._images.shape[3]
        usual = median(*(self._images[..., width * eighths // 8, None] for eighths in (3, 4, 5)))
        # What is not finite would spread along its row, and not only to its own windows.
        yield from assign_by_sample(self._values, where(np.absolute(usual) < np.inf, usual, 0))
        probed = self._images[:, :, 1::PROBED_ROWS]
        is_usual = np.equal(probed, self._values[:, :, 1::PROBED_ROWS, :1])
        if self._has_cells:
            excess = 1 - MAX_CHANGED_FRACTION - is_usual
        else:
            excess = np.equal(probed, 0) - is_usual + MIN_SAVED_FRACTION
        yield from assign_by_sample(self._excess[:, None, None, None], excess)

    def forward(self, op: Convolution) -> Iterator[CpuLaunch]:
        """The launches of a convolution's forward pass, which choose for each image whether to use its background."""
        # A window's columns all have the same background, so their weights can be added up first.
        filters = View.new((*op.weights.shape[:3], 1), FILTER_ORDER)
        yield from assign(filters, op.weights)
        by_row = View.new((*op.out.shape[:3], 1), CHANNELS_LAST)
        sparse = list(convolutions.forward_product(Convolution(self._windows, filters, by_row, op.bias), samples=1))
        sparse += self._add_changed_pixels(op, by_row) if self._has_cells else self._add_differences(op, by_row)
        dense, packing = pack_pairs(op)
        yield from packing
        yield from self._for_images(sparse, are_sparse=True)
        yield from self._for_images(convolutions.forward_product(dense, samples=1), are_sparse=False)

    def weight_gradient(self, op: ConvolutionWeightGradient, wanted: View | None = None) -> Iterator[CpuLaunch]:
        """The launches of a convolution's weight gradient, which use the background if the batch as a whole is sparse.

        They do nothing while the single number `wanted` is 0.
        """
        excess, is_sparse, is_dense = (View.new((1,)) for _ in range(3))
        yield from assign(excess, self._excess)
        yield from assign(is_sparse, (excess < 0) * (wanted or 1))
        yield from assign(is_dense, (excess >= 0) * (wanted or 1))
        yield from gated(convolutions.weight_gradient(op), is_dense)
        yield from gated(self._sparse_weight_gradient(op), is_sparse)

    def _add_changed_pixels(self, op: Convolution, by_row: View) -> Iterator[CpuLaunch]:
        """The launches that finish a first layer, from `by_row`, which is the convolution of its background."""
        yield from assign_by_sample(op.out, by_row)
        yield from add_changes(op, self._values, op.out, samples=1)
        if op.relu:
            yield from assign_by_sample(op.out, relu(op.out))

    def _add_differences(self, op: Convolution, by_row: View) -> Iterator[CpuLaunch]:
        """The launches that finish a later layer. `by_row`, the convolution of its background, serves as the bias."""
        differences = View.new(self._images.shape, CHANNELS_LAST)
        yield from assign_by_sample(differences, self._images - self._values)
        views = [differences.windows(op.windows.shape[4:], self._stride), op.weights, op.out, by_row[..., 0]]
        yield from product_launches("bcyxij,ocij,boyx,boy", views, "b/b/yx/ijc/o", 1, SkipZerosKernel, relu=op.relu)

    def _sparse_weight_gradient(self, op: ConvolutionWeightGradient) -> Iterator[CpuLaunch]:
        """The launches of a weight gradient in which the background is one more partial sum, beside the changes'."""
        by_row = View.new((*op.gradient.shape[:3], 1), CHANNELS_LAST)
        filters = View.new((*op.out.shape[:3], 1), FILTER_ORDER)
        partial = convolutions.partial_sums(op.out, op, spare=1)
        yield from assign(partial[:-1], 0)
        yield from assign(filters, 0)
        yield from assign_by_sample(by_row, op.gradient)
        yield from add_changes(op, self._values, partial)
        yield from convolutions.add_to_filters(self._windows[None], by_row[None], filters[None])
        yield from assign(partial[-1], filters)
        yield from assign(op.out, partial)

    def _for_images(self, launches: Iterable[CpuLaunch], are_sparse: bool) -> Iterator[CpuLaunch]:
        """Make launches that have a task for each image run only those of the sparse images, or of the dense ones."""
        for launch in launches:
            assert launch.tasks == self._excess.size
            kernel = BySignKernel(launch.kernel, len(launch.views), if_negative=are_sparse)
            yield replace(launch, kernel=kernel, views=(*launch.views, self._excess))
