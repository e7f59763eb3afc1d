"""Cuts the Boxes of an action space into bins, so that each of their numbers is a choice from a list."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.offsets import with_leaves
from argmax.errors import ArgmaxError, short_repr

DEFAULT_BINS = 7
MOST_WHOLE_NUMBERS = 32  # by default, a Box of integers keeps every value of a range up to this long
LARGEST_BOUND = 1e30  # a larger one, such as the largest float32, only stands for infinity

Bins = int | Sequence[int | None] | None
"""How many bins each number of a space's Boxes gets: one count for all, one for each, or None for the default."""


class BinnedBox(spaces.Box):
    """A bounded Box of actions, each of whose numbers the agent sets to one of a few evenly spaced values.

    Attributes:
        bins: How many values each number has, in the order of `ravel`. The two bounds are among the values.
    """

    def __init__(self, box: spaces.Box, bins: Sequence[int]) -> None:
        vars(self).update(vars(box))
        self.bins = [int(count) for count in bins]
        if len(self.bins) != self.low.size or min(self.bins, default=1) < 1:
            raise ValueError(f"{short_repr(self.bins)} are not the bins of {box}")

    def values(self) -> list[np.ndarray]:
        """Each number's values in rising order, as float64 that the Box's own type holds exactly."""
        found = []
        for low, high, count in zip(self.low.ravel().tolist(), self.high.ravel().tolist(), self.bins, strict=True):
            shares = np.arange(count) / max(count - 1, 1)
            values = np.clip(low * shares[::-1] + high * shares, low, high)  # so that equal bounds give an exact 0
            found.append((values if _is_real(self) else np.rint(values)).astype(self.dtype).astype(float))
        return found


def with_bins(space: Any, bins: Bins = None, key: str = "env.action_bins") -> Any:
    """An action space with each Box cut into bins. A Box that has been cut already stays as it is.

    `key` is the config key that `bins` is from, for errors. A Box with no bounds is refused.
    """
    boxes = boxes_in(space)
    if all(isinstance(box, BinnedBox) for box in boxes):
        return space
    numbers = sum(box.low.size for box in boxes)
    wanted = list(bins) if isinstance(bins, Sequence) else [bins] * numbers
    if len(wanted) != numbers:
        raise ArgmaxError(
            f"{key} lists {len(wanted)} counts, and the Boxes of {short_repr(space)} have {numbers} numbers. Give one "
            "count for each, or one for all."
        )
    counts = iter(wanted)

    def cut(path: tuple[Any, ...], part: Any) -> Any:
        if not isinstance(part, spaces.Box):
            return part
        ours = [next(counts) for _ in range(part.low.size)]
        return part if isinstance(part, BinnedBox) else _cut(part, ours, path)

    return with_leaves(space, cut)


def without_bins(space: Any) -> Any:
    """An action space whose Boxes have not been cut."""

    def whole(path: tuple[Any, ...], part: Any) -> Any:
        return spaces.Box(part.low, part.high, part.shape, part.dtype.type) if isinstance(part, BinnedBox) else part

    return with_leaves(space, whole)


def bins_of(space: Any) -> list[int]:
    """The count of bins of each number in a space's Boxes, as far as those have been cut."""
    return [count for box in boxes_in(space) if isinstance(box, BinnedBox) for count in box.bins]


def boxes_in(space: Any) -> list[spaces.Box]:
    """The Boxes in a space, in order."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces
        return [box for part in parts for box in boxes_in(part)]
    return [space] if isinstance(space, spaces.Box) else []


def _is_real(box: spaces.Box) -> bool:
    return np.dtype(box.dtype).kind == "f"


def _cut(box: spaces.Box, wanted: list[int | None], path: tuple[Any, ...]) -> BinnedBox:
    low = box.low.ravel().astype(float)
    high = box.high.ravel().astype(float)
    if not (box.is_bounded() and np.abs([low, high]).max(initial=0) < LARGEST_BOUND):
        what = f"the part '{'.'.join(map(str, path))}' of the action space" if path else "the action space"
        raise ArgmaxError(
            f"{what}, {short_repr(box)}, is unbounded, so it cannot be cut into bins. Give the Box a finite low and "
            "high, in the environment or by a wrapper that sets action_space. Leave out any ClipAction, which removes "
            "the bounds: the agent keeps within them."
        )
    bins = []
    for width, count in zip((high - low).tolist(), wanted, strict=True):
        if _is_real(box):
            bins.append((count or DEFAULT_BINS) if width else 1)
        else:
            values = int(width) + 1
            bins.append(min(values, count or (values if values <= MOST_WHOLE_NUMBERS else DEFAULT_BINS)))
    return BinnedBox(box, bins)
