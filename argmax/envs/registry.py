"""Finds the game, factory or wrapper that an environment's id or a wrapper's name stands for."""

import functools
import importlib
import math
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from argmax.errors import ArgmaxError, did_you_mean
from argmax.importing import import_module, is_installed, require_extra
from argmax.plugs.importing import import_plug
from argmax.plugs.slots import is_custom, is_stock_game, pool_task

_ID = re.compile(r".*[-/].*")  # an id has a hyphen or a slash, which a Python name cannot
_CARTPOLE = "gymnasium.envs.classic_control.cartpole:CartPole"
# The package that registers an id, by the id's prefix.
_REGISTERED_BY = {"MiniGrid-": "minigrid", "BabyAI-": "minigrid", "highway-": "highway_env"}


def atari_game(env_id: str) -> str | None:
    """The name of the ROM that an Atari game's id stands for, or None for any other id."""
    if (task := pool_task(env_id)) and task.endswith("-v5"):  # EnvPool names its games as ALE does, but for one
        return atari_game(f"ALE/{task.replace('3d', '3D')}")
    if env_id not in gymnasium.registry and not is_custom(env_id):
        importlib.import_module("ale_py")  # which registers its games
    spec = gymnasium.registry.get(env_id)
    return str(spec.kwargs["game"]) if spec and spec.entry_point == "ale_py.env:AtariEnv" else None


def has_vector_form(env_id: str, kwargs: Mapping[str, Any]) -> bool:
    """Whether Gymnasium has a vector form of an id that is known to do the single form's arithmetic, with `kwargs`."""
    spec = gymnasium.registry.get(env_id)
    return (
        spec is not None
        and (spec.entry_point, spec.vector_entry_point) == (f"{_CARTPOLE}Env", f"{_CARTPOLE}VectorEnv")
        and not spec.additional_wrappers
        and {*spec.kwargs, *kwargs} <= {"max_episode_steps", "sutton_barto_reward"}
    )


def time_limit_of(env_id: str, kwargs: Mapping[str, Any]) -> float | None:
    """The time limit that `gymnasium.make` gives an id with `kwargs`, or infinity. None if the id is not for that."""
    spec = None if env_id.startswith("gym:") else gymnasium.registry.get(env_id.rpartition(":")[2])
    if spec is None:
        return None
    limit = kwargs.get("max_episode_steps") or spec.max_episode_steps
    return math.inf if limit in (None, -1) else int(limit)


def find_factory(env_id: str) -> Callable[..., Any]:
    """The function that makes the environment `env_id`, after importing whatever registers or defines it."""
    module_name, _, name = env_id.rpartition(":")
    if env_id.startswith("gym:"):
        return functools.partial(require_extra("gym", "gym", env_id).make, env_id.removeprefix("gym:"))
    if is_stock_game(env_id):  # only an installed package will do, since a file may name it without being trusted
        require_extra(module_name.partition(".")[0], "pettingzoo", env_id)
    if module_name:
        import_module(module_name, "env.id")
        if name not in gymnasium.registry and not _ID.fullmatch(name):  # else the module registers `Name-v0`
            factory: Callable[..., Any] = import_plug("env.id", env_id)
            return factory
    if name.startswith("MinAtar/") and name not in gymnasium.registry:
        require_extra("minatar.gym", "minatar", env_id).register_envs()
    for prefix, package in _REGISTERED_BY.items():
        if name.startswith(prefix) and name not in gymnasium.registry and is_installed(package):
            import_module(package, "env.id")
    if name not in gymnasium.registry:
        if legacy_factory := _legacy_factory(name, module_name):
            return legacy_factory
        hint = "" if module_name else _how_to_register(name)
        raise ArgmaxError(
            f"env.id: no environment is registered as '{env_id}'.{did_you_mean(name, gymnasium.registry, most=3)}{hint}"
        )
    if ".box2d." in str(gymnasium.registry[name].entry_point):
        require_extra("Box2D", "box2d", env_id)
    return functools.partial(gymnasium.make, gymnasium.registry[name])


def _legacy_factory(name: str, package: str) -> Callable[..., Any] | None:
    """The function that makes an environment which an imported package has registered with legacy Gym, if any.

    `package` is the one that the id names, or is empty.
    """
    gym = sys.modules.get("gym")
    if gym is None:
        return None
    try:
        spec = gym.spec(name)
    except gym.error.Error:
        return None
    # Gym's own ids, some of which Gymnasium has retired, must be asked for as `gym:Name`.
    is_gyms_own = str(spec.entry_point).startswith("gym.envs.") and not package
    return None if is_gyms_own else functools.partial(gym.make, name if package else spec)


def _how_to_register(name: str) -> str:
    """Advice for an unregistered id, which names an installed package that may register it.

    A package registers its ids when it is imported, and an id often starts like the package's name.
    """
    if is_stock_game(f"{name}:env"):
        return f" Write {name}:env for turns, or {name}:parallel_env for moves that are made all at once."
    word = re.split(r"[^a-z0-9]", name.lower())[0]
    like = [module.name for module in pkgutil.iter_modules() if word and word in module.name.lower().split("_")]
    package = min(like, key=len, default="PACKAGE")
    return f" If a package registers it, write {package}:{name}. For your own, write my_module:make_env."


def find_wrapper(name: str) -> Callable[..., Any]:
    """The wrapper that `name` stands for: one in `gymnasium.wrappers`, or a user's `my_module:MyWrapper`."""
    if not is_custom(name) and name not in gymnasium.wrappers.__all__:
        hint = did_you_mean(name, gymnasium.wrappers.__all__) or " For your own, write my_module:MyWrapper."
        raise ArgmaxError(f"env.wrappers: Gymnasium has no wrapper '{name}'.{hint}")
    wrapper: Callable[..., Any] = import_plug("env.wrappers", name if is_custom(name) else f"gymnasium.wrappers:{name}")
    return wrapper
