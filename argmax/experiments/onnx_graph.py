"""An agent's network as an ONNX model: raw observations in, Q-values out, for any batch size."""

import copy
import json
import logging
from typing import Any

import numpy as np
import onnx
from gymnasium import spaces
from onnx.reference import ReferenceEvaluator

from argmax.agents.agent import Agent
from argmax.engine.arrays import Variable
from argmax.engine.chainer_loader import chainer
from argmax.engine.links import copy_link, run_link
from argmax.engine.plan.trace import Node, Value, trace
from argmax.engine.refusals import NotCompilableError
from argmax.envs.layers import OBSERVATIONS
from argmax.envs.observations import is_pixels
from argmax.envs.spaces import Space
from argmax.errors import ArgmaxError
from argmax.networks.q_network import midpoints

OPSET, IR_VERSION = 18, 9
TRACED_BATCH = 3
Rule = Any
"""`rule(graph, function, output shape, *input names)` adds a Chainer function's nodes, and gives the result's name."""

logger = logging.getLogger(__name__)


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
    "Softmax": lambda graph, f, shape, x: graph.add("Softmax", x, axis=f.axis),
    "Concat": lambda graph, f, shape, *inputs: graph.add("Concat", *inputs, axis=f.axis),
    "Transpose": lambda graph, f, shape, x: graph.add("Transpose", x, perm=[axis % len(shape) for axis in f.axes]),
    "Sum": _reduce("ReduceSum"),
    "Mean": _reduce("ReduceMean"),
    "LinearFunction": lambda graph, f, shape, *inputs: graph.add("Gemm", *inputs, transB=1),
    "LayerNormalization": lambda graph, f, shape, *inputs: graph.add("LayerNormalization", *inputs, epsilon=f.eps),
    "Convolution2DFunction": lambda graph, f, shape, *inputs: graph.add(
        "Conv", *inputs, strides=[f.sy, f.sx], pads=[f.ph, f.pw] * 2, dilations=[f.dy, f.dx], group=f.groups
    ),
    "MaxPoolingND": _pool,
}


class _QValues(chainer.Chain):
    """The link, and the Q-values that its head makes of the output."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.head = agent._networks.head
        with self.init_scope():
            self.link = copy_link(agent.network).to_device("@numpy")

    def forward(self, *inputs: Variable) -> Variable:
        return self.head.q(self.link(*inputs))


def to_onnx(agent: Agent) -> Any:
    graph, encoding, settings = Graph(), agent._observations, agent.config.network
    x = _encoded_observations(graph, agent)
    inputs = {x: np.zeros((TRACED_BATCH, *encoding.shape), np.float32)}
    if settings.head == "implicit":
        rows = graph.add("Concat", graph.add("Shape", x, end=1), [1], axis=0)
        fractions = midpoints(settings.outputs_per_action)
        inputs[graph.add("Expand", fractions[None], rows)] = np.tile(fractions, (TRACED_BATCH, 1))
    link = _QValues(agent)
    try:
        traced = trace(lambda: {"q": run_link(link, *inputs.values())})
    except NotCompilableError as reason:
        raise ArgmaxError(f"the network cannot be written as ONNX, because {reason}.") from None
    if traced.outputs["q"].source is not None:
        raise ArgmaxError("the network cannot be written as ONNX, because it computes outside Chainer's functions.")
    names: dict[Value, str] = {}
    for node in traced.nodes:
        for value in (value for value in node.inputs if value not in names):
            names[value] = next(
                (name for name, array in inputs.items() if array is value.source), None
            ) or graph.constant(value.source)
        names[node.outputs[0]] = _translate(graph, node, [names[value] for value in node.inputs])
    graph.nodes.append(onnx.helper.make_node("Identity", [names[traced.outputs["q"]]], ["q_values"]))
    output = onnx.helper.make_tensor_value_info("q_values", onnx.TensorProto.FLOAT, ["batch", agent._actions.count])
    whole = onnx.helper.make_graph(graph.nodes, "argmax", graph.inputs, [output], graph.constants)
    model = onnx.helper.make_model(
        whole, producer_name="argmax", opset_imports=[onnx.helper.make_opsetid("", OPSET)], ir_version=IR_VERSION
    )
    _check(model, graph, x, link)
    _add_statistics(model, agent)
    return model


def _check(model: Any, graph: Graph, encoded: str, link: Any) -> None:
    """Raw array code in a link leaves no node, and would be frozen into the model. So try it on another batch."""
    try:
        x, found = ReferenceEvaluator(model).run([encoded, "q_values"], graph.examples)
        expected = run_link(link, x).array
        matches = found.shape == expected.shape and np.allclose(
            found, expected, rtol=0, atol=1e-3 * np.abs(expected).max()
        )
    except (ValueError, TypeError, RuntimeError):
        matches = False
    if not matches:
        raise ArgmaxError("the ONNX model would give other Q-values: the network computes outside Chainer's functions.")


def _translate(graph: Graph, node: Node, inputs: list[str]) -> str:
    if node.name not in RULES or len(node.outputs) > 1 or node.held:
        raise ArgmaxError(f"the network uses {node.name}, which has no ONNX form here. Export to .npz or .h5 instead.")
    return str(RULES[node.name](graph, node.function, node.outputs[0].shape, *inputs))


def _encoded_observations(graph: Graph, agent: Agent) -> str:
    """What `ObservationEncoding` does, and the scaling of bytes."""
    encoding = agent._observations
    space = encoding.inner
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        return _flattened(graph, space, "observations")
    x = graph.add("Mul", _normalized(graph, graph.input("observations", space), agent), encoding.scale)
    if encoding.channels_last:
        last = len(space.shape)
        x = graph.add("Transpose", x, perm=[*range(last - 2), last, last - 2, last - 1])
    return graph.add("Reshape", x, [-1, *encoding.shape])


def _normalized(graph: Graph, x: str, agent: Agent) -> str:
    """As float32, after what NormalizeObservation does with the policy's statistics."""
    statistics, space = agent._statistics.get(OBSERVATIONS), agent._observations.inner
    if statistics is None or statistics.epsilon is None:
        return graph.add("Cast", x, to=onnx.TensorProto.FLOAT)
    mean, spread = (
        np.broadcast_to(a, space.shape) for a in (statistics.mean, np.sqrt(statistics.var + statistics.epsilon))
    )
    x = graph.add("Sub", graph.add("Cast", x, to=onnx.TensorProto.DOUBLE), graph.constant(mean))
    return graph.add("Cast", graph.add("Div", x, graph.constant(spread)), to=onnx.TensorProto.FLOAT)


def _add_statistics(model: Any, agent: Agent) -> None:
    """Where a later wrapper changes the observations, the model cannot normalize them. Its user must."""
    statistics = agent._statistics.get(OBSERVATIONS)
    if statistics and statistics.epsilon is None:
        found = {"observation_mean": statistics.mean, "observation_variance": statistics.var}
        onnx.helper.set_model_props(model, {name: json.dumps(array.tolist()) for name, array in found.items()})
        logger.warning(
            "The ONNX model takes observations as the last wrapper gives them, since NormalizeObservation may not be "
            "the last to change them. Its statistics are in the model's metadata, as %s.",
            " and ".join(found),
        )


def _flattened(graph: Graph, space: Space, name: str) -> str:
    """A Tuple or Dict has an input for each part, named by its path."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return graph.add("Concat", *(_flattened(graph, part, f"{name}.{key}") for key, part in parts), axis=1)
    x = graph.add("Cast", graph.input(name, space), to=onnx.TensorProto.FLOAT)
    x = graph.add("Reshape", x, [-1, int(np.prod(space.shape))])
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return graph.add("Mul", x, 1 / 255 if is_pixels(space) else 1)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    choices = np.concatenate(
        [np.arange(size) + start for size, start in zip(sizes, np.ravel(space.start), strict=True)]
    )
    repeated = graph.add("Gather", x, np.repeat(np.arange(len(sizes)), sizes).tolist(), axis=1)
    return graph.add("Cast", graph.add("Equal", repeated, choices), to=onnx.TensorProto.FLOAT)
