"""Action masks from an environment's `action_masks()`, which is the convention of sb3-contrib."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.spaces import Space
from argmax.envs.wrappers.layers import class_names
from argmax.envs.wrappers.legacy_gym import modern_space

MASK_METHOD = "action_masks"


def has_mask_method(layers: Sequence[Any]) -> bool:
    """Whether any of an environment's layers has an `action_masks` method or property."""
    return _mask_layer_index(layers) is not None


def why_masks_are_unusable(layers: Sequence[Any]) -> str | None:
    """The reason why an environment's `action_masks()` cannot be used, or None if it can be or does not exist."""
    if (index := _mask_layer_index(layers)) is None:
        return None
    actions = modern_space(layers[index].action_space)
    for wrapper in layers[:index]:
        names = class_names(wrapper)
        if ("ActionWrapper" in names and "StickyAction" not in names) or modern_space(wrapper.action_space) != actions:
            return f"the wrapper {type(wrapper).__name__} changes the actions. Give that wrapper the method"
    method = inspect.getattr_static(layers[index], MASK_METHOD)
    if inspect.isfunction(method):
        arguments = [] if MASK_METHOD in vars(layers[index]) else [None]  # a function on the class takes `self`
        try:
            inspect.signature(method).bind(*arguments)
        except TypeError:
            return "it needs arguments"
    return None


def mask_reader(layers: Sequence[Any]) -> Callable[[], Any] | None:
    """A function that returns an environment's current action mask, or None if it has no usable `action_masks`.

    `action_masks` may be a method or a property. The function returns None if that raises NotImplementedError.
    """
    if (index := _mask_layer_index(layers)) is None or why_masks_are_unusable(layers):
        return None
    holder = layers[index]
    space = modern_space(layers[index].action_space)
    has_choices = isinstance(space, spaces.MultiDiscrete)

    def read() -> Any:
        try:
            found = getattr(holder, MASK_METHOD)
            mask = found() if callable(found) else found
            return split_mask(mask, space) if has_choices else mask
        except NotImplementedError:
            return None

    return read


def split_mask(mask: Any, space: Space) -> Any:
    """Split a MultiDiscrete's action mask into a tuple with a mask for each choice. Other masks stay as they are.

    `action_masks()` gives the masks of all the choices end to end.
    """
    if not isinstance(space, spaces.MultiDiscrete) or mask is None:
        return mask
    if len(mask) == space.nvec.sum() and np.ndim(mask[0]) == 0:
        return tuple(np.split(np.asarray(mask), space.nvec.cumsum()[:-1]))
    return tuple(mask) if np.ndim(mask[0]) else mask


def _mask_layer_index(layers: Sequence[Any]) -> int | None:
    """The index of the outermost layer that has an `action_masks` method or property, or None."""
    for index, layer in enumerate(layers):
        found = inspect.getattr_static(layer, MASK_METHOD, None)
        if callable(found) or isinstance(found, property | staticmethod):
            return index
    return None
