"""Export rules for matrix products, convolutions and pooling."""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from argmax.engine.plan.rules.einsum import axis_labels
from argmax.exporting.graph.functions import einsum, first_tensor, matmul, moveaxis, pad
from argmax.exporting.graph.rules.rule import ExportRule
from argmax.exporting.graph.tensors import Operand, Shape, Tensor


class _Windows(NamedTuple):
    """Where a convolution or a pooling reads, with an entry for each of the image's axes."""

    size: Shape
    stride: Shape
    pad: Shape
    dilation: Shape

    def pads_after(self, x: Operand, shape: Shape) -> list[int]:
        """How much padding must follow the images `x` for a result of this shape. With `cover_all`, more than `pad`."""
        axes = zip(x.shape[2:], shape[2:], *self, strict=True)
        return [
            max(before, (count - 1) * step + (size - 1) * gap + 1 - length - before)
            for length, count, size, step, before, gap in axes
        ]

    def padded(self, x: Operand, shape: Shape, fill: float) -> Operand:
        """The images with all the padding that a result of this shape needs."""
        return pad(x, [(0, 0), (0, 0), *zip(self.pad, self.pads_after(x, shape), strict=True)], fill)


def _linear(f: Any, shape: Shape, x: Operand, weights: Operand, *bias: Operand) -> Operand:
    if first_tensor(weights, *bias) is None:
        return Tensor("linear", [x, weights, *bias], shape, x.dtype)
    return sum(bias, start=matmul(x, weights.transpose((1, 0))))


def _matmul(f: Any, shape: Shape, a: Operand, b: Operand) -> Operand:
    def transposed(x: Operand, is_asked: bool) -> Operand:
        return moveaxis(x, -1, -2) if is_asked else x

    left = a[None] if a.ndim == 1 else transposed(a, f.transa)
    right = b[:, None] if b.ndim == 1 else transposed(b, f.transb)
    return transposed(matmul(left, right), f.transc).reshape(shape)


def _einsum(f: Any, shape: Shape, *inputs: Operand) -> Operand:
    labels = [axis_labels(text, x.ndim) for text, x in zip(f.in_subs.split(","), inputs, strict=True)]
    return einsum(inputs, labels, axis_labels(f.out_sub, len(shape)))


def _convolution(f: Any, shape: Shape, x: Operand, weights: Operand, *bias: Operand) -> Operand:
    placing = (f.stride, f.pad, f.dilate) if hasattr(f, "stride") else ((f.sy, f.sx), (f.ph, f.pw), (f.dy, f.dx))
    windows = _Windows(weights.shape[2:], *placing)
    if first_tensor(weights, *bias) is not None:
        sums = _by_varying_filters(windows.padded(x, shape, 0), weights, windows, shape, f.groups)
        return sum((part.reshape((-1, *[1] * len(windows.size))) for part in bias), start=sums)
    pads = list(windows.pad)
    if windows.pads_after(x, shape) != pads:
        x = windows.padded(x, shape, 0)
        pads = [0] * len(pads)
    options = {"stride": list(windows.stride), "pad": pads, "dilation": list(windows.dilation), "groups": f.groups}
    return Tensor("convolution", [x, weights, *bias], shape, x.dtype, **options)


def _by_varying_filters(images: Operand, weights: Operand, windows: _Windows, shape: Shape, groups: int) -> Operand:
    """A convolution whose filters depend on the observation, as a matrix product for each position in the window."""
    terms = []
    for tap in np.ndindex(windows.size):
        axes = zip(tap, windows.dilation, windows.stride, shape[2:], strict=True)
        spans = [slice(at * gap, at * gap + (count - 1) * step + 1, step) for at, gap, step, count in axes]
        pixels = images[:, :, *spans].reshape((shape[0], groups, weights.shape[1], -1))
        terms.append(matmul(weights[:, :, *tap].reshape((groups, -1, weights.shape[1])), pixels))
    return functools.reduce(operator.add, terms).reshape(shape)


def _pooling(name: str, fill: float) -> ExportRule:
    def rule(f: Any, shape: Shape, x: Tensor) -> Operand:
        if f.return_indices or getattr(f, "pad_value", 0) is None:
            return None
        if hasattr(f, "ksize"):
            windows = _Windows(f.ksize, f.stride, f.pad, dilation=(1,) * f.ndim)
        else:
            windows = _Windows((f.kh, f.kw), (f.sy, f.sx), (f.ph, f.pw), dilation=(1, 1))
        pads = list(windows.pad)
        if windows.pads_after(x, shape) != pads or any(2 * np.array(pads) > windows.size):
            x = windows.padded(x, shape, fill)
            pads = [0] * len(pads)
        return Tensor(name, [x], shape, x.dtype, size=list(windows.size), stride=list(windows.stride), pad=pads)

    return rule


RULES: dict[str, ExportRule] = {
    "LinearFunction": _linear,
    "MatMul": _matmul,
    "EinSum": _einsum,
    **dict.fromkeys(("Convolution2DFunction", "ConvolutionND"), _convolution),
    "MaxPoolingND": _pooling("max_pool", -np.inf),
    **dict.fromkeys(("AveragePooling2D", "AveragePoolingND"), _pooling("average_pool", 0)),
}
