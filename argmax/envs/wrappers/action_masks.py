"""Action masks from an environment's `action_masks()`, which is the convention of sb3-contrib."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.spaces import Space
from argmax.envs.wrappers.layers import kinds_of
from argmax.envs.wrappers.legacy_gym import modern_space

MASK_METHOD = "action_masks"


def has_mask_method(layers: Sequence[Any]) -> bool:
    return _place_of(layers) is not None


def why_masks_are_unusable(layers: Sequence[Any]) -> str | None:
    """None if the method can be used, or if there is none."""
    if (place := _place_of(layers)) is None:
        return None
    actions = modern_space(layers[place].action_space)
    for wrapper in layers[:place]:
        kinds = kinds_of(wrapper)
        if ("ActionWrapper" in kinds and "StickyAction" not in kinds) or modern_space(wrapper.action_space) != actions:
            return f"the wrapper {type(wrapper).__name__} changes the actions. Give that wrapper the method"
    if inspect.isfunction(method := inspect.getattr_static(layers[place], MASK_METHOD)):
        try:
            inspect.signature(method).bind(*[None] * (MASK_METHOD not in vars(layers[place])))
        except TypeError:
            return "it needs arguments"
    return None


def mask_reader(layers: Sequence[Any]) -> Callable[[], Any] | None:
    """It gives the present mask, or None. A property of that name will do too."""
    if (place := _place_of(layers)) is None or why_masks_are_unusable(layers):
        return None
    holder, space = layers[place], modern_space(layers[place].action_space)

    def read() -> Any:
        try:
            found = getattr(holder, MASK_METHOD)
            return split_mask(found() if callable(found) else found, space)
        except NotImplementedError:
            return None

    return read


def split_mask(mask: Any, space: Space) -> Any:
    """For a MultiDiscrete, the method gives the masks of all its choices end to end. We take a tuple of them."""
    if not isinstance(space, spaces.MultiDiscrete) or mask is None:
        return mask
    if len(mask) == space.nvec.sum() and np.ndim(mask[0]) == 0:
        return tuple(np.split(np.asarray(mask), space.nvec.cumsum()[:-1]))
    return tuple(mask) if np.ndim(mask[0]) else mask


def _place_of(layers: Sequence[Any]) -> int | None:
    """Of the outermost layer that has a method of that name."""
    for place, layer in enumerate(layers):
        found = inspect.getattr_static(layer, MASK_METHOD, None)
        if callable(found) or isinstance(found, property | staticmethod):
            return place
    return None
