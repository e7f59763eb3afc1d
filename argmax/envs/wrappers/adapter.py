"""The layer through which Argmax steps each environment, so that all other code meets only one convention."""

import contextlib
import itertools
import math
import sys
from collections.abc import Mapping, Set
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from argmax.envs.encoding.observations import MASK
from argmax.envs.encoding.spaces import Space
from argmax.envs.encoding.values import REAL_TYPES, as_flag, as_reward
from argmax.envs.wrappers.action_masks import mask_reader
from argmax.envs.wrappers.layers import Shim, is_from_gymnasium, layers_of, tap_rewards
from argmax.envs.wrappers.legacy_gym import ModernizingShim, as_five, modern_space, reset_any
from argmax.envs.wrappers.randomness import streams_for
from argmax.errors import ArgmaxError, explain

RAW_REWARD = "argmax.own_reward"  # the key in `info` of the reward before a wrapper scaled or clipped it
# Wrappers that keep past observations, or would broadcast one of the wrong shape.
_NEED_CHECKED_OBSERVATIONS = {"FrameStackObservation", "DelayObservation", "NormalizeObservation"}
# The layers that `gymnasium.make` and `support_wrappers` add, which do nothing in a step that a `Stepper` does not.
_PASS_THROUGH = {TimeLimit, OrderEnforcing, PassiveEnvChecker, ModernizingShim}
CHECKED_STEPS = 2  # how many of an environment's first steps PassiveEnvChecker looks at
_NO_CONTEXT = contextlib.nullcontext()


class Stepper:
    """Calls an environment's `reset` and `step`, and brings their results to one form.

    A reward is a float, flags are booleans, and `info` is a new dictionary with any action mask in it. The observation
    and the mask are still the environment's own, so they must be read before it is called again.

    Args:
        time_limit: The time limit that `gymnasium.make` gave `env`, or infinity, if it came from there and nobody else
            has it. Once Gymnasium's checker has seen its steps, the stepper then calls the environment itself, and
            keeps the limit in place of the wrapper.

    Attributes:
        random: The environment's streams of the global generators, if it may draw from those. `step` must be called
            with them in place. `reset` sees to that itself.
    """

    def __init__(self, env: Any, masked: bool, time_limit: float | None) -> None:
        support_wrappers(env)
        layers = list(layers_of(env))
        self.random = streams_for(layers)
        self._env = env
        self._stepped = env  # the layer whose `step` is called
        self._tap = tap_rewards(env)
        self._reward_normalizers = [
            layer for layer in layers if {"return_rms", "discounted_reward"} <= vars(layer).keys()
        ]
        self._read_mask = mask_reader(layers) if masked else None
        self._bare = None  # the environment under the wrappers, if they can be left out
        self._time_limit = sys.maxsize
        kinds = [type(layer) for layer in layers[:-1]]
        if time_limit and set(kinds) <= _PASS_THROUGH and kinds.count(TimeLimit) == math.isfinite(time_limit):
            self._bare = layers[-1]
            self._time_limit = int(min(time_limit, sys.maxsize))
        self._steps = 0  # in this episode
        self._steps_to_check = 0 if self._bare is None else CHECKED_STEPS

    def reset(self, seed: int | None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode, and return its first observation and info. A seed also clears NormalizeReward's return."""
        if self.random is None:
            return self._reset(seed, options)
        if seed is not None:
            self.random.seed(seed)
        with self.random:
            return self._reset(seed, options)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take a step, and return Gymnasium's five values. If a wrapper scales rewards, `info` has the raw one."""
        try:
            result = self._stepped.step(action)
        except SystemExit as error:
            raise ArgmaxError(f"the environment's step ended the program: {explain(error)}") from error
        if type(result) is tuple and len(result) == 5 and type(result[4]) is dict:
            observation, reward, terminated, truncated, info = result
            info = info.copy()
        else:
            observation, reward, terminated, truncated, info = as_five(result)
        self._steps += 1
        if self._steps >= self._time_limit:
            truncated = True
        if self._steps_to_check:
            self._steps_to_check -= 1
            if not self._steps_to_check:
                self._stepped = self._bare
        if terminated is not False:
            terminated = as_flag(terminated, "terminated")
        if truncated is not False:
            truncated = as_flag(truncated, "truncated")
        if self._tap:
            info[RAW_REWARD] = as_reward(self._tap.take())
        if type(reward) is not float:
            reward = float(reward) if type(reward) in REAL_TYPES else as_reward(reward)
        if self._read_mask and not terminated and info.get(MASK) is None:
            info[MASK] = self._read_mask()
        return observation, reward, terminated, truncated, info

    def _reset(self, seed: int | None, options: Any) -> tuple[Any, dict[str, Any]]:
        if seed is not None:  # so that what follows depends on the seed alone
            for normalizer in self._reward_normalizers:
                normalizer.discounted_reward = np.zeros_like(normalizer.discounted_reward)
        try:
            observation, info = reset_any(self._env, seed, options)
        except SystemExit as error:
            raise ArgmaxError(f"the environment's reset ended the program: {explain(error)}") from error
        self._steps = 0
        if self._tap:
            self._tap.take()
        if self._read_mask and info.get(MASK) is None:
            info[MASK] = self._read_mask()
        return observation, info


class Adapter(Shim):
    """The outermost layer around an environment, which gives the results of its `stepper` for the caller to keep.

    Nothing that the adapter gives shares memory with the environment, which may therefore rewrite its arrays. A seed
    also reaches what the environment draws from the global generators and from its spaces.
    """

    observation_space: Space = None
    action_space: Space = None
    stepper: Stepper = None  # type: ignore[assignment]

    def __init__(self, env: Any, masked: bool = True, time_limit: float | None = None) -> None:
        super().__init__(env)
        self.observation_space = modern_space(env.observation_space)
        self.action_space = modern_space(env.action_space)
        self.stepper = Stepper(env, masked, time_limit)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode, and return its first observation and info."""
        observation, info = self.stepper.reset(seed, options)
        return copied(observation), self._with_mask(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take a step, and return Gymnasium's five values."""
        with self.stepper.random or _NO_CONTEXT:
            observation, reward, terminated, truncated, info = self.stepper.step(action)
        return copied(observation), reward, terminated, truncated, self._with_mask(info)

    def _with_mask(self, info: dict[str, Any]) -> dict[str, Any]:
        """`info` with a copy of its action mask, or without the key if that is None."""
        if (mask := info.pop(MASK, None)) is not None:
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
