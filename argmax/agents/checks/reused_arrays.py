"""Lets a user's own loop work with an environment that rewrites one array at each step.

By the time `observe` gets the observation and the next one, both have that array, with the next one's contents. What it
held before is known from the call of `act`, or from the `observe` before. Every other part is taken as it is given.
"""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from argmax.engine.arrays import address
from argmax.envs.wrappers.adapter import copied
from argmax.warn_once import WarnOnce

RawObservation = tuple[Any, Any]
"""An observation and its action mask, as the very objects that the user passed in."""

logger = logging.getLogger(__name__)


class _LastSeen(NamedTuple):
    """The latest observation of one environment: the user's objects, and a copy of what they held then."""

    raw: RawObservation
    contents: RawObservation
    was_acted_on: bool
    has_ended: bool  # whether the observation was its episode's last


class ReusedArrayGuard:
    """Keeps a copy of each environment's latest observation, to recover it if the environment overwrites the array."""

    def __init__(self) -> None:
        self._latest: dict[int, _LastSeen] = {}
        self._warn_once = WarnOnce(logger)

    def note(self, stream: int, raw: RawObservation, was_acted_on: bool = False, has_ended: bool = False) -> None:
        """Record an environment's latest observation and mask: those of `act`, or the next ones of `observe`.

        `stream` is the environment's number.
        """
        self._latest[stream] = _LastSeen(raw, (_contents(raw[0]), _contents(raw[1])), was_acted_on, has_ended)

    def recall(self, stream: int, raw: RawObservation, following: RawObservation) -> RawObservation:
        """The observation and the mask in `raw`, as they were before the step that led to `following`.

        `stream` is the number of the environment, which may have overwritten their arrays in that step.
        """
        if (latest := self._latest.get(stream)) is None:
            return raw
        observation, mask = map(_restored, raw, following, latest.raw, latest.contents)
        if latest.has_ended:
            if observation is not raw[0]:
                self._warn_once(
                    "first observation",
                    "observe got one array as both the observation and the next one, so the environment seems to "
                    "rewrite it, and the episode's first observation is lost. Pass copies, as from "
                    "copy.deepcopy(observation).",
                )
            return raw
        if latest.was_acted_on or (observation is raw[0] and mask is raw[1]):
            return observation, mask
        # A step that does not follow the last one has buffers that the caller has filled, as for a relabelled goal.
        return (observation, mask) if _are_equal(observation, latest.contents[0]) else raw


def _contents(value: Any) -> Any:
    """A copy of an observation or a mask. One with names of its own, such as a Series, keeps them."""
    return value.copy() if hasattr(value, "copy") and not isinstance(value, Mapping | list) else copied(value)


def _restored(now: Any, following: Any, before: Any, contents: Any) -> Any:
    """`now`, with its earlier `contents` in each part that has been rewritten. `now` itself if there is no such part.

    A part counts as rewritten if it has changed, and is the same object in `before`, `now` and `following`.
    """
    if _is_same_object(now, following) and _is_same_object(now, before):
        return now if _are_equal(now, contents) else contents
    versions = (now, following, before, contents)
    if isinstance(now, np.ndarray) or now is None:
        return now
    if all(isinstance(version, Mapping) for version in versions):
        parts = {key: _restored(*(version.get(key) for version in versions)) for key in now}
        return now if all(part is now[key] for key, part in parts.items()) else parts
    if all(isinstance(version, tuple | list) and len(version) == len(now) for version in versions):
        items = list(map(_restored, *versions))
        if any(item is not given for item, given in zip(items, now, strict=True)):
            return items if isinstance(now, list) else tuple(items)
    return now


def _is_same_object(one: Any, other: Any) -> bool:
    """Whether two values are one object, or are views of the same memory."""
    if one is other:
        return one is not None
    are_arrays = isinstance(one, np.ndarray) and isinstance(other, np.ndarray)
    return are_arrays and np.may_share_memory(one, other) and address(one) == address(other)


def _are_equal(one: Any, other: Any) -> bool:
    """Whether two observations, or two masks, hold the same values."""
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(_are_equal(part, other[key]) for key, part in one.items())
    if isinstance(one, tuple | list) and isinstance(other, tuple | list):
        return len(one) == len(other) and all(map(_are_equal, one, other))
    return np.array_equal(one, other)
