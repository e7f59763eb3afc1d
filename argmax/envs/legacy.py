"""Environments written for Gym, Gymnasium's predecessor."""

import inspect
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from argmax.envs.spaces import Space
from argmax.errors import ArgmaxError


def modern_space(space: Any) -> Space:
    """The Gymnasium space like a Gym one. Anything else comes back as it is."""
    if isinstance(space, gymnasium.Space):
        return space
    match type(space).__name__:
        case "Box":
            return spaces.Box(space.low, space.high, space.shape, space.dtype)
        case "Discrete":
            return spaces.Discrete(space.n, start=getattr(space, "start", 0))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(space.nvec)
        case "MultiBinary":
            return spaces.MultiBinary(space.n)
        case "Tuple":
            return spaces.Tuple([modern_space(part) for part in space.spaces])
        case "Dict":
            return spaces.Dict([(key, modern_space(part)) for key, part in space.spaces.items()])
    return space


def modern_env(env: Any) -> Any:
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        return env
    if not all(hasattr(env, name) for name in ("reset", "step", "observation_space", "action_space")):
        raise ArgmaxError(f"an environment needs reset, step, observation_space and action_space, unlike {env!r}.")
    return LegacyEnv(_without_checker(env))


def _without_checker(env: Any) -> Any:
    """Gym 0.26's checker fails on NumPy 2. It only checks an environment's first calls, so tell it that it has."""
    inner = env
    while inner is not None:
        if type(inner).__name__ == "PassiveEnvChecker":
            inner.checked_reset = inner.checked_step = inner.checked_render = True
        inner = vars(inner).get("env")
    return env


class LegacyEnv(gymnasium.Env[Any, Any]):
    """Takes both of Gym's APIs: `step` giving four values with a bare `reset`, or five with `(observation, info)`."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space, self.action_space = modern_space(env.observation_space), modern_space(env.action_space)
        self.render_mode = getattr(env, "render_mode", None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if "seed" in inspect.signature(getattr(self.env, "unwrapped", self.env).reset).parameters:
            result = self.env.reset(seed=seed)
        else:
            if seed is not None and hasattr(self.env, "seed"):
                self.env.seed(seed % 2**32)
            result = self.env.reset()
        has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
        space = self.observation_space
        if has_info and isinstance(space, spaces.Tuple) and len(space) == 2 and isinstance(space[1], spaces.Dict):
            has_info = result[1].keys() != space[1].keys()
        return result if has_info else (result, {})

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if len(result) == 5:
            return result
        observation, reward, done, info = result
        truncated = bool(done and info.get("TimeLimit.truncated", False))
        return observation, reward, bool(done) and not truncated, truncated, info

    def render(self) -> Any:
        return np.asarray(self.env.render() if self.render_mode else self.env.render(mode="rgb_array"))

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()
