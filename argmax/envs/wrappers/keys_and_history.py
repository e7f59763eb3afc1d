"""What the agent sees of an environment's observations: the parts in `env.keys`, over the last `env.history` steps."""

import functools
import json
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation, TransformObservation

from argmax.envs.encoding.observations import MASK
from argmax.envs.encoding.players import PLAYER
from argmax.envs.encoding.spaces import Space, leaves, named_parts, readable_keys
from argmax.envs.wrappers.adapter import support_wrappers
from argmax.envs.wrappers.legacy_gym import modern_space, reset_any, step_any
from argmax.errors import ArgmaxError, did_you_mean, short_repr

Keys = Sequence[str | int] | None
"""The value of `env.keys`: the parts of a Dict or a Tuple that the agent sees, or None for all of them."""
_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)

logger = logging.getLogger(__name__)


def chosen_space(space: Space, keys: Keys) -> Space:
    """The observation space reduced to the parts in `keys`, as a Dict in the original order.

    An action mask stays, and so does a game's player to move. If `keys` is None, the space comes back as it is.
    """
    if keys is None:
        return space
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        raise ArgmaxError(
            f"env.keys picks parts of a Dict or a Tuple, and the observation space is {short_repr(space)}."
        )
    parts = dict(named_parts(space))
    for key in keys:
        if key not in parts:
            hint = did_you_mean(str(key), map(str, parts)) or f" Its parts are {list(parts)}."
            raise ArgmaxError(f"env.keys: the observation has no part {key!r}.{hint}")
    return spaces.Dict([(key, part) for key, part in parts.items() if key in keys or key in (MASK, PLAYER)])


def keys_without_text(space: Space) -> list[Any]:
    """The value for `env.keys` that leaves out a Dict's or a Tuple's parts that are not numbers, such as text.

    Warns of the parts that are left out. Empty if no part needs leaving out, or if none would remain.
    """
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return []
    keys = readable_keys(space)
    others = [repr(key) for key, _ in named_parts(space) if key not in keys]
    if not (keys and others):
        return []
    logger.warning(
        "The agent will not see %s in the observation, which is not numbers: env.keys is set to %s.",
        " and ".join(others),
        json.dumps(keys),
    )
    return keys


def with_keys(env: Any, keys: Keys) -> Any:
    """Wrap an environment so that its observations have only the parts in `keys`, and any action mask."""
    whole = modern_space(env.observation_space)
    space = chosen_space(whole, keys)
    if space == whole:
        return env
    chosen: Any = TransformObservation(env, functools.partial(_chosen, keys=list(space.spaces)), space)
    support_wrappers(chosen)
    return chosen


class History(FrameStackObservation[Any, Any, Any]):
    """Gymnasium's FrameStackObservation for observations that are arrays, or made of them, several times as fast.

    It shifts each stack in place, where Gymnasium's builds it anew from a queue and then makes a deep copy.
    """

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = reset_any(self.env, seed, options)
        return _pushed(self.stacked_obs, observation, is_first=True), info

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observation, reward, terminated, truncated, info = step_any(self.env, action)
        return _pushed(self.stacked_obs, observation, is_first=False), reward, terminated, truncated, info


def _pushed(stack: Any, observation: Any, is_first: bool) -> Any:
    """Put an observation at the end of a stack, or all through it if it `is_first`, and return a copy of the stack."""
    if type(stack) is tuple:
        return tuple(_pushed(part, observation[index], is_first) for index, part in enumerate(stack))
    if type(stack) is not np.ndarray:
        return {key: _pushed(part, observation[key], is_first) for key, part in stack.items()}
    observation = np.asarray(observation)
    if observation.shape != stack.shape[1:]:
        raise ArgmaxError(f"an observation has the shape {observation.shape}, and its space says {stack.shape[1:]}.")
    if observation.dtype != stack.dtype:
        observation = observation.astype(stack.dtype, casting="same_kind")
    if is_first:
        stack[:] = observation
    else:
        stack[:-1] = stack[1:]
        stack[-1] = observation
    return stack.copy()


def with_history(env: Any, history: int) -> Any:
    """Wrap an environment so that each observation stacks the last `history` ones. An action mask is not stacked."""
    is_all_arrays = all(isinstance(part, _ARRAY_SPACES) for _, part in leaves(env.observation_space))
    stacked: Any = History(env, history) if is_all_arrays else FrameStackObservation(env, history)
    if not (isinstance(env.observation_space, spaces.Dict) and MASK in env.observation_space.spaces):
        return stacked
    parts = {**stacked.observation_space.spaces, MASK: env.observation_space[MASK]}
    return TransformObservation(stacked, _with_latest_mask, spaces.Dict(list(parts.items())))


def _chosen(observation: Any, keys: list[Any]) -> dict[Any, Any]:
    try:
        return {key: observation[key] for key in keys}
    except (KeyError, IndexError, TypeError):
        raise ArgmaxError(f"an observation should have the parts {keys}, as its space says.") from None


def _with_latest_mask(observation: dict[str, Any]) -> dict[str, Any]:
    masks = observation[MASK]
    return {**observation, MASK: tuple(mask[-1] for mask in masks) if isinstance(masks, tuple) else masks[-1]}
