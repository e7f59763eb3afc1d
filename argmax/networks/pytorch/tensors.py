"""Collects a module's parameters, buffers and constants as a graph's tensors, with the module's own names."""

import math
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from argmax.errors import ArgmaxError
from argmax.networks.graphs.graph import Tensor
from argmax.networks.graphs.link import is_reserved
from argmax.networks.pytorch.nodes import Reference

CONSTANTS = "_constants"  # the layer that holds what the `state_dict` does not
_NORMS = (
    *(nn.LayerNorm, nn.GroupNorm, nn.RMSNorm),
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.InstanceNorm1d, nn.InstanceNorm2d),
)


class TensorTable:
    """The tensors of a module's graph. It starts with all of the `state_dict`, and gains constants as they are met.

    Attributes:
        weights: Each tensor's numbers, by its path.
    """

    def __init__(self, module: Any) -> None:
        self.tensors: list[Tensor] = []
        self.weights: dict[str, np.ndarray] = {}
        self._indices: dict[object, int] = {}  # by a name in the `state_dict`, or by a constant's contents
        state = {name: x for name, x in module.state_dict(keep_vars=True).items() if isinstance(x, torch.Tensor)}
        names: dict[int, list[str]] = {}
        for name, tensor in state.items():
            names.setdefault(id(tensor), []).append(name)
        for same in names.values():
            tensor = state[same[0]]
            if torch.nn.parameter.is_lazy(tensor) or not tensor.numel():
                raise ArgmaxError(f"network: the module's '{same[0]}' has no numbers. Remove it.")
            kind: Literal["learned", "frozen", "buffer"] = "buffer"
            draw = None
            if isinstance(tensor, nn.Parameter):
                kind = "learned" if tensor.requires_grad else "frozen"
                layer, _, name = same[0].rpartition(".")
                draw = _usual_bounds(module.get_submodule(layer), name)
            self._indices |= dict.fromkeys(same, len(self.tensors))
            shape = tuple(tensor.shape)
            self._add(Tensor(path=_path(same[0]), names=tuple(same), shape=shape, kind=kind, draw=draw), tensor)

    def reference(self, name: str, tensor: torch.Tensor) -> Reference:
        """The argument that stands for the tensor which an exported program calls `name`."""
        key = name if name in self._indices else (tuple(tensor.shape), _numbers(tensor).tobytes())
        if key not in self._indices:
            self._indices[key] = len(self.tensors)
            self._add(Tensor(path=f"{CONSTANTS}/{len(self.tensors)}", shape=tuple(tensor.shape), kind="buffer"), tensor)
        return {"tensor": self._indices[key]}

    def _add(self, entry: Tensor, tensor: torch.Tensor) -> None:
        self.tensors.append(entry)
        self.weights[entry.path] = _numbers(tensor)


def _numbers(tensor: torch.Tensor) -> np.ndarray:
    return np.array(tensor.detach().to("cpu", torch.float32).numpy())


def _path(name: str) -> str:
    """The path among a link's weights for a key of a `state_dict`. A word that links use themselves gains a `_`."""
    return "/".join(f"{word}_" if is_reserved(word) else word for word in name.replace("/", "_").split("."))


def _usual_bounds(layer: Any, name: str) -> tuple[float, float] | None:
    """The bounds of a uniform distribution that spreads as PyTorch's default for this parameter does, if it has one."""
    if isinstance(layer, _NORMS) or name == "in_proj_bias":
        return (1.0, 1.0) if name == "weight" else (0.0, 0.0)
    if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d) and name in ("weight", "bias"):
        bound = 1 / math.sqrt(layer.weight[0].numel())
    elif isinstance(layer, nn.RNNBase):
        bound = 1 / math.sqrt(layer.hidden_size)
    elif isinstance(layer, nn.MultiheadAttention) and name.endswith("proj_weight"):
        bound = math.sqrt(6 / sum(getattr(layer, name).shape))
    elif isinstance(layer, nn.Embedding) and layer.padding_idx is None:
        bound = math.sqrt(3)
    else:
        return None
    return -bound, bound
