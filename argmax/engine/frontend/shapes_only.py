"""Stands in for the costly function nodes in a trace of which only the shapes are wanted."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, array_module
from argmax.engine.chainer_loader import chainer

Shape = tuple[int, ...]


def forward_shapes_only(node: Any, arrays: Sequence[Array]) -> Sequence[Array]:
    """A function node's results, for `trace`. A costly node gives zeros, which take no time and no memory."""
    is_chainers = type(node).__module__.startswith(f"{chainer.__name__}.")
    result_shape = _RESULT_SHAPES.get(type(node).__name__) if is_chainers else None
    if result_shape is None or getattr(node, "return_indices", False):
        results: Sequence[Array] = node.forward(arrays)
        return results
    xp = array_module(arrays[0])
    dtype = node.type if type(node).__name__ == "Cast" else arrays[0].dtype
    return [xp.broadcast_to(xp.zeros((), dtype), result_shape(node, *(array.shape for array in arrays)))]


def _window_counts(x: Shape, spans: Shape, strides: Shape, pads: Shape, cover_all: bool) -> list[int]:
    """How many windows fit along each spatial axis. With `cover_all`, the last may reach past the padding."""
    axes = zip(x[2:], spans, strides, pads, strict=True)
    return [(size + 2 * pad - span + (step - 1) * cover_all) // step + 1 for size, span, step, pad in axes]


def _convolution(f: Any, x: Shape, weights: Shape, *bias: Shape) -> Shape:
    spans = ((weights[2] - 1) * f.dy + 1, (weights[3] - 1) * f.dx + 1)
    return (x[0], weights[0], *_window_counts(x, spans, (f.sy, f.sx), (f.ph, f.pw), f.cover_all))


_ELEMENTWISE = ("ReLU", "Add", "Sub", "Mul", "Div", "AddConstant", "MulConstant", "Cast")
_RESULT_SHAPES: dict[str, Callable[..., Shape]] = {
    **dict.fromkeys(_ELEMENTWISE, lambda f, *shapes: np.broadcast_shapes(*shapes)),
    "Convolution2DFunction": _convolution,
    "MaxPoolingND": lambda f, x: (*x[:2], *_window_counts(x, f.ksize, f.stride, f.pad, f.cover_all)),
    "LinearFunction": lambda f, x, weights, *bias: (x[0], weights[0]),
}
