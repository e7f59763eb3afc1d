"""Turns the weights of a Stable-Baselines3 network into a config's `network` section and the weights for that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from argmax.converting.sb3.inputs import Input
from argmax.converting.sb3.saved_model import AS_A_MODULE, SavedModel
from argmax.errors import ArgmaxError, short_repr

RELU = "torch.nn.modules.activation.ReLU"
# The filters' count, side and stride in each of NatureCNN's convolutions.
CONVOLUTIONS = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
_EXTRACTORS = [
    f"stable_baselines3.common.torch_layers.{name}" for name in ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
]


class Layer(NamedTuple):
    """The weights and the bias of a linear layer or of a convolution."""

    W: np.ndarray
    b: np.ndarray


@dataclass
class Network:
    """A network of the library's own layers, with its weights laid out for Argmax's inputs and outputs.

    Attributes:
        images: The three convolutions and the linear layer of each part that has a NatureCNN, by the part's key.
        layers: The linear layers that take the features of all the parts, in order.
        activation: The class, with its module, of what follows each of those but the last.
        atoms: The outputs for each action.
    """

    images: dict[Any, list[Layer]]
    layers: list[Layer]
    activation: str
    atoms: int


def read_network(model: SavedModel, inputs: Sequence[Input], factors: Sequence[float]) -> Network:
    """Take a model's layers, and refuse it if it has others than the library makes.

    `factors` turn each of the `inputs`, as it reaches Argmax's first layer, into what reached theirs.
    """
    extractor = model.policy_argument("features_extractor_class", _EXTRACTORS[0])
    if extractor not in _EXTRACTORS:
        raise ArgmaxError(
            f"{model.path} has the features extractor {short_repr(extractor)}, and no code from a zip is run. "
            f"{AS_A_MODULE}."
        )
    weights = dict(model.weights)
    images = {}
    columns: list[np.ndarray] = []  # for each of our features, the index of theirs
    scales = []
    for one, factor in zip(inputs, factors, strict=True):
        key = one.part.name
        prefix = "features_extractor" if key is None else f"features_extractor.extractors.{key}"
        places = one.places
        if f"{prefix}.cnn.0.weight" in weights:
            images[key] = _nature_cnn(weights, prefix, one, factor, model)
            places = np.arange(len(images[key][-1].b))
            factor = 1.0
        columns.append(places + sum(map(len, columns)))
        scales.append(np.full(len(places), factor, np.float32))
    layers: list[Layer] = []
    width = sum(map(len, columns))
    while f"layers.{2 * len(layers)}.weight" in weights:  # the odd numbers are the activations'
        layers.append(_take(weights, f"layers.{2 * len(layers)}", width))
        width = len(layers[-1].b)
    if weights or not layers:
        raise ArgmaxError(f"{model.path} has layers that the library's policies do not make. {AS_A_MODULE}.")
    layers[0] = Layer(layers[0].W[:, np.concatenate(columns)] * np.concatenate(scales), layers[0].b)
    actions = int(model.action_space.n)
    atoms = width // actions if model.has_quantiles else 1
    if width != actions * atoms:
        raise ValueError("its last layer does not fit its actions")
    rows = rows_by_action(width, atoms)
    layers[-1] = Layer(layers[-1].W[rows], layers[-1].b[rows])
    return Network(images, layers, model.policy_argument("activation_fn", RELU), atoms)


def rows_by_action(rows: int, atoms: int) -> np.ndarray:
    """The order in which Argmax has the rows of a QR-DQN's last layer. Theirs go by quantile, and ours by action."""
    return np.arange(rows).reshape(atoms, -1).T.ravel()


def is_built_in(network: Network, inputs: Sequence[Input]) -> bool:
    """Whether the `mlp` or the `nature` torso, with hidden layers after it, is exactly this network."""
    has_only_relus = network.activation == RELU or len(network.layers) == 1
    return has_only_relus and (not network.images or len(inputs) == 1)


def as_built_in(network: Network) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The `network` section and the weights, by path, of the built-in network that equals this one."""
    image = next(iter(network.images.values()), [])
    *hidden, output = image[len(CONVOLUTIONS) :] + network.layers
    layers = {f"torso/conv{number}": layer for number, layer in enumerate(image[: len(CONVOLUTIONS)], 1)}
    layers |= {f"hidden/{number}/linear": layer for number, layer in enumerate(hidden)} | {"output": output}
    section = {"torso": "nature" if image else "mlp", "hidden": [len(layer.b) for layer in hidden]}
    return section, weights_by_path(layers)


def weights_by_path(layers: dict[str, Layer]) -> dict[str, np.ndarray]:
    """The arrays of layers, each under its layer's path."""
    return {f"{path}/{name}": array for path, layer in layers.items() for name, array in zip("Wb", layer, strict=True)}


def _nature_cnn(
    weights: dict[str, np.ndarray], prefix: str, image: Input, factor: float, model: SavedModel
) -> list[Layer]:
    """Take the layers of the NatureCNN that reads `image` out of `weights`."""
    places = image.places_in_shape
    if places.shape != image.space.shape or (places.ravel() != np.arange(places.size)).any():
        raise ArgmaxError(
            f"the convolutions in {model.path} take the first axis of {image.space.shape} for the channels, and Argmax "
            f"reads such an image as {places.shape}. {AS_A_MODULE}."
        )
    channels, height, width = places.shape
    layers = []
    for number, (filters, side, stride) in enumerate(CONVOLUTIONS):
        layers.append(_take(weights, f"{prefix}.cnn.{2 * number}", channels, side, side))
        if len(layers[-1].b) != filters:
            raise ValueError("its convolutions are not those of NatureCNN")
        channels = filters
        height = (height - side) // stride + 1
        width = (width - side) // stride + 1
    layers[0] = Layer(layers[0].W * np.float32(factor), layers[0].b)
    return [*layers, _take(weights, f"{prefix}.linear.0", channels * height * width)]


def _take(weights: dict[str, np.ndarray], name: str, *inputs: int) -> Layer:
    """Take a layer out of `weights`, and check that each of its outputs has weights of the shape `inputs`."""
    layer = Layer(weights.pop(f"{name}.weight"), weights.pop(f"{name}.bias"))
    if layer.b.ndim != 1 or layer.W.shape != (len(layer.b), *inputs):
        raise ValueError(f"the layer {short_repr(name)} does not fit what comes before it")
    return layer
