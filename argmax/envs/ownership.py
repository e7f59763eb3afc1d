"""Keeps one environment object from playing two episodes at once, which would splice them together."""

import copy
import logging
import weakref
from collections.abc import Sequence
from typing import Any

from argmax.envs.wrappers.layers import count_calls, layers_of
from argmax.errors import ArgmaxError

# The latest owner of each environment, by the environment's `_identity`.
_owners: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()

logger = logging.getLogger(__name__)


def _identity(env: Any) -> int:
    """The id of the innermost environment, which is the same under any wrappers."""
    return id([env, *layers_of(env)][-1])


def claim(envs: Sequence[Any], owner: object) -> None:
    """Record that `owner` plays in the environments from now on."""
    _owners.update(dict.fromkeys(map(_identity, envs), owner))


def release(envs: Sequence[Any], owner: object) -> None:
    """Record that `owner` has finished with the environments, except those that another has claimed since."""
    for env in envs:
        if _owners.get(_identity(env)) is owner:
            del _owners[_identity(env)]


def position(envs: Sequence[Any]) -> list[Any]:
    """A value that differs from an earlier one if someone has played in the environments in between.

    Another part of Argmax is always noticed, since it claims the environments. A user's own steps and resets are
    noticed in an environment that has one of Gymnasium's or Gym's wrappers, below which this puts a `CallCounter`.
    """
    owners = [id(_owners.get(_identity(env))) for env in envs]
    # With the counter itself, since a wrapper that replaces its inner environment gets a new one, from zero.
    counts = [(counter, counter.steps_and_resets) for counter in map(count_calls, envs) if counter is not None]
    return [*owners, *counts]


def distinct(envs: Sequence[Any], unused: bool = False) -> list[Any]:
    """The environments, with a copy in the place of each repeat of an object, and a warning if any is copied.

    With `unused`, an environment that an owner has claimed is copied too.
    """
    taken = set(_owners) if unused else set()
    result = []
    for env in envs:
        result.append(_copy_of(env) if _identity(env) in taken else env)
        taken.add(_identity(env))
    if any(ours is not theirs for ours, theirs in zip(result, envs, strict=True)):
        logger.warning(
            "One environment object was given where several are needed, so Argmax plays in copies of it. To avoid "
            "that, give a function that makes a new environment at each call."
        )
    return result


def _copy_of(env: Any) -> Any:
    try:
        return copy.deepcopy(env)
    except Exception as error:
        raise ArgmaxError(
            f"one environment object was given where several are needed, and it cannot be copied ({error}). Give a "
            "function that makes a new one at each call, or set env.num_envs to 1 and eval.episodes to 0."
        ) from error
