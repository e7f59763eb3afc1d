"""Lets a user's own loop work with an environment that rewrites one array at each step.

By the time `observe` gets the observation and the next one, both are that array, with the next one's contents. What it
held before is known from the call of `act`, or from the `observe` before.
"""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from argmax.engine.arrays import address
from argmax.warn_once import WarnOnce

Shown = tuple[Any, Any]
"""An observation and its mask, as the user's own objects."""
Encoded = tuple[np.ndarray, np.ndarray | None]
"""The same, each as a batch of one."""

logger = logging.getLogger(__name__)


class _Sighting(NamedTuple):
    shown: Shown
    encoded: Encoded  # from then
    has_ended: bool  # it was an episode's last


class ReusedArrayGuard:
    """The latest that the agent has seen of each environment."""

    def __init__(self) -> None:
        self._latest: dict[int, _Sighting] = {}
        self._warn_once = WarnOnce(logger)

    def note(self, stream: int, shown: Shown, encoded: Encoded, has_ended: bool = False) -> None:
        """`encoded` must share no memory with `shown`."""
        self._latest[stream] = _Sighting(shown, encoded, has_ended)

    def recall(self, stream: int, shown: Shown, following: Shown, encoded: Encoded) -> Encoded:
        """What `shown` held before the step that led to `following`. `encoded` is what it holds now."""
        if (latest := self._latest.get(stream)) is None:
            return encoded
        is_observation_reused, is_mask_reused = (
            _share_an_array(now, later) and _share_an_array(now, before)
            for before, now, later in zip(latest.shown, shown, following, strict=True)
        )
        if latest.has_ended:
            if is_observation_reused and not np.array_equal(encoded[0], latest.encoded[0]):
                self._warn_once(
                    "first observation",
                    "observe got one array as both the observation and the next one, so the environment seems to "
                    "rewrite it, and the episode's first observation is lost. Pass copies, as from "
                    "copy.deepcopy(observation).",
                )
            return encoded
        is_mask_within = shown[1] is None and latest.shown[1] is None  # the observation, if there is one at all
        observations, _ = latest.encoded if is_observation_reused else encoded
        _, masks = latest.encoded if is_mask_reused or (is_observation_reused and is_mask_within) else encoded
        return observations, masks


def _share_an_array(one: Any, other: Any) -> bool:
    """Whether they, or two parts in the same place of them, are the same changeable thing."""
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return one is other or (np.may_share_memory(one, other) and address(one) == address(other))
    if one is other:
        return isinstance(one, Mapping | list | tuple) or hasattr(one, "__setitem__")
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return any(_share_an_array(part, other.get(key)) for key, part in one.items())
    if isinstance(one, tuple | list) and isinstance(other, tuple | list):
        return any(map(_share_an_array, one, other))
    return False
