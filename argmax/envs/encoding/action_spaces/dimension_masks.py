"""Reads action masks that say which choices are legal in each dimension of an action."""

import functools
import itertools
import math
from collections.abc import Mapping, Set
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.action_spaces.dimensions import Dimensions
from argmax.envs.encoding.masks import MaskReader
from argmax.envs.encoding.spaces import Space, leaves, named_parts
from argmax.errors import ArgmaxError, short_repr

Path = tuple[Any, ...]
EITHER = 2  # in Gymnasium's mask of a MultiBinary, where 0 and 1 each force that value


class DimensionMasks:
    """Reads masks as (batch, choices) booleans, with the choices of all dimensions end to end.

    A mask is nested as for Gymnasium's `space.sample(mask)`, where None allows every choice of a part. Or it is flat,
    as for sb3-contrib, and then it may leave out the Boxes, whose bins an environment does not know. Or it is an array
    with a row for each dimension, in which the shorter rows are padded with illegal choices.

    Attributes:
        is_discrete: For each choice, whether it is outside the Boxes.
    """

    def __init__(self, dimensions: Dimensions) -> None:
        self._dimensions = dimensions
        self._count = sum(dimensions.sizes)
        self.is_discrete = ~np.repeat(dimensions.is_binned, dimensions.sizes)
        self._flat_places = np.flatnonzero(self.is_discrete)
        self._row_of = np.arange(len(dimensions.sizes))  # where each dimension is, in a mask that has a row for each
        self._readers: dict[tuple[Path, int], MaskReader] = {}  # each goes by the form of its earlier masks
        numbers = iter(range(len(dimensions.sizes)))
        self._numbers = {  # the dimensions of each part
            path: list(itertools.islice(numbers, math.prod(part.shape))) for path, part in leaves(dimensions.space)
        }

    def follow_order_of(self, space: Space) -> None:
        """Take flat masks to be in the order of `space`, which has the same parts under the same names."""
        starts = self._dimensions.starts
        sizes = self._dimensions.sizes
        order = [at for path, _ in leaves(space) for at in self._numbers[path]]
        places = np.concatenate([np.arange(sizes[at]) + starts[at] for at in order])
        self._flat_places = places[self.is_discrete[places]]
        self._row_of = np.argsort(order)

    def has_rows(self, shape: tuple[int, ...]) -> bool:
        """Whether one mask of this shape may have a row for each dimension."""
        sizes = self._dimensions.sizes
        return len(shape) > 1 and math.prod(shape[:-1]) == len(sizes) > 1 and shape[-1] >= max(sizes)

    def rows_or_table(self, masks: np.ndarray, prefers_tables: bool) -> np.ndarray:
        """Masks over all the combinations of choices, from an array of masks for whose shape `has_rows` holds.

        Two dimensions of 2 and k choices give a table of the combinations that same shape. A mask that may be either
        is refused, unless both allow the same actions or `prefers_tables` is true.
        """
        if list(masks.shape[1:]) != self._dimensions.sizes:
            return self.combined(self.read(masks))
        table = self._reader((), math.prod(masks.shape[1:])).read(masks)
        if prefers_tables:
            return table
        legal, is_padded = self._without_padding(table)
        as_rows = self.combined(legal)
        if (is_unclear := is_padded & as_rows.any(axis=1) & (as_rows != table).any(axis=1)).any():
            raise ArgmaxError(
                f"the action mask {short_repr(masks[is_unclear.argmax()].tolist())} could have a row for each "
                f"dimension of {short_repr(self._dimensions.space)}, or be a table of its combinations, and those "
                "allow different actions. Give the rows as a tuple, `tuple(mask)`, or the table flat, `np.ravel(mask)`."
            )
        return table

    def read(self, masks: Any) -> np.ndarray:
        """A list or an array of masks, or a vector environment's batch of nested ones.

        A mask that leaves some dimension no choice allows no action, so its whole row is False.
        """
        if isinstance(masks, Mapping | tuple):
            masks = _unbatched(masks)
        if isinstance(masks, np.ndarray) and masks.dtype != object and (flat := self._flat(masks)) is not None:
            legal = flat
        else:
            legal = np.array([self._read_one(mask) for mask in masks], bool).reshape(len(masks), self._count)
        has_choices = np.logical_or.reduceat(legal, self._dimensions.starts, axis=1)
        return np.asarray(legal & has_choices.all(axis=1, keepdims=True))

    def combined(self, masks: np.ndarray) -> np.ndarray:
        """For each row of masks that `read` gave, a mask over all the combinations of choices."""
        parts = np.split(masks, self._dimensions.starts[1:], axis=1)
        return functools.reduce(lambda a, b: (a[:, :, None] & b[:, None, :]).reshape(len(a), -1), parts)

    def separated(self, masks: np.ndarray) -> np.ndarray:
        """The inverse of `combined`. Refuses masks in which what one dimension may choose depends on another."""
        table = masks.reshape(len(masks), *self._dimensions.sizes)
        axes = set(range(1, table.ndim))
        legal = np.hstack([table.any(axis=tuple(axes - {axis})) for axis in sorted(axes)])
        if (self.combined(legal) != masks).any():
            raise ArgmaxError(
                "an action mask forbids a combination of choices that it allows one by one, and a factored policy "
                "chooses in each dimension by itself. Set network.actions=joint."
            )
        return legal

    def _flat(self, masks: np.ndarray) -> np.ndarray | None:
        """Read an array of flat masks. None if they have none of the widths that those may have."""
        width = math.prod(masks.shape[1:])
        if self.has_rows(masks.shape[1:]) and width > self._count:
            return self._padded_rows(masks)
        if width not in (len(self._flat_places), self._count, math.prod(self._dimensions.sizes)):
            return None
        flags = self._reader((), width).read(masks)
        if width == len(self._flat_places):
            legal = np.ones((len(masks), self._count), bool)
            legal[:, self._flat_places] = flags
            return legal
        return flags if width == self._count else self.separated(flags)

    def _padded_rows(self, masks: np.ndarray) -> np.ndarray:
        """Read an array of masks that have a row for each dimension, all of one length."""
        flags = self._reader((), math.prod(masks.shape[1:])).read(masks)
        legal, is_padded = self._without_padding(flags)
        if (is_wrong := ~is_padded & ~flags.all(axis=1)).any():
            raise ArgmaxError(
                f"the action mask {short_repr(masks[is_wrong.argmax()].tolist())} has a row for each dimension of "
                f"{short_repr(self._dimensions.space)}, and allows a choice past the end of one. Pad the rows with "
                "illegal choices, or give a table of combinations flat, `np.ravel(mask)`."
            )
        return legal

    def _without_padding(self, flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The choices end to end, from flattened rows of one length, and whether each mask forbids all its padding."""
        sizes = self._dimensions.sizes
        rows = flags.reshape(len(flags), len(sizes), -1)[:, self._row_of]
        is_choice = np.arange(rows.shape[2]) < np.array(sizes)[:, None]
        return rows[:, is_choice], np.asarray(~rows[:, ~is_choice].any(axis=1))

    def _read_one(self, mask: Any) -> np.ndarray:
        space = self._dimensions.space
        if self._has_padding(mask):
            return np.asarray(self._padded_rows(np.array([mask]))[0])
        if _is_flat(mask) and not isinstance(space, spaces.Discrete):
            if (flat := self._flat(np.asarray(mask)[None])) is not None:
                return np.asarray(flat[0])
            if not isinstance(space, spaces.MultiBinary):
                raise ArgmaxError(
                    f"an action mask should have one entry for each of the {len(self._flat_places)} discrete choices "
                    f"of {short_repr(space)}, or a part for each dimension, not {short_repr(mask)}."
                )
        return self._nested(space, mask, ())

    def _has_padding(self, mask: Any) -> bool:
        """Whether a mask is a list or a tuple with a row for each dimension, all of one length, and some too long."""
        sizes = self._dimensions.sizes
        if not isinstance(mask, list | tuple) or len(mask) != len(sizes) or not all(map(_is_flat, mask)):
            return False
        shape, *others = set(map(np.shape, mask))
        return not others and len(shape) == 1 and self.has_rows((len(mask), *shape)) and shape[0] > min(sizes)

    def _nested(self, space: Space, mask: Any, path: Path) -> np.ndarray:
        if not isinstance(space, spaces.Dict | spaces.Tuple):
            return self._of_part(space, mask, path)
        keys = [key for key, _ in named_parts(space)]
        if isinstance(mask, tuple | list) and len(mask) == len(keys) and isinstance(space, spaces.Tuple):
            mask = dict(enumerate(mask))
        if mask is not None and not (isinstance(mask, Mapping) and mask.keys() <= set(keys)):
            raise ArgmaxError(f"an action mask should have the parts {short_repr(keys)}, not {short_repr(mask)}.")
        given = mask or {}
        return np.concatenate([self._nested(part, given.get(key), (*path, key)) for key, part in named_parts(space)])

    def _of_part(self, part: Space, mask: Any, path: Path) -> np.ndarray:
        sizes = [self._dimensions.sizes[at] for at in self._numbers[path]]
        if mask is None:
            return np.ones(sum(sizes), bool)
        if isinstance(part, spaces.Discrete):
            return np.asarray(self._reader(path, sizes[0], int(part.start)).read([mask])[0])
        if isinstance(part, spaces.MultiBinary) and _is_flat(mask) and np.size(mask) == len(sizes):
            return _forced_bits(mask)
        if _is_flat(mask) and np.size(mask) == sum(sizes):
            return np.asarray(self._reader(path, sum(sizes)).read([mask])[0])
        pieces = _pieces(mask)
        if len(pieces) != len(sizes):
            raise ArgmaxError(f"an action mask should have a part for each choice of {part}, not {len(pieces)}.")
        return np.concatenate(
            [
                np.ones(size, bool) if piece is None else self._reader((*path, at), size).read([piece])[0]
                for at, (size, piece) in enumerate(zip(sizes, pieces, strict=True))
            ]
        )

    def _reader(self, path: Path, width: int, start: int | None = None) -> MaskReader:
        if isinstance(self._dimensions.space, spaces.Discrete):
            start = int(self._dimensions.space.start)
        if (path, width) not in self._readers:
            self._readers[path, width] = MaskReader(width, start)
        return self._readers[path, width]


def _is_flat(mask: Any) -> bool:
    if isinstance(mask, np.ndarray):
        return not mask.dtype.hasobject
    return isinstance(mask, list | tuple) and all(np.isscalar(entry) for entry in mask)


def _pieces(mask: Any) -> list[Any]:
    """The mask of each dimension, from those of a MultiDiscrete that are nested to any depth."""
    if mask is None or isinstance(mask, Mapping | Set) or np.isscalar(mask) or all(map(np.isscalar, mask)):
        return [mask]
    return [piece for entry in mask for piece in _pieces(entry)]


def _forced_bits(mask: Any) -> np.ndarray:
    """Read Gymnasium's mask of a MultiBinary."""
    codes = np.ravel(mask)
    if codes.dtype == np.bool_ or not np.isin(codes, (0, 1, EITHER)).all():
        raise ArgmaxError(
            "the action mask of a MultiBinary should have 0 for a bit that must be 0, 1 for one that must be 1 and 2 "
            f"for a free one, or else two flags for each bit, not {short_repr(mask)}."
        )
    return np.column_stack([codes != 1, codes != 0]).ravel()


def _unbatched(batch: Any) -> list[Any]:
    """Each environment's mask, from nested masks whose arrays have a row for each."""
    if isinstance(batch, Mapping):
        return [dict(zip(batch, row, strict=True)) for row in zip(*map(_unbatched, batch.values()), strict=True)]
    return list(zip(*map(_unbatched, batch), strict=True)) if isinstance(batch, tuple) else list(batch)
