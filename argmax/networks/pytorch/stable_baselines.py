"""Reads from a Stable-Baselines3 module how that library gave it observations, which its `forward` does not show."""

import sys
from typing import Any, NamedTuple

import torch
from gymnasium import spaces

from argmax.envs.encoding.spaces import leaves
from argmax.networks.pytorch.inputs import KeyPath


class TrainedInputs(NamedTuple):
    """What is known of the parts of the observation on which a module has learned.

    Attributes:
        shapes: The shape of each Box that has several axes. The library puts an image's channels first.
        unscaled: The parts that the module takes as they are, so that bytes range up to 255.
    """

    shapes: dict[KeyPath, tuple[int, ...]]
    unscaled: set[KeyPath]


def trained_inputs(module: Any) -> TrainedInputs:
    """The inputs of a module that starts with the library's Q-network or a features extractor. Empty for any other."""
    library = sys.modules.get("stable_baselines3")
    while isinstance(module, torch.nn.Sequential) and len(module):
        module = module[0]
    if library and isinstance(module, library.common.policies.BaseModel):
        parts = dict(leaves(module.observation_space))
        unscaled = set(parts)  # since it scales its images itself, if `normalize_images` is on
    elif library and isinstance(module, library.common.torch_layers.BaseFeaturesExtractor):
        parts = dict(leaves(module._observation_space))  # noqa: SLF001 (it has no public name)
        unscaled = {path for path, space in parts.items() if not library.common.preprocessing.is_image_space(space)}
    else:
        return TrainedInputs({}, set())
    boxes = {path: space for path, space in parts.items() if isinstance(space, spaces.Box)}
    return TrainedInputs({path: box.shape for path, box in boxes.items() if len(box.shape) > 1}, unscaled)
