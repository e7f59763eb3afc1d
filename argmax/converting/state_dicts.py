"""Finds the place of each tensor of a PyTorch `state_dict` among a network's weights."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from argmax.converting.sb3.network import rows_by_action
from argmax.converting.tensors import StateDict, Tensors, is_of_target
from argmax.errors import ArgmaxError, short_repr
from argmax.networks.graphs.graph import Graph
from argmax.networks.graphs.link import LARGEST
from argmax.networks.layer_names import is_named, layer_name
from argmax.networks.settings import NetworkSettings
from argmax.networks.torch_names import paths_by_torch_name

_CHAINS = ("mlp", "nature", "minatar")  # the torsos whose layers simply follow each other
_BUILT_IN_NAME = re.compile(r"hidden\.\d+\.linear\.|normalizer\.batches$|reward_scale\.is_fitted$")
_SWITCHES = ("dueling", "layer_norm", "noisy", "min_max", "channel_norm", "spectral_norm")  # which add layers
_MOST_OWNERS = 8  # modules around the network
_PASS_THE_MODULE = "give the module itself as the network"


def by_our_paths(
    state_dict: StateDict, ours: Mapping[str, np.ndarray], settings: NetworkSettings, wanted: Sequence[str] | None
) -> dict[str, np.ndarray]:
    """The tensors by the paths of `ours`, the weights of a network with these `settings`.

    They go by their names if those are the network's, and otherwise by their shapes. `wanted` is `init_layers`.
    """
    tensors = state_dict.tensors
    bare = list(_namings(ours, settings))
    if not any(is_of_target(name) for paths in bare for name in paths):
        tensors = _without_target(tensors)
    namings = [{start + name: path for name, path in paths.items()} for start in _owners(tensors) for paths in bare]
    paths = max(namings, key=lambda paths: len(paths.keys() & tensors.keys()))
    # A module may well have a layer called `output`, so one name in common with a built-in network proves nothing.
    is_export = tensors.keys() <= paths.keys() or any(map(_BUILT_IN_NAME.match, tensors))
    if is_export or (settings.has_custom_torso and paths.keys() & tensors.keys()):
        return _by_names(tensors, paths, ours, settings)
    if settings.has_custom_torso:
        raise ArgmaxError(f"the state_dict has {short_repr(list(tensors))}, and the network {short_repr(list(paths))}.")
    if state_dict.config is not None:
        raise ArgmaxError(
            "these weights were exported from another kind of network, whose activations they do not tell. Start from "
            f"the policy itself, or {_PASS_THE_MODULE}."
        )
    if settings.parts or settings.torso not in _CHAINS:
        raise ArgmaxError(f"a state_dict does not say which of this network's layers are which. So {_PASS_THE_MODULE}.")
    return _by_shapes(tensors, ours, settings, wanted)


def _without_target(tensors: Tensors) -> Tensors:
    """Only the online network's tensors, if these are of a whole agent that has a target network of the same shapes."""
    online = {name: array for name, array in tensors.items() if not is_of_target(name)}
    shapes = [array.shape for array in online.values()]
    return online if sorted(2 * shapes) == sorted(array.shape for array in tensors.values()) else tensors


def _owners(tensors: Tensors) -> list[str]:
    """What may come before the network's own names: nothing, or modules that hold all of it, such as DataParallel."""
    modules = next(iter(tensors), "").split(".", _MOST_OWNERS)
    starts = ["".join(f"{module}." for module in modules[:depth]) for depth in range(len(modules))]
    return [start for start in starts if all(name.startswith(start) for name in tensors)]


def _namings(ours: Collection[str], settings: NetworkSettings) -> Iterator[dict[str, str]]:
    """Yield each way in which a `state_dict` may name a network's weights, as their paths by those names.

    The user's module or link has names of its own, and an export has those of the whole network.
    """
    paths = paths_by_torch_name(ours, settings)
    for prefix in ("", "torso.", "link.", "torso.link.") if settings.has_custom_torso else ("",):
        yield {name.removeprefix(prefix): path for name, path in paths.items() if name.startswith(prefix)}


def _by_names(
    tensors: Tensors, paths: Mapping[str, str], ours: Mapping[str, np.ndarray], settings: NetworkSettings
) -> dict[str, np.ndarray]:
    """The tensors under the `paths` for their names. One with no path keeps its name, so that it can be reported."""
    weights = {
        paths.get(name, name): array
        for name, array in tensors.items()
        if name in paths or not name.endswith("num_batches_tracked")
    }
    for tensor in Graph.from_text(settings.graph).tensors if settings.graph else ():
        path = f"torso/{tensor.path}"
        if not tensor.names:  # a constant, which is in no module's state_dict
            weights.setdefault(path, ours[path])
        elif tensor.kind == "buffer" and path in weights:  # a mask may have infinities, which a graph does not hold
            weights[path] = np.clip(weights[path].astype(np.float32), -LARGEST, LARGEST)
    return weights


def _by_shapes(
    tensors: Tensors, ours: Mapping[str, np.ndarray], settings: NetworkSettings, wanted: Sequence[str] | None
) -> dict[str, np.ndarray]:
    """The tensors by the paths of a built-in network's weights, if their shapes leave no choice."""
    theirs = _layers_of(tensors)
    takes_only_torso = wanted is not None and all(is_named(name, ["torso"]) for name in wanted)
    takes_quantiles = _is_qr_dqn(tensors) and settings.head == "quantile"
    headless = settings.model_copy(update={"head": "scalar"})
    adds_layers = (headless if takes_quantiles else settings).adds_layers
    has_extras = settings.channel_norm or settings.spectral_norm or (adds_layers and not takes_only_torso)
    layers = defaultdict(list)
    for path in sorted(ours, key=_depth):
        if path.endswith("/W"):
            layers[ours[path].shape].append(layer_name(path))
    if wanted is not None:
        layers = defaultdict(list, {s: names for s, names in layers.items() if any(is_named(n, wanted) for n in names)})
    has_same_counts = all(len(theirs.get(shape, ())) == len(names) for shape, names in layers.items())
    has_no_more = wanted is not None or len(tensors) == 2 * sum(map(len, layers.values()))
    if has_extras or not (has_same_counts and has_no_more):
        raise ArgmaxError(_misfit(tensors, settings))
    weights = {}
    for shape, names in layers.items():
        for our_layer, their_layer in zip(names, _in_order(theirs[shape], shape), strict=True):
            weights[f"{our_layer}/W"] = tensors[f"{their_layer}weight"]
            weights[f"{our_layer}/b"] = tensors[f"{their_layer}bias"]
    if takes_quantiles and "output/W" in weights:
        rows = rows_by_action(len(weights["output/W"]), settings.outputs_per_action)
        weights |= {path: weights[path][rows] for path in ("output/W", "output/b")}
    return weights


def _is_qr_dqn(tensors: Tensors) -> bool:
    """Whether these have the names of Stable-Baselines3's QR-DQN, which tell the order of the outputs."""
    return any("quantile_net" in name.split(".") for name in tensors)


def _layers_of(tensors: Tensors) -> dict[tuple[int, ...], list[str]]:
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


def _misfit(tensors: Tensors, settings: NetworkSettings) -> str:
    """Why tensors do not fit a built-in network by their shapes, with those keys of the cure that are not set yet."""
    shapes = {name: array.shape for name, array in tensors.items() if array.ndim > 1}
    start = f"the state_dict's layers, {short_repr(shapes)}, are not this network's"
    if settings.head_kind.has_atom_axis and not _is_qr_dqn(tensors):
        return (
            f"{start}: it does not say which outputs are which action's. Take only the layers before them, with "
            "init_layers, or use an agent that has one output for each action."
        )
    widths = [shape[0] for shape in shapes.values() if len(shape) == 2][:-1]
    keys = [] if settings.hidden == widths else [f"'network.hidden={short_repr(widths)}'"]
    keys += [f"network.{key}=false" for key in _SWITCHES if getattr(settings, key)]
    keys += [f"network.{key}=null" for key in ("memory", "pool") if getattr(settings, key)]
    if _is_qr_dqn(tensors):
        keys += [] if settings.head == "quantile" else ["agent.name=qr_dqn"]
        cure = f"Set {' '.join(keys)}, and check" if keys else "Check"
        return f"{start}. {cure} that network.atoms is its n_quantiles. Or start from the model's zip."
    if not keys:
        return f"{start}. Check that they are for these observations and actions, or {_PASS_THE_MODULE}."
    return (
        f"{start}. If they follow each other with a ReLU between, set {' '.join(keys)}. Otherwise {_PASS_THE_MODULE}."
    )
