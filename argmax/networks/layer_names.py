"""Finds a network's layers by the names in `network.freeze` and `init_layers`: the starts of their weights' paths."""

from collections.abc import Iterable, Sequence

from argmax.engine.chainer_loader import L, Link
from argmax.engine.frontend.links import weight_locations
from argmax.errors import ArgmaxError
from argmax.networks.graphs.link import GraphLayer, GraphLink
from argmax.networks.layers.normalization import Normalizer


def layer_name(path: str) -> str:
    """The path of the layer that holds the weight at this path."""
    return path.rpartition("/")[0] or path


def is_named(path: str, names: Iterable[str]) -> bool:
    """Whether the path of a weight or a layer is one of `names`, or lies under one of them."""
    return any(f"{path.strip('/')}/".startswith(f"{name.strip('/')}/") for name in names)


def require_layers(network: Link, names: Sequence[str], key: str) -> None:
    """Raise an error that blames the config key `key`, if any of `names` matches none of the network's weights."""
    paths = sorted(weight_locations(network))
    for name in names:
        if not any(is_named(path, [name]) for path in paths):
            layers = ", ".join(dict.fromkeys(map(layer_name, paths)))
            raise ArgmaxError(f"{key}: the network has no weights under '{name}'. Its layers are {layers}.")


def freeze(network: Link, names: Sequence[str]) -> None:
    """Stop the named layers of a network from learning. The network must have its optimizer already."""
    if not names:
        return
    require_layers(network, names, "network.freeze")
    for path, parameter in network.namedparams():
        if is_named(path, names):
            parameter.update_rule.enabled = False
    for path, layer in network.namedlinks():
        if isinstance(layer, Normalizer | GraphLayer | GraphLink) and is_named(path, names):
            layer.is_frozen = True
        elif isinstance(layer, L.BatchNormalization) and is_named(path, names):
            layer.decay = 1.0  # its running statistics then stay as they are
    if not any(parameter.update_rule.enabled for parameter in network.params()):
        raise ArgmaxError("network.freeze names every layer, which leaves nothing to learn.")
