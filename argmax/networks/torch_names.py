"""The names that a network's weights have in a PyTorch `state_dict`. Their layouts are the same in both libraries."""

from collections import Counter
from collections.abc import Collection

from argmax.networks.graphs.graph import Graph
from argmax.networks.settings import NetworkSettings

_NAMES = {
    "W": "weight",
    "b": "bias",
    "gamma": "weight",
    "beta": "bias",
    "avg_mean": "running_mean",
    "avg_var": "running_var",
    "N": "num_batches_tracked",
    "W_sigma": "weight_sigma",
    "b_sigma": "bias_sigma",
    "W_u": "weight_u",
}


def torch_names(paths: Collection[str]) -> dict[str, str]:
    """PyTorch's name for each of a network's weights, by its path: `torso/conv1/W` is `torso.conv1.weight`.

    Two weights of one layer that would get the same name keep their own.
    """

    def renamed(path: str) -> str:
        *layers, name = path.split("/")
        is_spectral = name == "W" and f"{path}_u" in paths  # so it is not the matrix that the layer multiplies by
        return ".".join([*layers, "weight_orig" if is_spectral else _NAMES.get(name, name)])

    counts = Counter(map(renamed, paths))
    return {path: renamed(path) if counts[renamed(path)] == 1 else path.replace("/", ".") for path in paths}


def paths_by_torch_name(paths: Collection[str], settings: NetworkSettings) -> dict[str, str]:
    """The path that each key of a network's `state_dict` stands for. `paths` are those of all the network's weights.

    A translated module has its own keys, which start with `torso.` unless it is the whole network.
    """
    if settings.graph is None:
        return {name: path for path, name in torch_names(paths).items()}
    prefix = "" if settings.whole else "torso."
    tensors = Graph.from_text(settings.graph).tensors
    of_module = {prefix + name: f"torso/{tensor.path}" for tensor in tensors for name in tensor.names}
    others = torch_names([path for path in paths if not path.startswith("torso/")])
    return of_module | {f"argmax.{name}" if name in of_module else name: path for path, name in others.items()}
