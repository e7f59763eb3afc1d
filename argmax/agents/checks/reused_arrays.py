"""Lets a user's own loop work with an environment that rewrites one array at each step.

By the time `observe` gets the observation and the next one, both are that array, with the next one's contents. What it
held before is known from the call of `act`, or from the `observe` before.
"""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from argmax.agents.acting.policy import Encoded
from argmax.engine.arrays import address
from argmax.warn_once import WarnOnce

RawObservation = tuple[Any, Any]
"""An observation and its action mask, as the very objects that the user passed in."""

logger = logging.getLogger(__name__)


class _LastSeen(NamedTuple):
    """The latest observation of one environment: the user's objects, and an encoded copy of what they held then."""

    raw: RawObservation
    encoded: Encoded
    has_ended: bool  # whether the observation was its episode's last


class ReusedArrayGuard:
    """Keeps a copy of each environment's latest observation, to recover it if the environment overwrites the array."""

    def __init__(self) -> None:
        self._latest: dict[int, _LastSeen] = {}
        self._warn_once = WarnOnce(logger)

    def note(self, stream: int, raw: RawObservation, encoded: Encoded, has_ended: bool = False) -> None:
        """Record an environment's latest observation and mask. `encoded` must share no memory with `raw`.

        `raw` has the user's own objects, and `has_ended` says whether the observation is its episode's last.
        """
        self._latest[stream] = _LastSeen(raw, encoded, has_ended)

    def recall(self, stream: int, raw: RawObservation, following: RawObservation, encoded: Encoded) -> Encoded:
        """The encoded observation and mask that `raw` held before the step that led to `following`.

        `encoded` is what `raw` holds now, which is the answer unless the environment has overwritten it.
        """
        if (latest := self._latest.get(stream)) is None:
            return encoded
        is_observation_reused, is_mask_reused = (
            _share_an_array(now, later) and _share_an_array(now, before)
            for before, now, later in zip(latest.raw, raw, following, strict=True)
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
        is_mask_within = raw[1] is None and latest.raw[1] is None  # any mask is inside the observation
        observations, _ = latest.encoded if is_observation_reused else encoded
        _, masks = latest.encoded if is_mask_reused or (is_observation_reused and is_mask_within) else encoded
        return observations, masks


def _share_an_array(one: Any, other: Any) -> bool:
    """Whether two observations are the same mutable object, or hold the same one under the same key or index."""
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return one is other or (np.may_share_memory(one, other) and address(one) == address(other))
    if one is other:
        return isinstance(one, Mapping | list | tuple) or hasattr(one, "__setitem__")
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return any(_share_an_array(part, other.get(key)) for key, part in one.items())
    if isinstance(one, tuple | list) and isinstance(other, tuple | list):
        return any(map(_share_an_array, one, other))
    return False
