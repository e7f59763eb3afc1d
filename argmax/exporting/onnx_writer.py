"""Writes a model's graph as ONNX."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from argmax.errors import ArgmaxError
from argmax.exporting.graph.model import INPUT, Model, Port
from argmax.exporting.graph.operators import LOOK_UP
from argmax.exporting.graph.tensors import Tensor, in_order
from argmax.exporting.metadata import metadata_of

OPSET = 18
ML_OPSET = 2  # of the domain ai.onnx.ml, which looks up categories
IR_VERSION = 9
MOST_BYTES = 2**31 - 2**24  # of the constants: protobuf writes no more than 2 GiB in all


class _OnnxGraph:
    """An ONNX graph under construction, whose tensors are referred to by name."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[int, tuple[str, np.ndarray]] = {}  # by the array's id, so a shared weight is written once

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return the name of its output. An input is a name, an array, or a list of integers."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, names, [name], **attributes))
        return name

    def _constant(self, values: np.ndarray | list[int]) -> str:
        array = np.array(values, np.int64) if isinstance(values, list) else values
        return self.constants.setdefault(id(array), (f"constant_{len(self.constants)}", array))[0]


class MaxPool(OpRun):
    """Max pooling for ONNX's evaluator, whose own misplaces the padding at a stride of 1, and loops in Python."""

    op_domain = ""

    def _run(self, x: np.ndarray, kernel_shape: list[int], strides: list[int], pads: list[int], **defaults: Any) -> Any:
        image_axes = tuple(range(2, x.ndim))
        padded = np.pad(x, [(0, 0), (0, 0), *np.reshape(pads, (2, -1)).T], constant_values=-np.inf)
        windows = np.lib.stride_tricks.sliding_window_view(padded, kernel_shape, image_axes)  # type: ignore[call-overload,unused-ignore]
        strided = windows[:, :, *(slice(None, None, step) for step in strides)]
        return (strided.max(axis=tuple(range(x.ndim, windows.ndim))),)


def to_onnx(model: Model) -> bytes:
    """The contents of an ONNX file for a model, checked against Chainer."""
    graph = _OnnxGraph()
    names = {port.tensor.number: port.name for port in model.inputs}
    for y in in_order(port.tensor for port in model.outputs):
        if y.operator != INPUT:
            operands = [names[x.number] if isinstance(x, Tensor) else x for x in y.operands]
            names[y.number] = WRITERS[y.operator](graph, y, *operands, **y.options)
    graph.nodes += [onnx.helper.make_node("Identity", [names[y.tensor.number]], [y.name]) for y in model.outputs]
    if sum(array.nbytes for _, array in graph.constants.values()) > MOST_BYTES:
        raise ArgmaxError("the network's weights are more than the 2 GiB that an ONNX file holds. Export to .pt2.")
    constants = [onnx.numpy_helper.from_array(np.array(x, order="C"), name) for name, x in graph.constants.values()]
    inputs = list(map(_declared, model.inputs))
    outputs = list(map(_declared, model.outputs))
    whole = onnx.helper.make_graph(graph.nodes, "argmax", inputs, outputs, constants)
    versions = {"": OPSET} | {node.domain: ML_OPSET for node in graph.nodes if node.domain}
    opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in versions.items()]
    written = onnx.helper.make_model(whole, producer_name="argmax", opset_imports=opsets, ir_version=IR_VERSION)
    with np.errstate(all="ignore"):  # the evaluator's sigmoid also computes the branch that it does not take
        examples = {port.name: model.examples[port.path] for port in model.inputs}
        model.check(ReferenceEvaluator(written, new_ops=[MaxPool]).run(None, examples))
    onnx.helper.set_model_props(written, metadata_of(model.policy))
    contents: bytes = written.SerializeToString()
    return contents


def _element_type(tensor: Tensor) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype))


def _declared(port: Port) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(port.name, _element_type(port.tensor), ["batch", *port.tensor.shape[1:]])


def _plain(operator: str, **fixed: Any) -> Callable[..., str]:
    """The writer of an operator that is one of ONNX's, with the same operands and options."""
    return lambda graph, y, *operands, **options: graph.add(operator, *operands, **options, **fixed)


def _reduction(operator: str) -> Callable[..., str]:
    return lambda graph, y, x, axes: graph.add(operator, x, axes, keepdims=1)


def _pooling(operator: str, **fixed: Any) -> Callable[..., str]:
    return lambda graph, y, x, size, stride, pad: graph.add(
        operator, x, kernel_shape=size, strides=stride, pads=pad * 2, **fixed
    )


def _pad(graph: _OnnxGraph, y: Tensor, x: str, widths: list[list[int]], fill: float) -> str:
    return graph.add("Pad", x, np.transpose(widths).ravel().tolist(), np.array(fill, y.dtype))


def _add_rows(graph: _OnnxGraph, y: Tensor, table: str, positions: str, rows: str) -> str:
    """Add the rows element by element, since onnxruntime's ScatterND may let threads race for a repeated position."""
    spread = graph.add("Expand", graph.add("Unsqueeze", positions, [1]), [1, y.shape[1]])
    return graph.add("ScatterElements", table, spread, rows, axis=0, reduction="add")


def _row_numbers(graph: _OnnxGraph, y: Tensor, x: str) -> str:
    count = graph.add("Squeeze", graph.add("Shape", x, end=1))
    return graph.add("Range", np.array(0, np.int64), count, np.array(1, np.int64))


def _look_up(graph: _OnnxGraph, y: Tensor, x: str, labels: list[str]) -> str:
    places = list(range(len(labels)))
    return graph.add(
        "LabelEncoder", x, domain="ai.onnx.ml", keys_strings=labels, values_int64s=places, default_int64=-1
    )


_OTHER_NAMES = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "negative": "Neg",
    "absolute": "Abs",
    "greater_equal": "GreaterOrEqual",
    "matmul": "MatMul",
    "concatenate": "Concat",
    "take": "Gather",
}
_SAME_NAMES = "add sign floor ceil sqrt exp log tanh sin cos greater equal where relu sigmoid erf elu softmax einsum"

WRITERS: dict[str, Callable[..., str]] = {
    **{name: _plain(name.capitalize()) for name in _SAME_NAMES.split()},
    **{name: _plain(theirs) for name, theirs in _OTHER_NAMES.items()},
    **{name: _reduction(f"Reduce{name.capitalize()}") for name in ("sum", "mean", "max", "min")},
    "leaky_relu": lambda graph, y, x, slope: graph.add("LeakyRelu", x, alpha=slope),
    "cast": lambda graph, y, x: graph.add("Cast", x, to=_element_type(y)),
    "reshape": lambda graph, y, x: graph.add("Reshape", x, [-1, *y.shape[1:]]),
    "broadcast": lambda graph, y, x: graph.add("Expand", x, [1, *y.shape[1:]]),
    "transpose": lambda graph, y, x, axes: graph.add("Transpose", x, perm=axes),
    "slice": lambda graph, y, x, axis, start, stop, step: graph.add("Slice", x, [start], [stop], [axis], [step]),
    "pad": _pad,
    "add_rows": _add_rows,
    "row_numbers": _row_numbers,
    "argmax": _plain("ArgMax", keepdims=1),
    "linear": _plain("Gemm", transB=1),
    "convolution": lambda graph, y, *operands, stride, pad, dilation, groups: graph.add(
        "Conv", *operands, strides=stride, pads=pad * 2, dilations=dilation, group=groups
    ),
    "max_pool": _pooling("MaxPool"),
    "average_pool": _pooling("AveragePool", count_include_pad=1),
    "layer_norm": lambda graph, y, *operands, eps: graph.add("LayerNormalization", *operands, epsilon=eps),
    LOOK_UP: _look_up,
}
"""For each operator, what adds its nodes, called as `write(graph, result, *operands, **options)`."""
