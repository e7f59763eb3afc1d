"""The rows' background in the convolutions after the first, whose inputs are features that come from a ReLU.

Their kernels skip zeros already. An input's differences from its background just have more of them.
"""

from collections.abc import Iterator
from dataclasses import replace

from argmax.engine.cpu import convolutions
from argmax.engine.cpu.background.changes import OverWindows, stride_of
from argmax.engine.cpu.background.rows import PROBED, RowBackground
from argmax.engine.cpu.kernels.sparse import ShortSumsKernel, SkipZerosKernel, skipping_zeros_pays
from argmax.engine.cpu.launches import CpuLaunch, assign, assign_by_sample, cleared_first, product_launches
from argmax.engine.plan.formulas import Term, equal
from argmax.engine.plan.operations import Convolution, ConvolutionWeightGradient
from argmax.engine.plan.views import CHANNELS_LAST, View

MIN_COLUMNS = 5  # of windows: the background costs as much as one column of them
# The share of a product's terms that must be saved, to repay the work on the background.
MIN_SAVED_IN_FORWARD = 0.08
MIN_SAVED_IN_GRADIENT = 0.2


def suits_feature_rows(op: OverWindows) -> bool:
    """Whether a convolution of an earlier one's result may gain by subtracting each row's usual values from its input.

    Its input must have many zeros, and a window must be a whole number of strides.
    """
    windows = op.windows
    stride = stride_of(windows)
    outputs = (op.out if isinstance(op, Convolution) else op.gradient).shape[1]
    if op.in_bf16 or stride is None or windows.shape[3] < MIN_COLUMNS or not convolutions.has_dense_rows(windows):
        return False
    is_in_strides = all(size % step == 0 for size, step in zip(windows.shape[4:], stride, strict=True))
    return is_in_strides and skipping_zeros_pays(windows, outputs)


class FeatureRows(RowBackground):
    """The rows' background in a later layer, whose differences go to the kernels that skip zeros."""

    def _pixel_excess(self) -> Term:
        return equal(self._images[PROBED], 0) - self._is_usual + MIN_SAVED_IN_FORWARD

    def _finish_forward(self, op: Convolution, by_row: View) -> Iterator[CpuLaunch]:
        differences = View.new(self._images.shape, CHANNELS_LAST)
        yield from assign_by_sample(differences, self._images - self._values)
        views = [differences.windows(op.windows.shape[4:], self._stride), op.weights, op.out, by_row[..., 0]]
        yield from product_launches("bcyxij,ocij,boyx,boy", views, "b/b/yx/ijc/o", 1, SkipZerosKernel, relu=op.relu)

    def _estimate_gradient_excess(self, op: ConvolutionWeightGradient, excess: View) -> Iterator[CpuLaunch]:
        """Compare the zeros of the result's gradient, which the dense kernels skip, with those of the differences."""
        batch = self._excess.size
        usual, zeros = (View.new((batch,)) for _ in range(2))
        gradient = op.gradient[:, :, op.gradient.shape[2] // 2]
        yield from assign_by_sample(usual[:, None, None, None], self._is_usual)
        yield from assign_by_sample(zeros[:, None, None], equal(gradient, 0))
        probed = self._images[PROBED]
        yield from assign(excess, zeros / gradient[0].size - usual / probed[0].size + MIN_SAVED_IN_GRADIENT)

    def _gradient_of_differences(self, op: ConvolutionWeightGradient, partial: View) -> Iterator[CpuLaunch]:
        """Skip the differences' zeros, which needs the pixels that one weight multiplies to be one dense run.

        So the differences are laid out as a plane for each channel (c) and each place (p, q) within a stride. The
        weight that lies (u, v) strides into a window multiplies a plane from that row and column on. The gradient gets
        columns of zeros, to be as wide as a plane.
        """
        batch, channels, height, width = self._images.shape
        _, outputs, rows, columns = op.gradient.shape
        down, across = self._stride
        by_stride = (batch, channels, height // down, down, width // across, across)
        planes = View.new(by_stride, (0, 3, 5, 1, 2, 4))
        usual = self._values.reshape(*by_stride[:4], 1, 1)
        yield from assign_by_sample(planes, self._images.reshape(*by_stride) - usual)
        padded = View.new((batch, outputs, rows, width // across), CHANNELS_LAST)
        yield from assign_by_sample(padded[..., :columns], op.gradient)
        terms = (rows - 1) * (width // across) + columns
        reach = (op.out.shape[2] // down, down, op.out.shape[3] // across, across)
        runs = replace(planes, shape=(batch, channels, *reach, terms), strides=(*planes.strides, 1))
        gradient = padded.reshape(batch, outputs, -1)[..., :terms]
        for *factors, sums in convolutions.shares(runs, gradient, partial, convolutions.samples_per_share(op)):
            views = [*factors, sums.reshape(*sums.shape[:3], *reach)]
            labels = "tbcupvqn,tbon,tocupvq"
            (launch,) = product_launches(labels, views, "t/tb/upvqc/n/o", 1, ShortSumsKernel, accumulate=True)
            yield from cleared_first(launch, sums)
