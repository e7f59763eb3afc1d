"""`GraphLink`: the Chainer link that runs a `Graph`, and which the engine compiles as it does any other."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from argmax.engine.chainer_loader import Variable, chainer
from argmax.engine.frontend.links import get_weights
from argmax.errors import ArgmaxError, short_repr
from argmax.networks.graphs.graph import Graph, Node, Tensor, leaves, map_arguments
from argmax.networks.graphs.operators import OPERATORS

LARGEST = np.finfo(np.float32).max  # stands for infinity in a buffer, such as a mask, since weights must be finite


class NodeError(Exception):
    """A node of a graph has failed. `index` is its place in the list, from 0, and the cause is the first exception."""

    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


class GraphLayer(chainer.Chain):
    """Holds the tensors of one of a module's layers, and its inner layers, under the names that they had there.

    Attributes:
        is_frozen: Whether the running statistics of a batch normalization stay as they are.
    """

    def __init__(self) -> None:
        super().__init__()
        self.is_frozen = False

    def forward(self, x: Variable, operator: Callable[[Variable], Any]) -> Any:
        """Apply an operator that has this layer's tensors. Link hooks thus see the layer called, as any other is."""
        return operator(x)


class GraphLink(chainer.Chain):
    """A network that runs a graph on a batch of encoded observations.

    Args:
        weights: The tensors' numbers, by path. A tensor that is absent is drawn at random, or else is zeros.
    """

    def __init__(self, graph: Graph, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self.graph = graph
        self.is_frozen = False
        for tensor in graph.tensors:
            self._add(tensor, weights.get(tensor.path))

    def forward(self, x: Variable) -> Variable:
        is_training = chainer.config.train and self.graph.training
        return self.run(self.graph.training if is_training else self.graph.nodes, x)

    def run(self, nodes: Sequence[Node], x: Variable | np.ndarray) -> Variable:
        """The result of the last of `nodes`, on the observations `x`. Raises `NodeError` if any node fails."""
        values: list[Any] = [chainer.as_variable(x)]

        def resolve(argument: Any) -> Any:
            match argument:
                case {"value": index}:
                    if not (isinstance(values[index], Variable) or node.operator == "getitem"):
                        raise TypeError(f"the result of step {index} is not one tensor")
                    return values[index]
                case {"tensor": index}:
                    return chainer.as_variable(getattr(*self._place(self.graph.tensors[index])))
                case {"batch": [factor, offset]}:
                    return factor * len(x) + offset
            return argument

        for index, node in enumerate(nodes):
            try:
                result = self._call(map_arguments(resolve, node), self._layer_of(node))
            except Exception as error:
                cause = " ".join(str(error).split()) or type(error).__name__
                raise NodeError(index, f"{node.operator}: {cause}") from error
            is_constant = type(result) is np.ndarray
            values.append(chainer.as_variable(values[0].xp.asarray(result)) if is_constant else result)
        output: Variable = values[-1]
        return output

    def paths_by_name(self) -> dict[str, str]:
        """The path among this link's weights for each key of the module's `state_dict`."""
        return {name: tensor.path for tensor in self.graph.tensors for name in tensor.names}

    def state_dict(self) -> dict[str, np.ndarray]:
        """Copies of the weights as float32 arrays, under the keys of the module's `state_dict`."""
        weights = get_weights(self)
        arrays = {name: weights[path] for name, path in self.paths_by_name().items()}
        return {name: np.where(abs(x) == LARGEST, np.copysign(np.inf, x), x) for name, x in arrays.items()}

    def _call(self, node: Node, layer: Any) -> Any:
        """Call a node whose arguments are resolved. `layer` is the link that holds its first tensor, or None."""
        operator = OPERATORS[node.operator]
        call = inspect.signature(operator).bind(*node.arguments, **node.options)
        if node.operator == "batch_norm" and layer and layer.is_frozen:
            call.arguments["momentum"] = 0.0
        if isinstance(layer, GraphLayer) and isinstance(call.args[0], Variable):
            return layer(call.args[0], lambda x: operator(x, *call.args[1:], **call.kwargs))
        return operator(*call.args, **call.kwargs)

    def _layer_of(self, node: Node) -> Any:
        """The link that holds the first tensor that a node applies to its first argument, or None."""
        found = [one["tensor"] for one in leaves(node.arguments[1:]) if isinstance(one, dict) and "tensor" in one]
        return self._place(self.graph.tensors[found[0]])[0] if found else None

    def _place(self, tensor: Tensor) -> tuple[Any, str]:
        *layers, name = tensor.path.split("/")
        return functools.reduce(getattr, layers, self), name

    def _add(self, tensor: Tensor, values: np.ndarray | None) -> None:
        *layers, name = tensor.path.split("/")
        owner: Any = self
        for layer in layers:
            if not isinstance(getattr(owner, layer, None), GraphLayer):
                _register(owner, layer, GraphLayer())
            owner = getattr(owner, layer)
        initializer = tensor.draw and _Uniform(*tensor.draw)
        array = np.zeros(tensor.shape, np.float32)
        if values is not None and values.shape == tensor.shape:
            array[...] = np.clip(values.astype(np.float32), -LARGEST, LARGEST)
        elif initializer:
            initializer(array)
        if tensor.kind == "buffer":
            _register(owner, name, array)
            return
        parameter = chainer.Parameter(array)
        parameter.initializer = initializer
        if tensor.kind == "frozen":
            parameter.update_rule = chainer.UpdateRule()
            parameter.update_rule.enabled = False
        _register(owner, name, parameter)


class _Uniform:
    """An initializer that fills an array with numbers between two bounds, from NumPy's global generator."""

    def __init__(self, low: float, high: float) -> None:
        self.low = low
        self.high = high

    def __call__(self, array: np.ndarray) -> None:
        array[...] = np.random.uniform(self.low, self.high, array.shape)  # noqa: NPY002 (as Chainer's do)


def is_reserved(name: str) -> bool:
    """Whether a link has an attribute of this name already, so that no layer or tensor can have it."""
    return name == "graph" or hasattr(GraphLink, name) or hasattr(GraphLayer(), name)


def _register(owner: Any, name: str, part: Any) -> None:
    if hasattr(owner, name):
        raise ArgmaxError(f"network.graph has the name {short_repr(name)} twice, or where a link uses it already.")
    if isinstance(part, np.ndarray):
        owner.add_persistent(name, part)
        return
    with owner.init_scope():
        setattr(owner, name, part)
