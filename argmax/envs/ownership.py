"""Keeps one environment object from playing two episodes at once, which would splice them together."""

import copy
import logging
import weakref
from collections.abc import Sequence
from typing import Any

from argmax.envs.wrappers.layers import layers_of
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
    """Changes when another part of Argmax has played in these environments or, under a TimeLimit, when anyone has."""
    clocks = [vars(layer).get("_elapsed_steps") for env in envs for layer in layers_of(env)]
    return [*(id(_owners.get(_identity(env))) for env in envs), *clocks]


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
