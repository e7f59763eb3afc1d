"""The inputs of an ONNX model whose observations are a table's fields, and the nodes that encode them."""

from collections.abc import Sequence

import numpy as np
import onnx
from gymnasium import spaces

from argmax.envs.encoding.fields import Field
from argmax.exporting.onnx_rules import TRACED_BATCH, OnnxGraph


def field_inputs(graph: OnnxGraph, fields: Sequence[Field]) -> str:
    """Add inputs for the fields' own values, and return the name of the tensor that the network takes.

    Numbers alone are one input of float64, `observations`. With categories, each field is an input under its name.
    """
    if not any(field.categories for field in fields):
        offsets = [offset for field in fields for offset in field.offsets or [0.0] * field.size]
        scales = [scale for field in fields for scale in field.scales or [1.0] * field.size]
        whole = Field("", len(offsets), tuple(offsets), scales=tuple(scales) if set(scales) != {1} else ())
        return _numbers(graph, "observations", whole, (len(offsets),))
    parts = [
        _category(graph, f"observations.{field.name}", field)
        if field.categories
        else _numbers(graph, f"observations.{field.name}", field, () if field.size == 1 else (field.size,))
        for field in fields
    ]
    return graph.add("Concat", *parts, axis=1)


def _numbers(graph: OnnxGraph, name: str, field: Field, shape: tuple[int, ...]) -> str:
    """Add an input of numbers: float64 if they must be shifted or scaled to fit float32, and otherwise float32."""
    if field.is_plain:
        return graph.add("Reshape", graph.input(name, spaces.Box(-1, 1, shape)), [-1, field.size])
    offsets = np.array(field.offsets or [0.0] * field.size).reshape(shape)
    x = graph.input(name, spaces.Box(-1, 1, shape, np.float64))
    x = graph.add("Sub", x, graph.constant(offsets))
    if field.scales:
        scales = np.array(field.scales).reshape(shape)
        graph.examples[name] /= scales
        x = graph.add("Mul", x, graph.constant(scales))
    graph.examples[name] += offsets
    x = graph.add("Cast", x, to=onnx.TensorProto.FLOAT)
    return graph.add("Reshape", x, [-1, field.size])


def _category(graph: OnnxGraph, name: str, field: Field) -> str:
    """Add an input of a category as text, and nodes that make it one-hot, or an even blend if it is unknown."""
    labels = [str(label) for label in field.categories]
    graph.inputs.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.STRING, ["batch"]))
    graph.examples[name] = np.resize(np.array(labels, object), TRACED_BATCH - 1)
    places = list(range(field.width))
    index = graph.add(
        "LabelEncoder", name, domain="ai.onnx.ml", keys_strings=labels, values_int64s=places, default_int64=-1
    )
    index = graph.add("Reshape", index, [-1, 1])
    one_hot = graph.add("Cast", graph.add("Equal", index, places), to=onnx.TensorProto.FLOAT)
    return graph.add("Where", graph.add("Equal", index, [-1]), 1 / field.width, one_hot)
