"""`Dimensions`: any action space as a list of choices that are made side by side."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.bins import BinnedBox
from argmax.envs.encoding.labels import index_of_label
from argmax.envs.encoding.names import Label
from argmax.envs.encoding.spaces import LabelledDiscrete, Space, assembled, leaves, named_parts
from argmax.errors import ArgmaxError, short_repr

MOST_CHOICES = 2**20  # in all the dimensions together
SLACK = 1e-3  # how far a real number may pass its bounds, as a share of their distance, since logs round


class Dimensions:
    """The dimensions of an action space whose Boxes have bins: one for each number in an action.

    A batch of actions has three forms. *Members* are as the environment takes them. *Numbers* are the same values side
    by side, as (batch, dimensions). *Choices* have that shape too, and count each dimension's values from 0.

    Attributes:
        sizes: How many choices each dimension has.
        starts: Where each dimension's choices begin, if those of all dimensions lie end to end.
        names: What each dimension is called, such as `valves.2`.
        values: The numbers that each dimension's choices stand for.
        is_binned: Whether each dimension is a Box's, and so takes any number within its bounds for the nearest value.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self._parts = list(leaves(space))
        self.sizes = [size for path, part in self._parts for size in _sizes(part, path)]
        if not self.sizes:
            raise ArgmaxError(f"the action space {short_repr(space)} has nothing to choose.")
        if sum(self.sizes) > MOST_CHOICES:
            raise ArgmaxError(
                f"{short_repr(space)} has {sum(self.sizes):,} choices, and the limit is {MOST_CHOICES:,}."
            )
        self.starts = np.cumsum([0, *self.sizes[:-1]])
        self.names = [name for path, part in self._parts for name in _names(path, part)]
        self.values = [values for _, part in self._parts for values in _values(part)]
        self._owners = [part for _, part in self._parts for _ in range(math.prod(part.shape))]
        self.is_binned = [isinstance(part, BinnedBox) for part in self._owners]
        self.is_composite = isinstance(space, spaces.Dict | spaces.Tuple)
        self._all_values = np.concatenate(self.values).astype(float if self.is_composite else space.dtype)
        self._edges = np.cumsum([math.prod(part.shape) for _, part in self._parts])[:-1]

    def labels(self) -> list[list[Label]]:
        """What a user calls each choice of each dimension: its label if it has one, and otherwise its number."""
        return [
            part.labels if isinstance(part, LabelledDiscrete) else values.astype(part.dtype).tolist()
            for part, values in zip(self._owners, self.values, strict=True)
        ]

    def numbers(self, choices: np.ndarray) -> np.ndarray:
        """The numbers that a batch of choices stands for."""
        return np.asarray(self._all_values[choices + self.starts])

    def choices(self, numbers: np.ndarray) -> np.ndarray:
        """The choices for a batch of numbers, with the nearest bin for a Box's. Refuses a number outside the space."""
        choices = np.empty(numbers.shape, np.int32)
        for at, (values, column) in enumerate(zip(self.values, numbers.T, strict=True)):
            choices[:, at] = np.searchsorted(values[:-1] / 2 + values[1:] / 2, column)
        if (found := self.first_outside(numbers)) is not None:
            raise ArgmaxError(f"an action is not in the action space {short_repr(self.space)}: {found[2]}.")
        return choices

    def first_outside(self, numbers: np.ndarray) -> tuple[int, int, str] | None:
        """The row and the dimension of a number that the space does not have, and what is wrong with it, or None."""
        low = np.array([values[0] for values in self.values])
        high = np.array([values[-1] for values in self.values])
        slack = np.where(self.is_binned, SLACK * (high - low) + 1e-6 * np.maximum(-low, high), 0)
        is_inside = (low - slack <= numbers) & (numbers <= high + slack)
        is_inside &= (np.rint(numbers) == numbers) | self.is_binned
        if is_inside.all():
            return None
        row, at = np.argwhere(~is_inside)[0].tolist()
        kind = "from" if self.is_binned[at] else "a whole number from"
        return row, at, f"{self.names[at]} is {numbers[row, at]:g}, and should be {kind} {low[at]:g} to {high[at]:g}"

    def as_batch(self, numbers: np.ndarray) -> Any:
        """A batch of numbers as a vector environment takes its actions."""
        if not self.is_composite:
            return numbers.astype(self.space.dtype, copy=False).reshape(len(numbers), *self.space.shape)
        return assembled(self.space, iter(self._split(numbers)))

    def as_members(self, numbers: np.ndarray, with_labels: bool = False) -> list[Any]:
        """A batch of numbers as members of the space. `with_labels` gives a labelled choice as its label."""
        columns = []
        pieces = self._split(numbers) if self.is_composite else [self.as_batch(numbers)]
        for (_, part), piece in zip(self._parts, pieces, strict=True):
            if not isinstance(part, spaces.Discrete):
                columns.append([piece[row, ...] for row in range(len(piece))])
            elif with_labels and isinstance(part, LabelledDiscrete):
                columns.append([part.labels[index] for index in piece.tolist()])
            else:
                columns.append(piece.tolist())
        return (
            [nested(self.space, iter(row)) for row in zip(*columns, strict=True)] if self.is_composite else columns[0]
        )

    def for_storing(self, numbers: np.ndarray) -> np.ndarray:
        """A batch of numbers as one array for a file: in the space's shape, or side by side for a Dict or a Tuple."""
        return numbers if self.is_composite else np.asarray(self.as_batch(numbers))

    def read(self, actions: Any, with_labels: bool = False) -> np.ndarray:
        """The numbers in a list of members, or in the result of `for_storing`. `with_labels` takes labels too."""
        try:
            is_nested = self.is_composite or (with_labels and isinstance(self.space, LabelledDiscrete))
            if is_nested and not (isinstance(actions, np.ndarray) and actions.dtype.kind in "biuf"):
                actions = [np.concatenate(list(_pieces(self.space, action, with_labels))) for action in actions]
            if (numbers := np.asarray(actions)).dtype.kind not in "biuf":
                raise ValueError
            return numbers.reshape(len(actions), len(self.sizes)).astype(float)
        except (ValueError, TypeError):
            shown = short_repr(actions[0] if len(actions) == 1 else actions)
            raise ArgmaxError(f"{shown} is not in the action space {short_repr(self.space)}.") from None

    def _split(self, numbers: np.ndarray) -> list[np.ndarray]:
        pieces = zip(self._parts, np.split(numbers, self._edges, axis=1), strict=True)
        return [piece.astype(part.dtype).reshape(len(piece), *part.shape) for (_, part), piece in pieces]


def _sizes(part: Space, path: tuple[Any, ...]) -> list[int]:
    match part:
        case BinnedBox():
            return part.bins
        case spaces.Discrete():
            return [int(part.n)]
        case spaces.MultiDiscrete():
            return [int(size) for size in part.nvec.ravel()]
        case spaces.MultiBinary() if math.prod(part.shape) <= MOST_CHOICES:
            return [2] * math.prod(part.shape)
    what = f"the part '{'.'.join(map(str, path))}' of the action space" if path else "the action space"
    raise ArgmaxError(
        f"Argmax cannot choose from {what}, {short_repr(part)}. It takes Gymnasium's Discrete, MultiDiscrete, "
        "MultiBinary, a bounded Box, and a Tuple or a Dict of those. An ActionWrapper can turn one into the other."
    )


def _values(part: Space) -> list[np.ndarray]:
    if isinstance(part, BinnedBox):
        return part.values()
    sizes = _sizes(part, ())
    starts = np.broadcast_to(np.ravel(getattr(part, "start", 0)), len(sizes))
    return [np.arange(size, dtype=float) + start for size, start in zip(sizes, starts, strict=True)]


def _names(path: tuple[Any, ...], part: Space) -> list[str]:
    if path and math.prod(part.shape) == 1:
        return [".".join(map(str, path))]
    return [".".join(map(str, (*(path or ["action"]), *index))) for index in np.ndindex(part.shape)]


def nested(space: Space, parts: Iterator[Any]) -> Any:
    """A value for each of a space's `leaves`, put into the dictionaries and tuples that the space has."""
    if isinstance(space, spaces.Dict):
        return {key: nested(part, parts) for key, part in space.spaces.items()}
    return tuple(nested(part, parts) for part in space.spaces) if isinstance(space, spaces.Tuple) else next(parts)


def _pieces(space: Space, action: Any, with_labels: bool) -> Iterator[np.ndarray]:
    """The numbers of each part of one action. Raises ValueError or TypeError if it is not laid out as the space is."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = action.keys() if isinstance(action, Mapping) else range(len(action))
        if set(keys) != {key for key, _ in named_parts(space)}:
            raise ValueError
        for key, part in named_parts(space):
            yield from _pieces(part, action[key], with_labels)
    elif with_labels and isinstance(space, LabelledDiscrete):
        labels: Sequence[Label] = space.labels
        yield np.array([labels.index(action) if action in labels else index_of_label(action, labels)])
    else:
        yield np.reshape(action, math.prod(space.shape))
