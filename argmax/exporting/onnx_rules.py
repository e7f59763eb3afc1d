"""An ONNX graph under construction, and the nodes that each of Chainer's functions becomes in it."""

import copy
from typing import Any

import numpy as np
import onnx

from argmax.envs.encoding.spaces import Space
from argmax.errors import ArgmaxError

TRACED_BATCH = 3
BEYOND_THE_END = 2**62
Rule = Any
"""`rule(graph, function, output shape, *input names)` adds a Chainer function's nodes, and gives the result's name."""


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.examples: dict[str, np.ndarray] = {}  # a batch for each input

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """An input that is not a name becomes a constant: float32, or int64 if it is a list."""
        names = [
            x if isinstance(x, str) else self.constant(np.array(x, np.int64 if isinstance(x, list) else np.float32))
            for x in inputs
        ]
        self.nodes.append(
            onnx.helper.make_node(operator, names, [name := f"{operator}_{len(self.nodes)}"], **attributes)
        )
        return name

    def constant(self, array: np.ndarray) -> str:
        self.constants.append(
            onnx.numpy_helper.from_array(np.array(array, order="C"), name := f"constant_{len(self.constants)}")
        )
        return name

    def input(self, name: str, space: Space) -> str:
        (space := copy.deepcopy(space)).seed(0)
        self.examples[name] = np.array([space.sample() for _ in range(TRACED_BATCH - 1)], space.dtype)
        self.inputs.append(
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(space.dtype)), ["batch", *space.shape]
            )
        )
        return name


def _reshape(graph: Graph, f: Any, shape: tuple[int, ...], x: str) -> str:
    return graph.add("Reshape", x, [-1, *shape[1:]])  # the batch is in the first axis


def _reduce(operator: str) -> Rule:
    return lambda graph, f, shape, x: graph.add(operator, x, list(f.axis), keepdims=int(f.keepdims))


def _pool(graph: Graph, f: Any, shape: tuple[int, ...], x: str) -> str:
    after = [pad + (stride - 1) * f.cover_all for pad, stride in zip(f.pad, f.stride, strict=True)]
    if all(pad < size for pad, size in zip(after, f.ksize, strict=True)):
        return graph.add("MaxPool", x, kernel_shape=f.ksize, strides=f.stride, pads=[*f.pad, *after])
    padded = graph.add("Pad", x, [0, 0, *f.pad, 0, 0, *after], -np.inf)  # onnxruntime takes no pad as wide as a window
    return graph.add("MaxPool", padded, kernel_shape=f.ksize, strides=f.stride)


def _index(graph: Graph, f: Any, shape: tuple[int, ...], x: str) -> str:
    """`x[...]`, with slices, numbers and at most one list."""
    indices, axis = [index for index in f.slices if index is not None], 0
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
            start, stop = -far if index.start is None else index.start, far if index.stop is None else index.stop
            x = graph.add("Slice", x, [start], [stop], [axis], [index.step or 1])
        axis += 1
    return _reshape(graph, f, shape, x)


def _is_only_list(index: Any, indices: list[Any]) -> bool:
    others = [other for other in indices if other is not index and other is not Ellipsis]
    return np.ndim(index) == 1 and np.asarray(index).dtype.kind in "iu" and all(isinstance(o, slice) for o in others)


def _compare(graph: Graph, f: Any, shape: tuple[int, ...], *inputs: str) -> str:
    operator = {np.greater: "Greater", np.greater_equal: "GreaterOrEqual", np.equal: "Equal"}.get(f.ufunc)
    if operator is None:
        raise ArgmaxError(f"the network uses {f.ufunc.__name__}, which has no ONNX form here.")
    return graph.add("Cast", graph.add(operator, *inputs), to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(f.dtype)))


def _matmul(graph: Graph, f: Any, shape: tuple[int, ...], a: str, b: str) -> str:
    if f.transa or f.transb or f.transc:
        raise ArgmaxError("ONNX export takes F.matmul with no transa or transb. Use F.transpose before it.")
    return graph.add("MatMul", a, b)


def _stack(graph: Graph, f: Any, shape: tuple[int, ...], *inputs: str) -> str:
    return graph.add("Concat", *(graph.add("Unsqueeze", x, [f.axis]) for x in inputs), axis=f.axis)


def _same_name(operator: str) -> Rule:
    return lambda graph, f, shape, *inputs: graph.add(operator, *inputs)


RULES: dict[str, Rule] = {
    **{
        name: _same_name(name)
        for name in ("Add", "Sub", "Mul", "Div", "Neg", "Cos", "Sin", "Exp", "Log", "Sqrt", "Tanh", "Sigmoid")
    },
    **dict.fromkeys(("Reshape", "ExpandDims", "Squeeze"), _reshape),
    "ReLU": _same_name("Relu"),
    "LeakyReLU": lambda graph, f, shape, x: graph.add("LeakyRelu", x, alpha=float(f.slope)),
    "ELU": lambda graph, f, shape, x: graph.add("Elu", x, alpha=float(f.alpha)),
    "AddConstant": lambda graph, f, shape, x: graph.add("Add", x, f.value),
    "MulConstant": lambda graph, f, shape, x: graph.add("Mul", x, f.value),
    "SubFromConstant": lambda graph, f, shape, x: graph.add("Sub", f.value, x),
    "DivFromConstant": lambda graph, f, shape, x: graph.add("Div", f.value, x),
    "PowVarConst": lambda graph, f, shape, x: graph.add("Pow", x, f.value),
    "Absolute": _same_name("Abs"),
    "Maximum": _same_name("Max"),
    "Minimum": _same_name("Min"),
    "Clip": lambda graph, f, shape, x: graph.add("Clip", x, f.x_min, f.x_max),
    "Stepwise": _compare,
    "GetItem": _index,
    "Max": _reduce("ReduceMax"),
    "Min": _reduce("ReduceMin"),
    "Softmax": lambda graph, f, shape, x: graph.add("Softmax", x, axis=f.axis),
    "Concat": lambda graph, f, shape, *inputs: graph.add("Concat", *inputs, axis=f.axis),
    "Stack": _stack,
    "Transpose": lambda graph, f, shape, x: graph.add("Transpose", x, perm=[axis % len(shape) for axis in f.axes]),
    "Sum": _reduce("ReduceSum"),
    "Mean": _reduce("ReduceMean"),
    "LinearFunction": lambda graph, f, shape, *inputs: graph.add("Gemm", *inputs, transB=1),
    "MatMul": _matmul,
    "LayerNormalization": lambda graph, f, shape, *inputs: graph.add("LayerNormalization", *inputs, epsilon=f.eps),
    "Convolution2DFunction": lambda graph, f, shape, *inputs: graph.add(
        "Conv", *inputs, strides=[f.sy, f.sx], pads=[f.ph, f.pw] * 2, dilations=[f.dy, f.dx], group=f.groups
    ),
    "MaxPoolingND": _pool,
}
