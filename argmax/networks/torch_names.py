"""The names that a network's weights have in a PyTorch `state_dict`. Their layouts are the same in both libraries."""

from collections import Counter
from collections.abc import Collection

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
