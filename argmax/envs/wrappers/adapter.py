"""The layer through which Argmax steps each environment, so that all else meets only one convention."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.observations import MASK
from argmax.envs.encoding.spaces import Space
from argmax.envs.encoding.values import as_flag, as_reward
from argmax.envs.wrappers.action_masks import mask_reader
from argmax.envs.wrappers.layers import RewardTap, Shim, is_gymnasiums, layers_of, tap_rewards
from argmax.envs.wrappers.legacy_gym import Modernized, modern_space, reset_any, step_any
from argmax.errors import ArgmaxError, explain

OWN_REWARD = "argmax.own_reward"  # in `info`, where a wrapper has scaled or clipped the reward
# These keep past observations, or would broadcast one of the wrong shape.
_DEMANDING = {"FrameStackObservation", "DelayObservation", "NormalizeObservation"}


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
        support_wrappers(env)
        layers = list(layers_of(env))
        self._tap = tap_rewards(env)
        self._reward_normalizers = [
            layer for layer in layers if {"return_rms", "discounted_reward"} <= vars(layer).keys()
        ]
        self.read_mask = mask_reader(layers) if masked else None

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
            mask = self.read_mask()
        if mask is not None:
            info[MASK] = copied(mask)
        return info


class _Steady(Modernized):
    """Gives observations of the right shape, in memory of their own."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = super().reset(seed=seed, options=options)
        return self._checked(observation), info

    def step(self, action: Any) -> Any:
        observation, *rest = super().step(action)
        return self._checked(observation), *rest

    def _checked(self, observation: Any) -> Any:
        if isinstance(space := self.env.observation_space, spaces.Box) and np.shape(observation) != space.shape:
            raise ArgmaxError(
                f"an observation has the shape {np.shape(observation)}, and its space says {space.shape}."
            )
        return copied(observation)


def support_wrappers(env: Any) -> None:
    """Put below Gymnasium's own wrappers what they need to work with any environment that Argmax takes."""
    layers = list(layers_of(env))
    for wrapper, inner in itertools.pairwise(layers):
        if not isinstance(wrapper, gymnasium.Wrapper) or not is_gymnasiums(wrapper) or isinstance(inner, Modernized):
            continue
        if type(wrapper).__name__ in _DEMANDING:
            wrapper.env = _Steady(inner)  # type: ignore[assignment,unused-ignore]
        elif inner is layers[-1] and isinstance(inner, gymnasium.Env) and not is_gymnasiums(inner):
            wrapper.env = Modernized(inner)  # type: ignore[assignment,unused-ignore]


def copied(value: Any) -> Any:
    """An observation or a mask, in memory of its own."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Mapping):
        return {key: copied(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(copied, value))
    return np.array(np.asarray(value)) if hasattr(value, "__len__") and not isinstance(value, str) else value
