"""The ways to draw a network's first weights that `network.init` names, each after the code of some paper."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from argmax.engine.chainer_loader import L, Link, Parameter, chainer
from argmax.networks.ensemble import PerMemberLinear, SharedInputLinear
from argmax.networks.layer_names import is_named

Initializer = Callable[[np.ndarray], None]
"""A function that fills a layer's weights in place. Their first axis is the layer's outputs."""

# How the paths of the layers that give a network's output end.
LAST_LAYERS = ("/output", "/value", "/output/shared", "/output/mixed", "/passing/shared", "/value/shared")


class Scheme(NamedTuple):
    """How to initialize the linear layers and convolutions of a network.

    Attributes:
        last_layer: For the layers that give the output, if they differ from the others.
        draws_biases: Whether biases are uniform within ±1/√inputs. Otherwise they are 0.
    """

    weights: Initializer
    last_layer: Initializer | None = None
    draws_biases: bool = False


def truncated_normal(weights: np.ndarray) -> None:
    """Fill weights as Sonnet does: from a normal of deviation 1/√inputs, drawing again beyond two deviations."""
    draws = np.random.standard_normal(weights.shape)  # noqa: NPY002 (like Chainer's, from the global generator)
    while (is_far := abs(draws) > 2).any():
        draws[is_far] = np.random.standard_normal(is_far.sum())  # noqa: NPY002
    weights[...] = draws / math.sqrt(weights[0].size)


SCHEMES = {
    "orthogonal": Scheme(chainer.initializers.Orthogonal(math.sqrt(2))),
    "glorot": Scheme(chainer.initializers.GlorotUniform()),
    "uniform": Scheme(chainer.initializers.LeCunUniform(1 / math.sqrt(3)), draws_biases=True),
    "truncated_normal": Scheme(truncated_normal),
    "he": Scheme(chainer.initializers.HeNormal(), last_layer=chainer.initializers.LeCunNormal()),
}


@dataclass(frozen=True)
class _ForEachMember:
    """An initializer for a layer of an ensemble, which fills each member's weights as if they were a layer's own."""

    initializer: Initializer
    members: int

    def __call__(self, weights: np.ndarray) -> None:
        """Fill a `PerMemberLinear`'s (members, inputs, outputs), or a shared input's (members × outputs, inputs)."""
        for part in weights.transpose(0, 2, 1) if weights.ndim == 3 else np.split(weights, self.members):
            self.initializer(part)


def initialize(network: Link, scheme: Scheme, unless: Sequence[str]) -> None:
    """Draw a network's linear layers and convolutions anew, except those under the paths in `unless`.

    Each parameter keeps its initializer, from which a reset draws fresh weights.
    """
    for path, layer in network.namedlinks():
        if not isinstance(layer, L.Linear | L.Convolution2D | PerMemberLinear) or is_named(path, unless):
            continue
        initializer = scheme.last_layer if scheme.last_layer and path.endswith(LAST_LAYERS) else scheme.weights
        if isinstance(layer, SharedInputLinear | PerMemberLinear):
            initializer = _ForEachMember(initializer, layer.members)
        _draw(layer.W, initializer)
        if scheme.draws_biases and layer.b is not None:
            inputs = layer.W.size // layer.b.size
            _draw(layer.b, chainer.initializers.Uniform(1 / math.sqrt(inputs)))


def _draw(parameter: Parameter, initializer: Initializer) -> None:
    parameter.initializer = initializer
    initializer(parameter.array)
