"""Converts a policy to an ONNX model: raw observations in, Q-values out, for any batch size.

A recurrent network's model also takes its state, and gives the next state.
"""

import itertools
import json
import logging

import numpy as np
import onnx
from gymnasium import spaces
from onnx.reference import ReferenceEvaluator

from argmax.agents.acting.policy import Policy
from argmax.agents.learning.nets import without_learning
from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import Variable, chainer
from argmax.engine.devices import Cpu
from argmax.engine.engine import Engine
from argmax.engine.frontend.trace import Node, Trace, Value, trace
from argmax.engine.not_compilable import NotCompilableError
from argmax.envs.encoding.fields import FieldBox
from argmax.envs.encoding.observations import is_pixels
from argmax.envs.encoding.offsets import offsets_of
from argmax.envs.encoding.spaces import Space, describe_space
from argmax.envs.wrappers.layers import OBSERVATION_STATISTICS
from argmax.errors import ArgmaxError
from argmax.exporting.onnx_fields import field_inputs
from argmax.exporting.onnx_rules import BROADCASTING, RULES, TRACED_BATCH, OnnxGraph
from argmax.networks.q_network import midpoints

OPSET = 18
ML_OPSET = 2  # of the domain ai.onnx.ml, which looks up categories
IR_VERSION = 9
# Names of the model's inputs and outputs.
Q_VALUES = "q_values"
STATE = "state"
NEXT_STATE = "next_state"

logger = logging.getLogger(__name__)


class _ChainerOutputs:
    """Computes what the ONNX model should output, by name, in plain Chainer with a copy of the policy on the CPU."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy.frozen_copy(Engine("eager", Cpu(threads=1), seed=0))

    def __call__(self, x: Array, fractions: Array | None = None, state: Array | None = None) -> dict[str, Variable]:
        with self._policy.eager_mode():
            output, next_state = self._policy.forward(
                chainer.Variable(x),
                None if state is None else chainer.Variable(state),
                None if fractions is None else chainer.Variable(fractions),
            )
            q = self._policy.q_of(output)
        return {Q_VALUES: q} if next_state is None else {Q_VALUES: q, NEXT_STATE: next_state}


def to_onnx(policy: Policy) -> onnx.ModelProto:
    """Convert a policy to an ONNX model, checked against Chainer on a batch of another size than it was traced on."""
    graph = OnnxGraph()
    encoding = policy.observations
    x = _encoded_observations(graph, policy)
    arguments: dict[str, Array] = {"x": np.zeros((TRACED_BATCH, *encoding.shape), np.float32)}
    sources = {"x": x}  # the graph's tensor for each argument
    widths = {Q_VALUES: policy.actions.count, NEXT_STATE: policy.state_size}
    if policy.head.takes_fractions:
        rows = graph.add("Concat", graph.add("Shape", x, end=1), [1], axis=0)
        fractions = midpoints(policy.head.atoms)
        arguments["fractions"] = np.tile(fractions, (TRACED_BATCH, 1))
        sources["fractions"] = graph.add("Expand", fractions[None], rows)
    if policy.state_size:
        arguments[STATE] = np.zeros((TRACED_BATCH, widths[NEXT_STATE]), np.float32)
        sources[STATE] = graph.input(STATE, spaces.Box(-1, 1, (widths[NEXT_STATE],)))
    inputs = {sources[name]: array for name, array in arguments.items()}
    function = _ChainerOutputs(policy)
    try:
        traced = trace(lambda: function(**arguments))
    except NotCompilableError as reason:
        raise ArgmaxError(f"the network cannot be written as ONNX, because {reason}.") from None
    names = _translate_trace(graph, traced, inputs)
    if any(value not in names for value in traced.outputs.values()):
        raise ArgmaxError("the network cannot be written as ONNX, because it computes outside Chainer's functions.")
    outputs = []
    for name, value in traced.outputs.items():
        graph.nodes.append(onnx.helper.make_node("Identity", [names[value]], [name]))
        outputs.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", widths[name]]))
    whole = onnx.helper.make_graph(graph.nodes, "argmax", graph.inputs, outputs, graph.constants)
    versions = {"": OPSET} | {node.domain: ML_OPSET for node in graph.nodes if node.domain}
    opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in versions.items()]
    model = onnx.helper.make_model(whole, producer_name="argmax", opset_imports=opsets, ir_version=IR_VERSION)
    _check_against_chainer(model, graph, x, function)
    onnx.helper.set_model_props(model, _spaces_metadata(policy) | _statistics_metadata(policy))
    return model


def _translate_trace(graph: OnnxGraph, traced: Trace, inputs: dict[str, Array]) -> dict[Value, str]:
    """Add a trace's nodes to the graph, and return the tensor's name for each value that the graph then has.

    `inputs` are the arrays that the traced function was called with, by their tensors' names. A node that does not
    depend on them is computed here, and only its results go into the graph.
    """
    names: dict[Value, str] = {}
    folded: dict[Value, Array] = {}
    for node in traced.nodes:
        operands = {value: folded.get(value, value.source) for value in (*node.inputs, *node.held)}
        arrays = {value: array for value, array in operands.items() if array is not None}
        reads_an_input = any(array is x for array in arrays.values() for x in inputs.values())
        is_constant = len(arrays) == len(operands) and not reads_an_input
        if is_constant and isinstance(node.function, chainer.FunctionNode):
            folded.update(zip(node.outputs, _fold_constants(node, arrays), strict=True))
            continue
        tensors = []
        for value in (*node.held, *node.inputs):
            if name := next((name for name, array in inputs.items() if array is value.source), None):
                names[value] = name
            elif node.name in BROADCASTING and value in arrays and _repeats_one_row(arrays[value], node):
                tensors.append(graph.constant(arrays[value][:1]))
                continue
            if value not in names:
                names[value] = graph.constant(arrays[value])
            tensors.append(names[value])
        names.update(zip(node.outputs, _translate(graph, node, tensors), strict=True))
    return names


def _repeats_one_row(constant: Array, node: Node) -> bool:
    """Whether a constant has the same row for each observation in a node's result, as one from `zeros_like` has."""
    is_batch = constant.ndim == len(node.outputs[0].shape) and constant.shape[:1] == (TRACED_BATCH,)
    return is_batch and all(row.tobytes() == constant[0].tobytes() for row in constant)


def _check_against_chainer(model: onnx.ModelProto, graph: OnnxGraph, encoded: str, function: _ChainerOutputs) -> None:
    """Raise `ArgmaxError` unless the ONNX model gives Chainer's outputs on the graph's example batch.

    Raw array code in a link leaves no node in the trace, and its result would be frozen into the model. Another batch
    shows that. `encoded` names the tensor of encoded observations.
    """
    try:
        with np.errstate(all="ignore"):  # the evaluator's sigmoid also computes the branch that it does not take
            x, *found = ReferenceEvaluator(model).run([encoded, *(y.name for y in model.graph.output)], graph.examples)
        expected = [variable.array for variable in function(x, state=graph.examples.get(STATE)).values()]
        matches = all(
            ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=0, atol=1e-3 * np.abs(theirs).max())
            for ours, theirs in zip(found, expected, strict=True)
        )
    except (ValueError, TypeError, RuntimeError):
        matches = False
    if not matches:
        raise ArgmaxError("the ONNX model would give other Q-values: the network computes outside Chainer's functions.")


def _fold_constants(node: Node, arrays: dict[Value, Array]) -> list[Array]:
    """Compute the outputs of a node that reads only constants, as spectral normalization's nodes read only weights.

    `arrays` must have the array of every traced value that the node reads.
    """
    with without_learning():
        results = node.with_held_arrays([arrays[value] for value in node.held]).apply(
            [arrays[value] for value in node.inputs]
        )
    return [result.array for result in results]


def _translate(graph: OnnxGraph, node: Node, inputs: list[str]) -> list[str]:
    """Add the ONNX nodes for one traced node to the graph, and return the tensor's name for each of its outputs.

    `inputs` name the arrays that the node holds, such as the condition of `F.where`, and then its inputs.
    """
    if node.name == "SplitAxis" and (axis := node.function.axis % len(node.outputs[0].shape)):
        edges = np.cumsum([0, *(piece.shape[axis] for piece in node.outputs)]).tolist()
        return [graph.add("Slice", *inputs, [start], [stop], [axis]) for start, stop in itertools.pairwise(edges)]
    if node.name == "Where" and node.outputs[0].dtype == np.bool_:  # onnxruntime's Where chooses no booleans
        condition, a, b = inputs
        return [graph.add("Or", graph.add("And", condition, a), graph.add("And", graph.add("Not", condition), b))]
    if node.name not in RULES or len(node.outputs) > 1 or (node.held and node.name != "Where"):
        raise ArgmaxError(f"the network uses {node.name}, which has no ONNX form here. Export to .npz or .h5 instead.")
    return [RULES[node.name](graph, node.function, node.outputs[0].shape, *inputs)]


def _encoded_observations(graph: OnnxGraph, policy: Policy) -> str:
    """Add the model's observation inputs, and return the name of the tensor that the network takes.

    The nodes between them do what `ObservationEncoding` does, and scale bytes.
    """
    encoding = policy.observations
    space = encoding.inner
    if isinstance(space, FieldBox) and not space.is_plain:
        return field_inputs(graph, space.fields)
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        return _flattened(graph, space, "observations")
    x = graph.add("Mul", _normalized(graph, _shifted_input(graph, "observations", space), policy), encoding.scale)
    if encoding.channels_last:
        last = len(space.shape)
        x = graph.add("Transpose", x, perm=[*range(last - 2), last, last - 2, last - 1])
    return graph.add("Reshape", x, [-1, *encoding.shape])


def _shifted_input(graph: OnnxGraph, name: str, space: Space) -> str:
    """Add an input for a space, and return the name of its values less any offsets.

    An offset is subtracted from a number far from 0, such as a Unix time, so that float32 keeps its last digits.
    """
    x = graph.input(name, space)
    if (offsets := offsets_of(space)) is None:
        return x
    graph.examples[name] = np.where(offsets, offsets, graph.examples[name]).astype(space.dtype)
    return graph.add("Sub", graph.add("Cast", x, to=onnx.TensorProto.DOUBLE), graph.constant(offsets))


def _normalized(graph: OnnxGraph, x: str, policy: Policy) -> str:
    """Add nodes that normalize the observations `x` and cast them to float32, and return the result's name.

    They are only cast if the policy has no statistics from NormalizeObservation, or if a later wrapper may change the
    observations.
    """
    statistics = policy.statistics.get(OBSERVATION_STATISTICS)
    space = policy.observations.inner
    if statistics is None or statistics.epsilon is None:
        return graph.add("Cast", x, to=onnx.TensorProto.FLOAT)
    mean = np.broadcast_to(statistics.mean, space.shape)
    std = np.broadcast_to(np.sqrt(statistics.for_playing().var + statistics.epsilon), space.shape)
    x = graph.add("Sub", graph.add("Cast", x, to=onnx.TensorProto.DOUBLE), graph.constant(mean))
    return graph.add("Cast", graph.add("Div", x, graph.constant(std)), to=onnx.TensorProto.FLOAT)


def _spaces_metadata(policy: Policy) -> dict[str, str]:
    """The model's metadata about its spaces and actions, as JSON that any parser reads: an infinite bound is null."""
    found: dict[str, object] = {
        "observation_space": describe_space(policy.observations.space),
        "action_space": describe_space(policy.actions.space),
    }
    actions = policy.actions
    if actions.is_factored:
        pairs = zip(actions.dimensions.names, actions.dimensions.labels(), strict=True)
        found["action_dimensions"] = [{"name": name, "choices": choices} for name, choices in pairs]
    else:
        found["actions"] = [actions.to_user_action(index) for index in range(actions.count)]
    if policy.observations.schema:
        found["observation_names"] = policy.observations.schema.names
    texts = {name: json.dumps(x, default=lambda array: array.tolist()) for name, x in found.items()}
    return {name: json.dumps(json.loads(text, parse_constant=lambda _: None)) for name, text in texts.items()}


def _statistics_metadata(policy: Policy) -> dict[str, str]:
    """The metadata entries `observation_mean` and `observation_variance`, as JSON, for a model that needs them.

    A model needs them if a wrapper after NormalizeObservation may change the observations. It then cannot normalize
    them itself, so its user must, and a warning is logged. The result is empty if the model normalizes them itself, or
    if the policy has no observation statistics.
    """
    statistics = policy.statistics.get(OBSERVATION_STATISTICS)
    if statistics is None or statistics.epsilon is not None:
        return {}
    found = {"observation_mean": statistics.mean, "observation_variance": statistics.for_playing().var}
    logger.warning(
        "The ONNX model takes observations as the last wrapper gives them, since NormalizeObservation may not be the "
        "last to change them. Its statistics are in the model's metadata, as %s.",
        " and ".join(found),
    )
    return {name: json.dumps(array.tolist()) for name, array in found.items()}


def _flattened(graph: OnnxGraph, space: Space, name: str) -> str:
    """Add inputs for a space, and nodes that flatten them to one float32 row each, with discrete values one-hot.

    A Tuple or Dict has an input for each part, named by its path. Returns the name of the flat tensor.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return graph.add("Concat", *(_flattened(graph, part, f"{name}.{key}") for key, part in parts), axis=1)
    x = graph.add("Cast", _shifted_input(graph, name, space), to=onnx.TensorProto.FLOAT)
    x = graph.add("Reshape", x, [-1, int(np.prod(space.shape))])
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return graph.add("Mul", x, 1 / 255 if is_pixels(space) else 1)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    choices = np.concatenate(
        [np.arange(size) + start for size, start in zip(sizes, np.ravel(space.start), strict=True)]
    )
    repeated = graph.add("Gather", x, np.repeat(np.arange(len(sizes)), sizes).tolist(), axis=1)
    return graph.add("Cast", graph.add("Equal", repeated, choices), to=onnx.TensorProto.FLOAT)
