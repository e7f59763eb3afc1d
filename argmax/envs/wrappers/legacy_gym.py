"""Environments written for Gym, Gymnasium's predecessor."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.spaces import Space
from argmax.envs.wrappers.layers import Shim, layers_of
from argmax.errors import ArgmaxError, brief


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
    """A Gymnasium environment or vector environment, from one of those or from anything with Gym's interface."""
    if hasattr(env, "possible_agents"):
        raise ArgmaxError(
            "this is a PettingZoo environment, for several agents, and Argmax trains one. Wrap it as a gymnasium.Env "
            "that plays the other agents' moves itself."
        )
    if isinstance(env, gymnasium.vector.VectorEnv):
        return env
    if hasattr(env, "step_wait") and hasattr(env, "num_envs"):
        raise ArgmaxError(
            f"{type(env).__name__} is another library's vector environment. Pass a list of environments, one "
            "function that makes an environment, or one of gymnasium.vector."
        )
    if missing := [name for name in ("reset", "step", "observation_space", "action_space") if not hasattr(env, name)]:
        raise ArgmaxError(
            f"an environment needs reset, step, observation_space and action_space, and {brief(env)} has no "
            f"{' or '.join(missing)}."
        )
    return env if isinstance(env, gymnasium.Env | Shim) else LegacyEnv(_without_checker(env))


def _without_checker(env: Any) -> Any:
    """Gym 0.26's checker fails on NumPy 2. It only checks an environment's first calls, so tell it that it has."""
    for layer in layers_of(env):
        if type(layer).__name__ == "PassiveEnvChecker":
            layer.checked_reset = layer.checked_step = layer.checked_render = True
    return env


def reset_any(env: Any, seed: int | None, options: Any = None) -> tuple[Any, dict[str, Any]]:
    """Reset an environment of any of Gym's interfaces, or of a mixture, and give what Gymnasium's would."""
    is_modern = isinstance(env, gymnasium.Env | Shim)
    reset = (env if is_modern else getattr(env, "unwrapped", env)).reset
    takes = _keywords(getattr(reset, "__func__", reset), is_modern)
    if "seed" not in takes and seed is not None and callable(getattr(env, "seed", None)):
        env.seed(seed % 2**32)
    keywords = {"seed": seed} | ({} if options is None else {"options": options})
    result = env.reset(**{name: value for name, value in keywords.items() if name in takes})
    if result is None:
        raise ArgmaxError("reset should give (observation, info), and it gave None.")
    has_info = isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)
    if has_info and result[1] is not None:
        space = modern_space(getattr(env, "observation_space", None))
        if isinstance(space, spaces.Tuple) and len(space) == 2 and isinstance(space[1], spaces.Dict):
            has_info = result[1].keys() != space[1].keys()
    elif isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], list | str) and not result[1]:
        has_info = True
    return (result[0], _as_info(result[1])) if has_info else (result, {})


def step_any(env: Any, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
    """As `reset_any`, for a step."""
    match result := env.step(action):
        case [observation, reward, terminated, truncated, info]:
            return observation, reward, terminated, truncated, _as_info(info)
        case [observation, reward, done, info] if not isinstance(info, bool | np.bool_):
            truncated = bool(done and _as_info(info).get("TimeLimit.truncated", False))
            return observation, reward, bool(done) and not truncated, truncated, _as_info(info)
    raise ArgmaxError(f"step should give (observation, reward, terminated, truncated, info), not {brief(result)}.")


def _as_info(info: Any) -> dict[str, Any]:
    """Always a new dictionary, since an environment may keep one and rewrite it."""
    return dict(info) if type(info) is dict or isinstance(info, Mapping) else {}


@functools.lru_cache
def _keywords(reset: Callable[..., Any], is_modern: bool) -> set[str]:
    """Those that it takes. In the days of Gym, `**kwargs` did not mean that it took a seed."""
    parameters = inspect.signature(reset).parameters
    takes_any = is_modern and any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    return {"seed", "options"} if takes_any else set(parameters)


class Modernized(Shim):
    """Lets Gymnasium's wrappers use an environment that has kept some of Gym's interface."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return reset_any(self.env, seed, options)

    def step(self, action: Any) -> Any:
        return step_any(self.env, action)


class LegacyEnv(gymnasium.Env[Any, Any]):
    """A Gymnasium environment, from one that is not."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space, self.action_space = modern_space(env.observation_space), modern_space(env.action_space)
        self.render_mode = getattr(env, "render_mode", None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return reset_any(self.env, seed)

    def step(self, action: Any) -> Any:
        return step_any(self.env, action)

    def render(self) -> Any:
        return np.asarray(self.env.render() if self.render_mode else self.env.render(mode="rgb_array"))

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()
