"""Writes a Stable-Baselines3 network as a graph, where no built-in network equals it.

That is so for any activation but the ReLU, and for a Dict with an image beside other parts. The graph is the torso, and
has every layer but the last, so that any head can follow it.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from argmax.converting.sb3.inputs import Input
from argmax.converting.sb3.network import CONVOLUTIONS, Layer, Network, weights_by_path
from argmax.converting.sb3.saved_model import AS_A_MODULE
from argmax.errors import ArgmaxError, short_repr
from argmax.files import PathOrFile
from argmax.networks.graphs.graph import Graph, Node, Tensor
from argmax.plugs.importing import UNKNOWN_ARGUMENTS

TORSO = f"stable_baselines3:QNetwork{UNKNOWN_ARGUMENTS}"  # only a label, which is never imported
_OBSERVATIONS = {"value": 0}
_BATCH = {"batch": [1, 0]}
# The operator for each class of activation. The library makes them with their default arguments.
ACTIVATIONS = {
    **{
        f"torch.nn.modules.activation.{name}": name.lower()
        for name in (
            *("ReLU", "ReLU6", "Tanh", "Sigmoid", "ELU", "SELU", "CELU", "GELU", "SiLU", "Mish", "Softplus"),
            *("Hardtanh", "Hardsigmoid", "Hardswish"),
        )
    },
    "torch.nn.modules.activation.LeakyReLU": "leaky_relu",
    "torch.nn.modules.activation.LogSigmoid": "log_sigmoid",
    "torch.nn.modules.linear.Identity": "alias",
}

Value = dict[str, int]


def as_graph(
    network: Network, inputs: Sequence[Input], shape: tuple[int, ...], path: PathOrFile
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The `network` section and the weights, by path, that equal the network in the zip at `path`.

    `shape` is that of an encoded observation, which has these `inputs`.
    """
    *hidden, output = network.layers
    if hidden and network.activation not in ACTIVATIONS:
        raise ArgmaxError(
            f"{path} has the activation {short_repr(network.activation)}, and no code from a zip is run. {AS_A_MODULE}."
        )
    writer = _GraphWriter()
    features = [writer.features(one, len(inputs) == 1, network.images.get(one.part.name)) for one in inputs]
    value = writer.call("cat", features, 1) if len(features) > 1 else features[0]
    for number, layer in enumerate(hidden):
        value = writer.call(ACTIVATIONS[network.activation], writer.layer("linear", f"hidden/{number}", value, layer))
    graph = Graph(input_shape=shape, tensors=writer.tensors, nodes=writer.nodes)
    weights = {f"torso/{name}": array for name, array in writer.weights.items()} | weights_by_path({"output": output})
    return {"torso": TORSO, "graph": graph.to_text(), "hidden": []}, weights


class _GraphWriter:
    """Collects a graph's nodes, its tensors and their numbers."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.tensors: list[Tensor] = []
        self.weights: dict[str, np.ndarray] = {}
        self._images = 0

    def call(self, operator: str, *arguments: Any) -> Value:
        """Add a node, and return its result."""
        self.nodes.append(Node(operator, list(arguments), {}))
        return {"value": len(self.nodes)}

    def layer(self, operator: str, path: str, value: Value, layer: Layer, *arguments: Any) -> Value:
        """Add a node that applies a layer's weights to `value`."""
        bound = 1 / math.sqrt(layer.W[0].size)  # of PyTorch's initial weights
        tensors = []
        for name, array in zip((f"{path}/weight", f"{path}/bias"), layer, strict=True):
            tensors.append({"tensor": len(self.tensors)})
            names = (name.replace("/", "."),)
            self.tensors.append(Tensor(path=name, names=names, shape=array.shape, draw=(-bound, bound)))
            self.weights[name] = array
        return self.call(operator, value, *tensors, *arguments)

    def features(self, one: Input, is_whole: bool, nature_cnn: list[Layer] | None) -> Value:
        """Add the nodes that give the features of one part of the observations, or of them all if it `is_whole`."""
        part = one.part
        value = _OBSERVATIONS if is_whole else self.call("slice", _OBSERVATIONS, 1, part.span.start, part.span.stop)
        if nature_cnn is None:
            return self.call("reshape", value, [_BATCH, part.size])
        value = self.call("reshape", value, [_BATCH, *part.flattened_from])
        if part.channels_last:
            value = self.call("reshape", self.call("movedim", value, -1, -3), [_BATCH, *part.shape])
        elif part.shape != part.flattened_from:
            value = self.call("reshape", value, [_BATCH, *part.shape])
        *convolutions, linear = nature_cnn
        path = f"images/{self._images}"
        self._images += 1
        for number, (layer, (*_, stride)) in enumerate(zip(convolutions, CONVOLUTIONS, strict=True), 1):
            value = self.call("relu", self.layer("conv2d", f"{path}/conv{number}", value, layer, stride))
        value = self.call("reshape", value, [_BATCH, linear.W.shape[1]])
        return self.call("relu", self.layer("linear", f"{path}/linear", value, linear))
