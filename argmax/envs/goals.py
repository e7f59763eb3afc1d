"""Goal environments, as Gymnasium-Robotics and Stable-Baselines3 have them: their spaces, and their functions."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from argmax.envs.base import Environments, Info
from argmax.envs.encoding.spaces import Space
from argmax.envs.vector.environments import VectorEnvironments
from argmax.envs.wrappers.adapter import copied
from argmax.envs.wrappers.goal_units import GoalUnits, goal_units
from argmax.envs.wrappers.layers import layers_of
from argmax.envs.wrappers.randomness import streams_for_making
from argmax.errors import ArgmaxError, short_repr

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"
IS_SUCCESS = "is_success"  # the key in `info` of the flag that a step has reached the goal

GoalFunction = Callable[[np.ndarray, np.ndarray, Any], Any]
"""A function of achieved goals, desired goals and infos."""


class GoalFunctions(NamedTuple):
    """An environment's methods that say what a step would have brought under any goal. None for one that it lacks."""

    compute_reward: GoalFunction | None
    compute_terminated: GoalFunction | None
    units: GoalUnits | None = None  # what the wrappers around `compute_reward` do to the goals, if anything


def goal_functions(env: Any) -> GoalFunctions:
    """The goal methods of an environment, of a vector environment or of `Environments`: the outermost layer's of each.

    They take goals as `env` shows them. A wrapper's scale and shift are undone, and any other change is refused.
    Workers are busy with a step while the agent learns, so for them the methods are those of a copy in this process.
    """
    layers = list(_local_layers(env))
    compute_reward, units = _for_shown_goals("compute_reward", layers)
    return GoalFunctions(compute_reward, _for_shown_goals("compute_terminated", layers)[0], units)


def has_compute_reward(env: Any) -> bool:
    """Whether `goal_functions` would find a `compute_reward`."""
    return _outermost("compute_reward", list(_local_layers(env)))[0] is not None


def why_no_goals(space: Space) -> str | None:
    """Why an achieved goal in these observations cannot take the place of a desired one, or None if it can."""
    if not isinstance(space, spaces.Dict) or not {ACHIEVED, DESIRED} <= space.spaces.keys():
        found = f"has only {list(space.spaces)}" if isinstance(space, spaces.Dict) else f"is {short_repr(space)}"
        return f"the observation should be a Dict with {ACHIEVED} and {DESIRED}, and it {found}"
    achieved = space[ACHIEVED]
    desired = space[DESIRED]
    are_numbers = all(isinstance(goal, spaces.Box | spaces.MultiBinary) for goal in (achieved, desired))
    are_choices = isinstance(achieved, spaces.Discrete | spaces.MultiDiscrete)
    if (are_numbers and achieved.shape == desired.shape) or (are_choices and achieved == desired):
        return None
    return (
        f"{ACHIEVED} and {DESIRED} should be arrays of one shape, or one Discrete or MultiDiscrete space, and they are "
        f"{short_repr(achieved)} and {short_repr(desired)}"
    )


def success_in(info: Info) -> bool | None:
    """Whether a step's `info` says that it has reached the goal, or None if it does not say."""
    flag = info.get(IS_SUCCESS)
    return None if flag is None else bool(np.all(flag))


def numbers_of(info: Info) -> dict[str, Any]:
    """Copies of the entries of a step's `info` that are numbers or arrays of them."""
    return {key: copied(value) for key, value in info.items() if is_numeric(value)}


def is_numeric(value: Any) -> bool:
    """Whether a value is a number, a flag, or an array of those."""
    if isinstance(value, list | tuple):
        return all(map(is_numeric, value)) and len(set(map(np.shape, value))) <= 1
    return np.asarray(value).dtype.kind in "biuf"


def _local_layers(env: Any) -> Iterator[Any]:
    """An environment's layers from the outermost in, and for a vector environment then those of its first part."""
    if isinstance(env, Environments):
        env = env.vector if isinstance(env, VectorEnvironments) else next(iter(env.envs), None)
    for layer in layers_of(env):
        yield layer
        if isinstance(layer, SyncVectorEnv):
            yield from layers_of(layer.envs[0])
        elif isinstance(layer, AsyncVectorEnv):
            with streams_for_making(seed=0), contextlib.closing(layer.env_fns[0]()) as copy:
                copy.reset(seed=0)
            yield from layers_of(copy)


def _outermost(name: str, layers: list[Any]) -> tuple[Any, list[Any]]:
    """The method `name` of the outermost layer that has it, or None, and the layers down to that one."""
    for depth, layer in enumerate(layers):
        if name in vars(layer) or hasattr(type(layer), name):
            return getattr(layer, name), layers[: depth + 1]
    return None, []


def _for_shown_goals(name: str, layers: list[Any]) -> tuple[GoalFunction | None, GoalUnits | None]:
    function, down_to_owner = _outermost(name, layers)
    try:
        units = goal_units(down_to_owner, (ACHIEVED, DESIRED)) if function else None
    except ArgmaxError:
        if name == "compute_reward":
            raise
        return None, None  # the real episodes show which steps end
    return (functools.partial(_in_own_units, function, units) if units else function), units


def _in_own_units(function: GoalFunction, units: GoalUnits, achieved: np.ndarray, goals: np.ndarray, info: Any) -> Any:
    return function(units.restored(achieved), units.restored(goals), info)
