"""An ONNX graph under construction, and the nodes that each of Chainer's functions becomes in it."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from argmax.envs.encoding.spaces import Space
from argmax.errors import ArgmaxError

TRACED_BATCH = 3  # the batch size at which the network is traced
BEYOND_THE_END = 2**62  # stands for a slice's open end, since ONNX's Slice needs a number
BROADCASTING = {"Add", "Sub", "Mul", "Div", "PowVarVar", "Maximum", "Minimum", "Stepwise", "Where"}
"""The function nodes whose ONNX operators repeat an operand's one row for the whole batch."""
_STEPWISE: dict[np.ufunc, str] = {
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.equal: "Equal",
    np.sign: "Sign",
    np.floor: "Floor",
    np.ceil: "Ceil",
}
OnnxRule = Callable[..., str]
"""Adds the ONNX nodes for one Chainer function node `f` to a graph, and returns the name of their result.

It is called as `rule(graph, f, output_shape, *input_names)`.
"""


class OnnxGraph:
    """An ONNX graph under construction, whose tensors are referred to by name.

    Attributes:
        examples: A random batch for each input, for checking the finished model. Its size is not `TRACED_BATCH`.
    """

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.examples: dict[str, np.ndarray] = {}

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node that applies an ONNX operator, and return the name of its output.

        An input that is not a tensor's name becomes a constant: int64 if it is a list, and otherwise float32.
        """
        names = [
            x if isinstance(x, str) else self.constant(np.array(x, np.int64 if isinstance(x, list) else np.float32))
            for x in inputs
        ]
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, names, [name], **attributes))
        return name

    def constant(self, array: np.ndarray) -> str:
        """Add a copy of an array to the graph as a constant, and return its name."""
        name = f"constant_{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(np.array(array, order="C"), name))
        return name

    def input(self, name: str, space: Space) -> str:
        """Declare an input that takes a batch of values from `space`, keep an example of it, and return its name."""
        space = copy.deepcopy(space)
        space.seed(0)
        self.examples[name] = np.array([space.sample() for _ in range(TRACED_BATCH - 1)], space.dtype)
        element_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(space.dtype))
        self.inputs.append(onnx.helper.make_tensor_value_info(name, element_type, ["batch", *space.shape]))
        return name


def _reshape(graph: OnnxGraph, f: Any, shape: tuple[int, ...], x: str) -> str:
    return graph.add("Reshape", x, [-1, *shape[1:]])  # the batch is in the first axis


def _reduce(operator: str) -> OnnxRule:
    return lambda graph, f, shape, x: graph.add(
        operator, x, *([] if f.axis is None else [list(f.axis)]), keepdims=int(f.keepdims)
    )


def _max_pool(graph: OnnxGraph, f: Any, shape: tuple[int, ...], x: str) -> str:
    after = [pad + stride - 1 if f.cover_all else pad for pad, stride in zip(f.pad, f.stride, strict=True)]
    if all(pad < size for pad, size in zip(after, f.ksize, strict=True)):
        return graph.add("MaxPool", x, kernel_shape=f.ksize, strides=f.stride, pads=[*f.pad, *after])
    padded = graph.add("Pad", x, [0, 0, *f.pad, 0, 0, *after], -np.inf)  # onnxruntime takes no pad as wide as a window
    return graph.add("MaxPool", padded, kernel_shape=f.ksize, strides=f.stride)


def _get_item(graph: OnnxGraph, f: Any, shape: tuple[int, ...], x: str) -> str:
    """The ONNX rule for indexing, as in `x[:, :2]`. It takes slices, numbers and at most one list.

    `f` is Chainer's `GetItem` node, `shape` its output's shape, and `x` the name of the tensor to index. Any other kind
    of index, or one that selects along the batch axis, raises `ArgmaxError`.
    """
    indices = [index for index in f.slices if index is not None]
    axis = 0
    for number, index in enumerate(indices):
        if index is Ellipsis:
            axis = number + 1 - len(indices)  # the rest count from the end
            continue
        is_whole = isinstance(index, slice) and index == slice(None)
        is_list = not isinstance(index, slice) and np.ndim(index) > 0
        if (axis == 0 and not is_whole) or (is_list and not _is_only_list(index, indices)):
            raise ArgmaxError("ONNX export takes indices such as x[:, :2], x[:, 0] and x[:, [0, 2]], and no others.")
        if not isinstance(index, slice):
            x = graph.add("Gather", x, np.ravel(index).tolist(), axis=axis)
        elif not is_whole:
            far = BEYOND_THE_END if (index.step or 1) > 0 else -BEYOND_THE_END
            start = -far if index.start is None else index.start
            stop = far if index.stop is None else index.stop
            x = graph.add("Slice", x, [start], [stop], [axis], [index.step or 1])
        axis += 1
    return _reshape(graph, f, shape, x)


def _is_only_list(index: Any, indices: list[Any]) -> bool:
    """Whether `index` is a flat list of integers, and all the other `indices` are slices or an ellipsis."""
    others = [other for other in indices if other is not index and other is not Ellipsis]
    return np.ndim(index) == 1 and np.asarray(index).dtype.kind in "iu" and all(isinstance(o, slice) for o in others)


def _cast(graph: OnnxGraph, x: str, dtype: Any) -> str:
    return graph.add("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _stepwise(graph: OnnxGraph, f: Any, shape: tuple[int, ...], *inputs: str) -> str:
    """The ONNX rule for a comparison, the sign or rounding. It works in float32, since ONNX orders no booleans."""
    if f.ufunc not in _STEPWISE:
        raise ArgmaxError(f"the network uses {f.ufunc.__name__}, which has no ONNX form here.")
    return _cast(graph, graph.add(_STEPWISE[f.ufunc], *(_cast(graph, x, np.float32) for x in inputs)), f.dtype)


def _index_of_extreme(operator: str) -> OnnxRule:
    def rule(graph: OnnxGraph, f: Any, shape: tuple[int, ...], x: str) -> str:
        x = graph.add("Reshape", x, [-1]) if f.axis is None else x
        return _cast(graph, graph.add(operator, x, axis=f.axis or 0, keepdims=0), np.int32)

    return rule


def _in_float64(formula: Callable[[OnnxGraph, str, str], str]) -> OnnxRule:
    """A rule for a formula of x and 1 that would lose the digits of a small x in float32."""
    return lambda graph, f, shape, x: _cast(
        graph, formula(graph, _cast(graph, x, np.float64), graph.constant(np.ones((), np.float64))), np.float32
    )


def _transpose(graph: OnnxGraph, f: Any, shape: tuple[int, ...], x: str) -> str:
    axes = reversed(range(len(shape))) if f.axes is None else f.axes
    return graph.add("Transpose", x, perm=[axis % len(shape) for axis in axes])


def _swap_axes(graph: OnnxGraph, f: Any, shape: tuple[int, ...], x: str) -> str:
    order = list(range(len(shape)))
    order[f.axis1], order[f.axis2] = order[f.axis2], order[f.axis1]
    return graph.add("Transpose", x, perm=order)


def _matmul(graph: OnnxGraph, f: Any, shape: tuple[int, ...], a: str, b: str) -> str:
    if f.transa or f.transb or f.transc:
        raise ArgmaxError("ONNX export takes F.matmul with no transa or transb. Use F.transpose before it.")
    return graph.add("MatMul", a, b)


def _stack(graph: OnnxGraph, f: Any, shape: tuple[int, ...], *inputs: str) -> str:
    return graph.add("Concat", *(graph.add("Unsqueeze", x, [f.axis]) for x in inputs), axis=f.axis)


def _plain_operator(operator: str) -> OnnxRule:
    """A rule that passes a function's inputs to one ONNX operator, with no attributes."""
    return lambda graph, f, shape, *inputs: graph.add(operator, *inputs)


RULES: dict[str, OnnxRule] = {
    **{
        name: _plain_operator(name)
        for name in ("Add", "Sub", "Mul", "Div", "Neg", "Cos", "Sin", "Exp", "Log", "Sqrt", "Tanh", "Sigmoid")
    },
    **dict.fromkeys(("Reshape", "ExpandDims", "Squeeze", "Flatten"), _reshape),
    "ReLU": _plain_operator("Relu"),
    "LeakyReLU": lambda graph, f, shape, x: graph.add("LeakyRelu", x, alpha=float(f.slope)),
    "ELU": lambda graph, f, shape, x: graph.add("Elu", x, alpha=float(f.alpha)),
    "AddConstant": lambda graph, f, shape, x: graph.add("Add", x, f.value),
    "MulConstant": lambda graph, f, shape, x: graph.add("Mul", x, f.value),
    "SubFromConstant": lambda graph, f, shape, x: graph.add("Sub", f.value, x),
    "DivFromConstant": lambda graph, f, shape, x: graph.add("Div", f.value, x),
    "PowVarConst": lambda graph, f, shape, x: graph.add("Pow", x, f.value),
    "Absolute": _plain_operator("Abs"),
    "Maximum": _plain_operator("Max"),
    "Minimum": _plain_operator("Min"),
    "Clip": lambda graph, f, shape, x: graph.add("Clip", x, f.x_min, f.x_max),
    "Stepwise": _stepwise,
    "Where": _plain_operator("Where"),
    "Cast": lambda graph, f, shape, x: _cast(graph, x, f.type),
    "Identity": _plain_operator("Identity"),
    "BroadcastTo": lambda graph, f, shape, x: graph.add("Expand", x, [1, *shape[1:]]),
    "Square": lambda graph, f, shape, x: graph.add("Mul", x, x),
    "PowVarVar": _plain_operator("Pow"),
    "PowConstVar": lambda graph, f, shape, x: graph.add("Pow", f.value, x),
    "Expm1": _in_float64(lambda graph, x, one: graph.add("Sub", graph.add("Exp", x), one)),
    "Log1p": _in_float64(lambda graph, x, one: graph.add("Log", graph.add("Add", x, one))),
    "ArgMax": _index_of_extreme("ArgMax"),
    "ArgMin": _index_of_extreme("ArgMin"),
    "Swapaxes": _swap_axes,
    "GetItem": _get_item,
    "Max": _reduce("ReduceMax"),
    "Min": _reduce("ReduceMin"),
    "Softmax": lambda graph, f, shape, x: graph.add("Softmax", x, axis=f.axis),
    "Concat": lambda graph, f, shape, *inputs: graph.add("Concat", *inputs, axis=f.axis),
    "Stack": _stack,
    "Transpose": _transpose,
    "Sum": _reduce("ReduceSum"),
    "Mean": _reduce("ReduceMean"),
    "LinearFunction": lambda graph, f, shape, *inputs: graph.add("Gemm", *inputs, transB=1),
    "MatMul": _matmul,
    "LayerNormalization": lambda graph, f, shape, *inputs: graph.add("LayerNormalization", *inputs, epsilon=f.eps),
    "Convolution2DFunction": lambda graph, f, shape, *inputs: graph.add(
        "Conv", *inputs, strides=[f.sy, f.sx], pads=[f.ph, f.pw] * 2, dilations=[f.dy, f.dx], group=f.groups
    ),
    "MaxPoolingND": _max_pool,
}
"""The rule for each Chainer function node that can be exported, by the name of its class."""
