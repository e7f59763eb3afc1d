"""Offsets: constants subtracted from numbers far from 0, such as Unix times, so that float32 keeps their digits."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.fields import FAR_FROM_ZERO, Field, FieldBox

LARGE_NUMBER = 2**16  # from here on, float32 merges hundredths
RAISED_LEVEL = 4.0  # from here on, a normalizer takes a range of 0.00001 for float32's rounding


class OffsetBox(spaces.Box):
    """A Box of numbers that are wider than float32, whose offsets are final, even if there are none.

    Attributes:
        field: The Box's numbers as one flat field, which has the offsets.
    """

    def __init__(self, box: spaces.Box, offsets: Any = ()) -> None:
        vars(self).update(vars(box))
        self.field = Field("", box.low.size, tuple(np.ravel(offsets).tolist()) if np.any(offsets) else ())


def offsets_of(space: Any) -> np.ndarray | None:
    """What is subtracted from a Box's numbers before they become float32, in the Box's shape. None if nothing is."""
    return (
        np.reshape(space.field.offsets, space.shape) if isinstance(space, OffsetBox) and space.field.offsets else None
    )


def is_wide(space: Any) -> bool:
    """Whether a space is a Box, and no image, whose numbers may have more digits than float32 keeps."""
    return isinstance(space, spaces.Box) and not np.can_cast(space.dtype, np.float32) and len(space.shape) < 3


def fitted(box: spaces.Box, values: np.ndarray, history: int, least: float, is_normalized: bool) -> OffsetBox:
    """The Box with offsets that are chosen from these (batch, *shape) values. The steps of a `history` share theirs.

    A number gets one if all its values are at least `least` from 0. So does one whose bounds are close together and far
    from 0, unless `least` is above `LARGE_NUMBER`, as it is when a user's code reads the numbers.
    If `is_normalized`, a normalizer will undo any shift. A float then also gets one from `RAISED_LEVEL` up, unless its
    values show a wide range already.
    """
    is_stacked = history > 1 and box.shape[:1] == (history,)
    newest = (values[:, -1] if is_stacked else values).astype(float)
    low = newest.min(axis=0)
    high = newest.max(axis=0)
    distance = np.maximum(low, -high)
    with np.errstate(over="ignore", invalid="ignore"):
        width = box.high.astype(float) - box.low
        is_narrow = (least <= LARGE_NUMBER) & (width > 0) & (distance > FAR_FROM_ZERO * width)
        is_far = (distance >= least) | is_narrow
        if is_normalized and np.issubdtype(box.dtype, np.floating) and low.ndim < 2:  # pixels share their statistics
            is_far |= (distance >= RAISED_LEVEL) & (distance > FAR_FROM_ZERO * (high - low))
        return OffsetBox(box, np.where(is_far & np.isfinite(distance), low / 2 + high / 2, 0))


def settled(space: Any, like: Any = None) -> Any:
    """A space whose offsets will not be fitted any more. Each Box has those of the same part of `like`, or its own."""
    if isinstance(space, spaces.Dict):
        parts = like.spaces if isinstance(like, spaces.Dict) else {}
        return _rebuilt(space, [settled(part, parts.get(key)) for key, part in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        others = like.spaces if isinstance(like, spaces.Tuple) and len(like) == len(space) else [None] * len(space)
        return _rebuilt(space, list(map(settled, space.spaces, others)))
    if not isinstance(space, spaces.Box) or isinstance(space, FieldBox) or space.dtype in (np.uint8, np.bool_):
        return space
    if isinstance(like, spaces.Box) and like.shape == space.shape and (is_wide(space) or offsets_of(like) is not None):
        return OffsetBox(space, like.field.offsets if isinstance(like, OffsetBox) else ())
    return OffsetBox(space) if is_wide(space) and not isinstance(space, OffsetBox) else space


def with_leaves(space: Any, change: Callable[[tuple[Any, ...], Any], Any], path: tuple[Any, ...] = ()) -> Any:
    """A space with `change(path, leaf)` in the place of each part that is neither a Dict nor a Tuple."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return change(path, space)
    parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    return _rebuilt(space, [with_leaves(part, change, (*path, key)) for key, part in parts])


def _rebuilt(space: Any, parts: list[Any]) -> Any:
    """A Dict or a Tuple with these parts in the place of its own. It is `space` itself if they are the same."""
    is_dict = isinstance(space, spaces.Dict)
    if all(new is old for new, old in zip(parts, space.spaces.values() if is_dict else space.spaces, strict=True)):
        return space
    return spaces.Dict(list(zip(space.spaces, parts, strict=True))) if is_dict else spaces.Tuple(parts)
