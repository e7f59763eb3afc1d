"""Brings environments and spaces written for Gym, Gymnasium's predecessor, to Gymnasium's interface."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.spaces import Space
from argmax.envs.wrappers.layers import Shim, layers_of
from argmax.errors import ArgmaxError, short_repr

_MODERN = (Shim, gymnasium.Env)


def modern_space(space: Any) -> Space:
    """Convert a Gym space to the Gymnasium space like it. Anything else comes back as it is."""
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
    """Wrap anything with Gym's interface as a Gymnasium environment, and refuse what is no usable environment.

    A Gymnasium environment or vector environment comes back as it is.
    """
    if hasattr(env, "possible_agents"):
        raise ArgmaxError(
            "this is a PettingZoo game, and only an environment for one agent will do here. A game is trained and "
            "evaluated as it is, with none of Gymnasium's wrappers, and cannot be recorded as demonstrations."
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
            f"an environment needs reset, step, observation_space and action_space, and {short_repr(env)} has no "
            f"{' or '.join(missing)}."
        )
    return env if isinstance(env, gymnasium.Env | Shim) else LegacyEnv(_without_checker(env))


def _without_checker(env: Any) -> Any:
    """Switch off Gym 0.26's PassiveEnvChecker in `env`, since it fails on NumPy 2, and return `env`.

    The checker looks only at an environment's first calls, so it is told that it has seen them.
    """
    for layer in layers_of(env):
        if type(layer).__name__ == "PassiveEnvChecker":
            layer.checked_reset = True
            layer.checked_step = True
            layer.checked_render = True
    return env


def reset_any(env: Any, seed: int | None, options: Any = None) -> tuple[Any, dict[str, Any]]:
    """Reset an environment with Gymnasium's interface, any of Gym's, or a mixture, and return (observation, info)."""
    is_modern = isinstance(env, _MODERN)
    reset = (env if is_modern else getattr(env, "unwrapped", env)).reset
    takes = _reset_parameters(getattr(reset, "__func__", reset), is_modern)
    if "seed" not in takes and seed is not None and callable(getattr(env, "seed", None)):
        env.seed(seed % 2**32)
    keywords = {"seed": seed} if "seed" in takes else {}
    if options is not None and "options" in takes:
        keywords["options"] = options
    result = env.reset(**keywords)
    if type(result) is tuple and len(result) == 2 and type(result[1]) is dict and not result[1]:
        return result[0], {}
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
    """Step an environment that gives Gymnasium's five values or Gym's four, and return Gymnasium's five."""
    return as_five(env.step(action))


def as_five(result: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
    """A result of `step`, with Gymnasium's five values or Gym's four, as Gymnasium's five with an `info` of its own."""
    match result:
        case [observation, reward, terminated, truncated, info]:
            return observation, reward, terminated, truncated, _as_info(info)
        case [observation, reward, done, info] if not isinstance(info, bool | np.bool_):
            truncated = bool(done and _as_info(info).get("TimeLimit.truncated", False))
            return observation, reward, bool(done) and not truncated, truncated, _as_info(info)
    raise ArgmaxError(f"step should give (observation, reward, terminated, truncated, info), not {short_repr(result)}.")


def _as_info(info: Any) -> dict[str, Any]:
    """A step's `info` as a new dictionary, since an environment may rewrite its own. Empty if it is no mapping."""
    return dict(info) if type(info) is dict or isinstance(info, Mapping) else {}


@functools.lru_cache
def _reset_parameters(reset: Callable[..., Any], is_modern: bool) -> set[str]:
    """The names of the parameters that an environment's `reset` takes.

    `**kwargs` counts as `seed` and `options` only if `is_modern`: in Gym, it did not mean that `reset` took a seed.
    """
    parameters = inspect.signature(reset).parameters
    takes_any = is_modern and any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    return {"seed", "options"} if takes_any else set(parameters)


class ModernizingShim(Shim):
    """A shim that lets Gymnasium's wrappers use an environment that has kept some of Gym's interface."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Reset the environment, and return (observation, info) whichever interface it has."""
        return reset_any(self.env, seed, options)

    def step(self, action: Any) -> Any:
        """Step the environment, and return Gymnasium's five values whichever interface it has."""
        return as_five(self.env.step(action))


class LegacyEnv(gymnasium.Env[Any, Any]):
    """A `gymnasium.Env` around an environment that is not one, such as one of Gym's."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space = modern_space(env.observation_space)
        self.action_space = modern_space(env.action_space)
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
