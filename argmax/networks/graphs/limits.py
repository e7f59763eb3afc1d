"""Tries a graph on one observation, and refuses it if it fails or asks for too much. A file may hold any graph."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from argmax.engine.chainer_loader import Variable, chainer
from argmax.engine.frontend.link_copies import copy_link
from argmax.errors import ArgmaxError
from argmax.networks.graphs.graph import MOST_NUMBERS
from argmax.networks.graphs.link import GraphLink, NodeError

MOST_CALLS = 20_000  # of Chainer's functions in one pass, since an operator such as an LSTM makes many
MOST_NUMBERS_IN_ALL = 2**28  # that those calls read, beside the weights


class _Budget(chainer.FunctionHook):
    """A hook that raises ValueError before a call of a Chainer function that would take a pass beyond the limits."""

    name = "argmax.graph_budget"

    def __init__(self, link: GraphLink) -> None:
        self._largest = max([MOST_NUMBERS, *(math.prod(tensor.shape) for tensor in link.graph.tensors)])
        self._weights = {id(parameter.array) for parameter in link.params()}
        self._numbers = MOST_NUMBERS_IN_ALL + 4 * link.graph.weight_count
        self._calls = MOST_CALLS

    def forward_preprocess(self, function: Any, in_data: Sequence[np.ndarray]) -> None:
        sizes = [array.size for array in in_data if id(array) not in self._weights]
        self._calls -= 1
        self._numbers -= sum(sizes)
        if self._calls < 0 or self._numbers < 0:
            raise ValueError(f"a pass may have {MOST_CALLS:,} steps, which read {MOST_NUMBERS_IN_ALL:,} numbers")
        if max([*sizes, _result_size(function, [array.shape for array in in_data])]) > self._largest:
            raise ValueError(f"a result may have {MOST_NUMBERS:,} numbers for one observation")


def _result_size(function: Any, shapes: list[tuple[int, ...]]) -> int:
    """About how many numbers a function will give, if that can be far more than its inputs of these shapes have."""
    match type(function).__name__:
        case "LinearFunction":
            return shapes[0][0] * shapes[1][0]
        case "EmbedIDFunction":
            return math.prod(shapes[0]) * shapes[1][-1]
        case "MatMul" if min(map(len, shapes)) > 1:
            return math.prod(shapes[0][:-1]) * shapes[1][-1]
        case "Convolution2DFunction":  # with the windows that Chainer copies out
            pixels = (shapes[0][2] + 2 * function.ph) * (shapes[0][3] + 2 * function.pw) // (function.sy * function.sx)
            return int(shapes[0][0] * pixels * max(shapes[1][0], math.prod(shapes[1][1:])))
        case "MaxPoolingND":
            return math.prod(shapes[0]) * math.prod(function.ksize) // math.prod(function.stride)
        case "AveragePooling2D":
            return math.prod(shapes[0]) * int(function.kh * function.kw) // int(function.sy * function.sx)
        case "EinSum":
            labels = zip(function.in_subs.split(","), shapes, strict=True)
            sizes = {label: size for text, shape in labels for label, size in _labelled(text, shape)}
            return math.prod(size for label, size in sizes.items() if label[0] in function.out_sub)
        case "GetItem":
            arrays = {axis: part for axis, part in enumerate(function.slices) if isinstance(part, np.ndarray)}
            others = math.prod(size for axis, size in enumerate(shapes[0]) if axis not in arrays)
            return others * math.prod(np.broadcast_shapes(*(part.shape for part in arrays.values())))
        case "Pad":
            return math.prod((np.sum(function.pad_width, axis=1) + shapes[0]).tolist())
    with contextlib.suppress(ValueError):
        return math.prod(np.broadcast_shapes(*shapes))
    return 0


def _labelled(subscripts: str, shape: tuple[int, ...]) -> list[tuple[str, int]]:
    """The label and the size of each axis of an einsum's operand. Chainer writes `...` as `@`."""
    before, _, after = subscripts.partition("@")
    middle = [f"@{axis}" for axis in range(len(shape) - len(before) - len(after), 0, -1)]
    return list(zip([*before, *middle, *after], shape, strict=True))


def checked_output_shape(link: GraphLink, observations: np.ndarray) -> tuple[int, ...]:
    """The shape of a link's output for one observation. Raises ArgmaxError if it fails in either mode.

    It is tried on `observations`, which are at least two encoded ones of its space.
    """
    graph = link.graph
    shapes = set()
    for nodes in filter(None, (graph.nodes, graph.training)):
        tried: Any = link if nodes is graph.nodes else copy_link(link)  # training changes the running statistics
        rows = 1 if nodes is graph.nodes else 2  # a batch normalization needs two
        x = chainer.as_variable(observations[:rows])
        try:
            with _Budget(tried), chainer.no_backprop_mode(), np.errstate(all="ignore"):
                output = tried.run(nodes, x)
        except NodeError as error:
            raise ArgmaxError(f"network.graph fails at step {error.index + 1}, {error}.") from None
        is_batch = isinstance(output, Variable) and output.shape[:1] == (rows,) and output.size <= MOST_NUMBERS
        shapes.add(output.shape[1:] if is_batch else None)
    shape = shapes.pop()
    if shapes or shape is None:
        raise ArgmaxError("network.graph should give a row for each observation, of one shape in training and testing.")
    return tuple(shape)
