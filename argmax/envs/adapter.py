"""The layer through which Argmax steps each environment, so that all else meets only one convention."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from argmax.envs.layers import RewardTap, Shim, is_gymnasiums, layers_of, tap_rewards
from argmax.envs.legacy import Modernized, modern_space, reset_any, step_any
from argmax.envs.observations import MASK
from argmax.envs.spaces import Space
from argmax.envs.values import as_flag, as_reward
from argmax.errors import ArgmaxError, explain

OWN_REWARD = "argmax.own_reward"  # in `info`, where a wrapper has scaled or clipped the reward
MASK_METHOD = "action_masks"  # the convention of sb3-contrib


class Adapter(Shim):
    """Gives a float for a reward, booleans for flags, and a dictionary for `info`, with any action mask in it.

    Nothing that it gives shares memory with the environment, which may therefore rewrite its arrays.

    Attributes:
        read_mask: Calls the environment's `action_masks()`. None if there is none, or if masks are not wanted.
    """

    observation_space: Space = None
    action_space: Space = None
    read_mask: Callable[[], Any] | None = None
    _tap: RewardTap | None = None
    _reward_normalizers: Sequence[Any] = ()

    def __init__(self, env: Any, masked: bool = True) -> None:
        super().__init__(env)
        self.observation_space = modern_space(env.observation_space)
        self.action_space = modern_space(env.action_space)
        layers = list(layers_of(env))
        for wrapper, inner in itertools.pairwise(layers):
            is_bare = inner is layers[-1] and isinstance(inner, gymnasium.Env) and not isinstance(wrapper, Shim)
            if is_bare and is_gymnasiums(wrapper) and not is_gymnasiums(inner):
                wrapper.env = Modernized(inner)
        self._tap = tap_rewards(env)
        self._reward_normalizers = [
            layer for layer in layers if {"return_rms", "discounted_reward"} <= vars(layer).keys()
        ]
        self.read_mask = _mask_method(layers, self.action_space) if masked else None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:  # so that what follows depends on the seed alone
            for normalizer in self._reward_normalizers:
                normalizer.discounted_reward = np.zeros_like(normalizer.discounted_reward)
        try:
            observation, info = reset_any(self.env, seed, options)
        except SystemExit as error:
            raise ArgmaxError(f"the environment's reset ended the program: {explain(error)}") from error
        if self._tap:
            self._tap.take()
        return copied(observation), self._with_mask(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        try:
            observation, reward, terminated, truncated, info = step_any(self.env, action)
        except SystemExit as error:
            raise ArgmaxError(f"the environment's step ended the program: {explain(error)}") from error
        terminated, truncated = as_flag(terminated, "terminated"), as_flag(truncated, "truncated")
        if self._tap:
            info[OWN_REWARD] = as_reward(self._tap.take())
        return copied(observation), as_reward(reward), terminated, truncated, self._with_mask(info, terminated)

    def _with_mask(self, info: dict[str, Any], terminated: bool = False) -> dict[str, Any]:
        mask = info.pop(MASK, None)
        if mask is None and self.read_mask and not terminated:
            mask = split_mask(self.read_mask(), self.action_space)
        if mask is not None:
            info[MASK] = copied(mask)
        return info


def copied(value: Any) -> Any:
    """An observation or a mask, in memory of its own."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Mapping):
        return {key: copied(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(copied, value))
    return np.array(np.asarray(value)) if hasattr(value, "__len__") and not isinstance(value, str) else value


def split_mask(mask: Any, space: Space) -> Any:
    """For a MultiDiscrete, `action_masks()` gives the masks of all its choices end to end. We take a tuple."""
    if not isinstance(space, spaces.MultiDiscrete) or mask is None:
        return mask
    if len(mask) == space.nvec.sum() and np.ndim(mask[0]) == 0:
        return tuple(np.split(np.asarray(mask), space.nvec.cumsum()[:-1]))
    return tuple(mask) if np.ndim(mask[0]) else mask


def _mask_method(layers: list[Any], space: Space) -> Callable[[], Any] | None:
    """That of the outermost layer that has one, unless a wrapper around that layer has other actions."""
    for layer in layers:
        if modern_space(getattr(layer, "action_space", None)) != space:
            break
        if callable(method := getattr(layer, MASK_METHOD, None)):
            return method  # type: ignore[no-any-return]
    return None
