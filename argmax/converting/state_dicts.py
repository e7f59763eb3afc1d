"""Finds the place of each tensor of a PyTorch `state_dict` among a network's weights."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from argmax.converting.tensors import Tensors
from argmax.errors import ArgmaxError, short_repr
from argmax.networks.layer_names import is_named, layer_name
from argmax.networks.settings import NetworkSettings

_CHAINS = ("mlp", "nature", "minatar")  # the torsos whose layers simply follow each other
_PASS_THE_MODULE = "give the module itself as the network"


def by_our_paths(
    tensors: Tensors, ours: Mapping[str, np.ndarray], settings: NetworkSettings, wanted: Sequence[str] | None
) -> dict[str, np.ndarray]:
    """The tensors by the paths of `ours`, the weights of a network with these `settings`.

    A built-in network takes them by their shapes, and only if that leaves no choice. `wanted` is `init_layers`.
    """
    if tensors.keys() & ours.keys():
        return tensors
    if settings.has_custom_torso or settings.parts or settings.torso not in _CHAINS:
        raise ArgmaxError(f"a state_dict does not say which of this network's layers are which. So {_PASS_THE_MODULE}.")
    theirs = _by_shape(tensors)
    takes_only_torso = wanted is not None and all(is_named(name, ["torso"]) for name in wanted)
    has_extras = settings.channel_norm or settings.spectral_norm or (settings.adds_layers and not takes_only_torso)
    layers = defaultdict(list)
    for path in sorted(ours, key=_depth):
        if path.endswith("/W"):
            layers[ours[path].shape].append(layer_name(path))
    if wanted is not None:
        layers = defaultdict(list, {s: names for s, names in layers.items() if any(is_named(n, wanted) for n in names)})
    has_same_counts = all(len(theirs.get(shape, ())) == len(names) for shape, names in layers.items())
    has_no_more = wanted is not None or len(tensors) == 2 * sum(map(len, layers.values()))
    if has_extras or not (has_same_counts and has_no_more):
        raise ArgmaxError(_misfit(tensors))
    weights = {}
    for shape, names in layers.items():
        for our_layer, their_layer in zip(names, _in_order(theirs[shape], shape), strict=True):
            weights[f"{our_layer}/W"] = tensors[f"{their_layer}weight"]
            weights[f"{our_layer}/b"] = tensors[f"{their_layer}bias"]
    return weights


def _by_shape(tensors: Tensors) -> dict[tuple[int, ...], list[str]]:
    """The linear layers and convolutions that have a bias, by the shape of their weights. A name ends in its dot."""
    layers = defaultdict(list)
    for name, array in tensors.items():
        if name.endswith("weight") and array.ndim > 1 and f"{name.removesuffix('weight')}bias" in tensors:
            layers[array.shape].append(name.removesuffix("weight"))
    return layers


def _depth(path: str) -> tuple[int, int, str]:
    """Sorts a plain built-in network's paths from its input to its output."""
    return (not path.startswith("torso/")) + path.startswith("output/"), len(path), path


def _in_order(layers: list[str], shape: tuple[int, ...]) -> list[str]:
    """Layers of one shape, in the order in which they run. Only an `nn.Sequential`'s names tell that."""
    if len(layers) == 1:
        return layers
    parents, _, numbers = zip(*(name.removesuffix(".").rpartition(".") for name in layers), strict=True)
    if len(set(parents)) > 1 or not all(number.isdecimal() for number in numbers):
        raise ArgmaxError(
            f"the layers {short_repr([name.removesuffix('.') for name in layers])} all have the shape {shape}, and a "
            f"state_dict does not say which comes first. So {_PASS_THE_MODULE}."
        )
    return [name for _, name in sorted(zip(map(int, numbers), layers, strict=True))]


def _misfit(tensors: Tensors) -> str:
    shapes = {name: array.shape for name, array in tensors.items() if array.ndim > 1}
    widths = [shape[0] for shape in shapes.values() if len(shape) == 2][:-1]
    return (
        f"the state_dict's layers, {short_repr(shapes)}, are not this network's. If they follow each other with a ReLU "
        f"between, set 'network.hidden={short_repr(widths)}' network.dueling=false network.layer_norm=false, with no "
        f"other extra layer or head. Otherwise {_PASS_THE_MODULE}."
    )
