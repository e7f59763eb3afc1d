"""Reads a PettingZoo environment's global state, which QMIX may use in training though no player sees it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.envs.games.game import game_in
from argmax.envs.wrappers.legacy_gym import modern_space
from argmax.envs.wrappers.randomness import streams_for_making
from argmax.errors import ArgmaxError, short_repr

LARGEST_STATE = 4096  # a larger one, which is usually an image of the game, is stored only if `agent.state_size` asks
CURE = "To have QMIX read the players' observations instead, set agent.state_size to 0."


def read_state(env: Any) -> np.ndarray | None:
    """The result of `env.state()` as flat float32, or None if it gives none. A `state_space` says how to flatten it."""
    try:
        state = env.state() if callable(getattr(env, "state", None)) else None
    except NotImplementedError:
        return None
    if state is None:
        return None
    space = getattr(env, "state_space", None)
    try:
        if space is not None and not isinstance(space := modern_space(space), spaces.Box):
            return np.array(spaces.flatten(space, state), np.float32)
        return np.array(state, np.float32).ravel()
    except (TypeError, ValueError, KeyError, IndexError):
        raise ArgmaxError(
            f"the game's state() should give an array of numbers, or a member of its state_space, and it gave "
            f"{short_repr(state)}. {CURE}"
        ) from None


def checked_state(env: Any, size: int) -> np.ndarray:
    """The flat global state. Raises ArgmaxError unless it has `size` numbers, which are all finite."""
    state = read_state(env)
    if state is None or len(state) != size:
        found = "none" if state is None else f"{len(state):,}"
        raise ArgmaxError(f"QMIX reads {size:,} numbers from the game's state(), and it has given {found}. {CURE}")
    if not np.isfinite(state).all():
        raise ArgmaxError(f"the game's state() has given a number that is not finite. {CURE}")
    return state


def final_state(env: Any, size: int) -> np.ndarray:
    """The flat global state of a game that has just been truncated, which some games can no longer give."""
    try:
        return checked_state(env, size)
    except Exception as error:
        reason = str(error).removesuffix(CURE).rstrip(". ")
        raise ArgmaxError(
            f"QMIX bootstraps from state() after a game is truncated, when it has no agents left, and that failed with "
            f"{type(error).__name__}: {reason}. {CURE}"
        ) from error


def state_size(layers: Sequence[Any]) -> int:
    """How many numbers the global state has in the game with these layers, or 0. This abandons any game under way."""
    game = game_in(layers)
    with streams_for_making(seed=0):
        game.reset(seed=0)
    state = read_state(game.env)
    return 0 if state is None else len(state)


def declared_state_size(env: Any) -> int | None:
    """The size to read of the state that a game's `state_space` declares, with no need to play. None if it has none."""
    if (space := getattr(env, "state_space", None)) is None:
        return None
    size = spaces.flatdim(modern_space(space))
    return size if size <= LARGEST_STATE else 0
