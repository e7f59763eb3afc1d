"""Turns the trace of a Chainer function on one observation into tensors, by the export rules."""

from collections.abc import Callable, Mapping

import numpy as np

from argmax.agents.learning.nets import without_learning
from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import Variable, chainer
from argmax.engine.frontend.trace import Node, Value, trace
from argmax.engine.not_compilable import NotCompilableError
from argmax.errors import ArgmaxError
from argmax.exporting.graph.functions import as_tensor, first_tensor
from argmax.exporting.graph.rules import RULES
from argmax.exporting.graph.tensors import Operand, Tensor

WEIGHTS_INSTEAD = "Its weights alone can be exported, to .safetensors, .npz or .h5."


def translate(
    function: Callable[..., Mapping[str, Variable]], *inputs: Tensor, example: Array | None = None
) -> dict[str, Tensor]:
    """The tensor for each of a Chainer function's results, by name, if it is called with an array for each input.

    A node that does not depend on the inputs is computed here, and only its results go into the graph. The arrays
    are zeros, but for the first if an `example` of it is given.
    """
    arrays = [np.zeros(x.shape, x.dtype) for x in inputs]
    if example is not None:
        arrays[0][...] = example
    try:
        traced = trace(lambda: function(*arrays))
    except NotCompilableError as reason:
        raise ArgmaxError(f"the network cannot be exported, because {reason}.") from None
    tensors = dict(zip(map(id, arrays), inputs, strict=True))
    results: dict[Value, Operand] = {}

    def operand_of(value: Value) -> Operand:
        return results[value] if value in results else tensors.get(id(value.source), value.source)

    for node in traced.nodes:
        operands = list(map(operand_of, node.inputs))
        held = list(map(operand_of, node.held))
        is_constant = first_tensor(*operands, *held) is None and isinstance(node.function, chainer.FunctionNode)
        outputs = _fold(node, operands, held) if is_constant else _by_rule(node, operands, held)
        results.update(zip(node.outputs, outputs, strict=True))
    return {name: as_tensor(operand_of(value), like=inputs[0]) for name, value in traced.outputs.items()}


def _fold(node: Node, inputs: list[Array], held: list[Array]) -> list[Array]:
    """Compute the outputs of a node that reads only constants, as spectral normalization's nodes read only weights."""
    with without_learning():
        return [result.array for result in node.with_held_arrays(held).apply(inputs)]


def _by_rule(node: Node, inputs: list[Operand], held: list[Operand]) -> list[Operand]:
    """The outputs of a node that depends on the observation. `held` are the arrays among the node's attributes."""
    is_known = type(node.function).__module__.startswith(("chainer.", "argmax."))  # not a user's class of the same name
    is_by_flags = node.name in ("GetItem", "ScatterAdd") and any(value.dtype == np.bool_ for value in node.held)
    found = None
    if is_known and node.name in RULES and not is_by_flags:
        function = node.with_held_arrays(list(map(_as_floats, held)))
        found = RULES[node.name](function, node.outputs[0].shape, *map(_as_floats, inputs))
    if found is None:
        what = f"{node.name} with these options" if is_known and node.name in RULES else node.name
        place = f" at {node.place}" if node.place else ""
        raise ArgmaxError(f"the network uses {what}{place}, which cannot be exported. {WEIGHTS_INSTEAD}")
    outputs = zip(found if isinstance(found, list) else [found], node.outputs, strict=True)
    return [y.astype(_float_type(value.dtype) if isinstance(y, Tensor) else value.dtype) for y, value in outputs]


def _float_type(dtype: np.dtype) -> type:
    """The type in which a graph holds values of this type. Runtimes have few operators for integers and booleans."""
    return np.float64 if dtype == np.float64 else np.float32


def _as_floats(x: Operand) -> Operand:
    return x if x.dtype == _float_type(x.dtype) else x.astype(np.float32)
