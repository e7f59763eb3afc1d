"""The layer through which Argmax steps each environment, so that all other code meets only one convention."""

import itertools
import sys
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.observations import MASK
from argmax.envs.encoding.spaces import Space
from argmax.envs.encoding.values import as_flag, as_reward
from argmax.envs.wrappers.action_masks import mask_reader
from argmax.envs.wrappers.layers import RewardTap, Shim, is_from_gymnasium, layers_of, tap_rewards
from argmax.envs.wrappers.legacy_gym import ModernizingShim, modern_space, reset_any, step_any
from argmax.envs.wrappers.randomness import RandomStreams, streams_for
from argmax.errors import ArgmaxError, explain

RAW_REWARD = "argmax.own_reward"  # the key in `info` of the reward before a wrapper scaled or clipped it
# Wrappers that keep past observations, or would broadcast one of the wrong shape.
_NEED_CHECKED_OBSERVATIONS = {"FrameStackObservation", "DelayObservation", "NormalizeObservation"}


class Adapter(Shim):
    """The outermost layer around an environment, which brings the results of `reset` and `step` to one form.

    A reward is a float, flags are booleans, and `info` is a dictionary with any action mask in it. Nothing that the
    adapter gives shares memory with the environment, which may therefore rewrite its arrays. A seed also reaches
    what the environment draws from the global generators and from its spaces.

    Attributes:
        read_mask: Calls the environment's `action_masks()`. None if there is none, or if masks are not wanted.
    """

    observation_space: Space = None
    action_space: Space = None
    read_mask: Callable[[], Any] | None = None
    _tap: RewardTap | None = None
    _random: RandomStreams | None = None
    _reward_normalizers: Sequence[Any] = ()

    def __init__(self, env: Any, masked: bool = True) -> None:
        super().__init__(env)
        self.observation_space = modern_space(env.observation_space)
        self.action_space = modern_space(env.action_space)
        support_wrappers(env)
        layers = list(layers_of(env))
        self._random = streams_for(layers)
        self._tap = tap_rewards(env)
        self._reward_normalizers = [
            layer for layer in layers if {"return_rms", "discounted_reward"} <= vars(layer).keys()
        ]
        self.read_mask = mask_reader(layers) if masked else None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode, and return its first observation and info. A seed also clears NormalizeReward's return."""
        if self._random is None:
            return self._reset(seed, options)
        if seed is not None:
            self._random.seed(seed)
        with self._random:
            return self._reset(seed, options)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take a step, and return Gymnasium's five values. If a wrapper scales rewards, `info` has the raw one."""
        if self._random is None:
            return self._step(action)
        with self._random:
            return self._step(action)

    def _reset(self, seed: int | None, options: Any) -> tuple[Any, dict[str, Any]]:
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

    def _step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        try:
            observation, reward, terminated, truncated, info = step_any(self.env, action)
        except SystemExit as error:
            raise ArgmaxError(f"the environment's step ended the program: {explain(error)}") from error
        terminated = as_flag(terminated, "terminated")
        truncated = as_flag(truncated, "truncated")
        if self._tap:
            info[RAW_REWARD] = as_reward(self._tap.take())
        return copied(observation), as_reward(reward), terminated, truncated, self._with_mask(info, terminated)

    def _with_mask(self, info: dict[str, Any], terminated: bool = False) -> dict[str, Any]:
        mask = info.pop(MASK, None)
        if mask is None and self.read_mask and not terminated:
            mask = self.read_mask()
        if mask is not None:
            info[MASK] = copied(mask)
        return info


class _ObservationChecker(ModernizingShim):
    """A shim that refuses a Box observation of the wrong shape, and copies each observation for the wrapper above."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = super().reset(seed=seed, options=options)
        return self._checked(observation), info

    def step(self, action: Any) -> Any:
        observation, *rest = super().step(action)
        return self._checked(observation), *rest

    def _checked(self, observation: Any) -> Any:
        space = self.env.observation_space
        if isinstance(space, spaces.Box) and np.shape(observation) != space.shape:
            raise ArgmaxError(
                f"an observation has the shape {np.shape(observation)}, and its space says {space.shape}."
            )
        return copied(observation)


def support_wrappers(env: Any) -> None:
    """Insert shims below Gymnasium's own wrappers in `env`, so that they work with every form of environment."""
    layers = list(layers_of(env))
    for wrapper, inner in itertools.pairwise(layers):
        is_builtin = isinstance(wrapper, gymnasium.Wrapper) and is_from_gymnasium(wrapper)
        if _is_time_limit_of_last_gym(wrapper) and not isinstance(inner, ModernizingShim):
            wrapper.env = ModernizingShim(inner)
        if not is_builtin or isinstance(inner, ModernizingShim):
            continue
        if type(wrapper).__name__ in _NEED_CHECKED_OBSERVATIONS:
            wrapper.env = _ObservationChecker(inner)
        elif inner is layers[-1] and isinstance(inner, gymnasium.Env) and not is_from_gymnasium(inner):
            wrapper.env = ModernizingShim(inner)


def _is_time_limit_of_last_gym(wrapper: Any) -> bool:
    """Whether a wrapper is the TimeLimit of Gym 0.26, which fails where `step` gives the older four values."""
    is_gyms = type(wrapper).__module__ == "gym.wrappers.time_limit"
    return is_gyms and sys.modules["gym"].__version__.startswith("0.26")


def copied(value: Any) -> Any:
    """A copy of an observation or a mask that shares no memory with the original."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Mapping):
        return {key: copied(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(copied, value))
    if isinstance(value, Set):
        return frozenset(value)
    return np.array(np.asarray(value)) if hasattr(value, "__len__") and not isinstance(value, str) else value
