"""Makes environments from settings, and takes those that a user has made."""

import functools
import json
import logging
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from argmax.engine.cpu.processor import available_cores
from argmax.envs.atari import AtariEnvironments, AtariGame
from argmax.envs.base import Environments
from argmax.envs.legacy import modern_env
from argmax.envs.registry import atari_game, find_factory, find_wrapper
from argmax.envs.separate_games import SeparateGames
from argmax.envs.serial import SerialEnvironments
from argmax.envs.settings import AtariSettings, EnvSettings
from argmax.envs.vector import VectorEnvironments
from argmax.envs.workers import WorkerEnvironments
from argmax.errors import ArgmaxError

ATARI_HISTORY = 4

logger = logging.getLogger(__name__)


def resolve(settings: EnvSettings) -> EnvSettings:
    """Fill in what depends on the kind of environment."""
    if atari_game(settings.id) is None:
        if settings.atari is not None:
            logger.warning("env.atari has no effect on %s, which is not an Atari game.", settings.id)
        return settings.model_copy(update={"history": settings.history or 1, "atari": None})
    if settings.kwargs:
        raise ArgmaxError(
            f"env.kwargs: an Atari game takes none. Use env.atari: {', '.join(AtariSettings.model_fields)}."
        )
    filled = {"history": settings.history or ATARI_HISTORY, "atari": settings.atari or AtariSettings()}
    return settings.model_copy(update=filled)


def make_env(settings: EnvSettings, factory: Callable[..., Any] | None = None, **kwargs: Any) -> Any:
    """One environment, with its wrappers and its history. `factory` stands in for the settings' id."""
    game = None if factory else atari_game(settings.id)
    history = settings.history or (ATARI_HISTORY if game else 1)
    if game:
        env = AtariGame(game, history, settings.atari or AtariSettings(), **kwargs)
    else:
        factory = factory or find_factory(settings.id)
        env = modern_env(_call(factory, f"env.id: {settings.id}", **{**settings.kwargs, **kwargs}))
    if isinstance(env, VectorEnv) and (settings.wrappers or history > 1):
        raise ArgmaxError("env.wrappers and env.history do not apply to a vector environment: wrap it in its factory.")
    for wrapper in settings.wrappers:
        env = _call(find_wrapper(wrapper.name), f"env.wrappers: {wrapper.name}", env, **wrapper.kwargs)
    return _with_history(env, history) if history > 1 and not game else env


def make_environments(
    settings: EnvSettings, threads: int | None = None, factory: Callable[..., Any] | None = None, resting: bool = False
) -> Environments:
    """With `resting`, they suit a caller that lets some of them rest."""
    game = None if factory else atari_game(settings.id)
    if game and not settings.wrappers:
        history, atari = settings.history or ATARI_HISTORY, settings.atari or AtariSettings()
        count, threads = settings.num_envs, threads or available_cores()
        if resting and count > 1:
            return SeparateGames([AtariEnvironments(game, 1, history, atari) for _ in range(count)], history, threads)
        return AtariEnvironments(game, count, history, atari, threads)
    if settings.subprocess and not game:
        make = functools.partial(make_env, settings, factory or _portable_factory(settings.id))
        return WorkerEnvironments(make, settings.num_envs, settings.history, settings.action_mask)
    first = make_env(settings, factory)
    if isinstance(first, VectorEnv):
        if settings.num_envs not in (1, first.num_envs):
            logger.warning("env.num_envs has no effect on a factory that makes its own %d.", first.num_envs)
        return VectorEnvironments(first, settings.history, settings.action_mask)
    envs = [first, *(make_env(settings, factory) for _ in range(settings.num_envs - 1))]
    return SerialEnvironments(envs, settings.history, settings.action_mask)


def adopt(env: Any, history: int | None = None, masked: bool = True) -> Environments:
    """Take an environment, a vector environment, a list of environments, or a function that makes any of those."""
    if isinstance(env, Environments):
        return env
    if isinstance(env, type) or (callable(env) and not hasattr(env, "step")):
        env = env()
    if isinstance(env, VectorEnv):
        return VectorEnvironments(env, history, masked)
    envs = env if isinstance(env, list | tuple) and env else [env]
    return SerialEnvironments([modern_env(one) for one in envs], history, masked)


def settings_of(env: Any) -> EnvSettings | None:
    """How to make another like `env`, if it came from `gymnasium.make` and has not been wrapped since."""
    spec = env.spec if isinstance(env, gymnasium.Env) else None
    if spec is None or spec.additional_wrappers or spec.id not in gymnasium.registry or atari_game(spec.id):
        return None
    registered = gymnasium.registry[spec.id]
    kwargs = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
    if spec.max_episode_steps != registered.max_episode_steps:
        kwargs["max_episode_steps"] = spec.max_episode_steps or -1
    try:
        return EnvSettings(id=spec.id, kwargs=json.loads(json.dumps(kwargs)), history=1)
    except (TypeError, ValueError):
        return None


def _portable_factory(env_id: str) -> Callable[..., Any] | None:
    """A worker imports a named factory itself, but has not seen what this process registered."""
    factory = find_factory(env_id)
    return None if ":" in env_id else factory


def _with_history(env: Any, history: int) -> Any:
    if isinstance(env.observation_space, gymnasium.spaces.Dict) and "action_mask" in env.observation_space.spaces:
        raise ArgmaxError("env.history would stack the observation's action_mask too. Give the mask in `info` instead.")
    return gymnasium.wrappers.FrameStackObservation(env, history)


def _call(function: Callable[..., Any], culprit: str, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except ArgmaxError:
        raise
    except Exception as error:
        raise ArgmaxError(f"{culprit} could not be made: {type(error).__name__}: {error}") from error
