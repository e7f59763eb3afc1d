"""What the agent sees of an environment's observations: the parts in `env.keys`, over the last `env.history` steps."""

import functools
import json
import logging
from collections.abc import Sequence
from typing import Any

from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation, TransformObservation

from argmax.envs.encoding.observations import MASK
from argmax.envs.encoding.spaces import Space, named_parts, readable_keys
from argmax.envs.wrappers.adapter import support_wrappers
from argmax.envs.wrappers.legacy_gym import modern_space
from argmax.errors import ArgmaxError, brief, did_you_mean

Keys = Sequence[str | int] | None

logger = logging.getLogger(__name__)


def chosen_space(space: Space, keys: Keys) -> Space:
    """The space with only those parts, in its own order, and with any action mask."""
    if keys is None:
        return space
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        raise ArgmaxError(f"env.keys picks parts of a Dict or a Tuple, and the observation space is {brief(space)}.")
    parts = dict(named_parts(space))
    for key in keys:
        if key not in parts:
            hint = did_you_mean(str(key), map(str, parts)) or f" Its parts are {list(parts)}."
            raise ArgmaxError(f"env.keys: the observation has no part {key!r}.{hint}")
    return spaces.Dict([(key, part) for key, part in parts.items() if key in keys or key == MASK])


def keys_without_text(space: Space) -> list[Any]:
    """The keys of a Dict's or a Tuple's parts that hold numbers, with a warning of the others. Empty if it has no others."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return []
    keys = readable_keys(space)
    others = [repr(key) for key, _ in named_parts(space) if key not in keys]
    if not (keys and others):
        return []
    logger.warning(
        "The agent will not see %s in the observation, which is not numbers: env.keys is set to %s.",
        *(" and ".join(others), json.dumps(keys)),
    )
    return keys


def with_keys(env: Any, keys: Keys) -> Any:
    """The environment, with observations of `chosen_space`."""
    whole = modern_space(env.observation_space)
    space = chosen_space(whole, keys)
    if space == whole:
        return env
    chosen: Any = TransformObservation(env, functools.partial(_chosen, keys=list(space.spaces)), space)
    support_wrappers(chosen)
    return chosen


def with_history(env: Any, history: int) -> Any:
    """Each part of an observation holds its last `history` values, but an action mask only the latest."""
    stacked: Any = FrameStackObservation(env, history)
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
