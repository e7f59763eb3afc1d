"""Turns observations of any space into the one array that a network takes and a replay stores."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from argmax.envs.encoding.fields import FieldBox
from argmax.envs.encoding.offsets import LARGE_NUMBER, OffsetBox, fitted, is_wide, offsets_of, settled, with_leaves
from argmax.envs.encoding.schema import is_from_pandas, named_columns
from argmax.envs.encoding.spaces import (
    LARGEST_OBSERVATION,
    Space,
    assembled,
    has_offsets,
    leaves,
    require_readable,
    schema_of,
)
from argmax.envs.encoding.values import as_numbers, require_whole
from argmax.errors import ArgmaxError

MASK = "action_mask"  # the key of an action mask, in an `info` or in a Dict observation
SMALLEST_PLAIN_IMAGE = 16  # a 2-D Box with a shorter side is more likely a table, or a history of vectors
ATARI_SHAPE = (4, 84, 84)  # (frames, y, x) after the standard preprocessing

logger = logging.getLogger(__name__)


class ObservationEncoding:
    """Translates between an environment's observations and the arrays that a network takes and a replay stores.

    A Box or a MultiBinary keeps its shape, except that images become (channel, y, x). Every other space becomes a flat
    vector. Bytes stay bytes, which the network's first step multiplies by `scale`. Other numbers become float32.
    Values that come with names are matched by them, through `schema`.

    Args:
        columns: The names of a plain vector's numbers, if a table gives them.

    Attributes:
        space: The environment's observation space.
        inner: The space that is encoded: `space` without any action mask, and unwrapped if a Dict of one part remains.
        only_key: The key of that one part, or None.
        is_composite: Whether `space` is a Dict or a Tuple.
        schema: The observation's named fields, without any action mask. None if nothing in it has a name.
        is_stored_encoded: Whether a file holds these observations as the network takes them.
        has_mask: Whether `space` is a Dict with an action mask beside other parts.
        may_hold_masks: Whether `masks` can find any in observations.
        shape: The shape of one encoded observation.
        history: How many of the latest steps one observation stacks.
        channels_last: Whether the environment gives an image with its channels last.
        frames: How many equal frames an encoded observation splits into. The next observation repeats all but the
            oldest.
        lacks_offsets: Whether `space` has numbers that are wider than float32, and it is not settled yet what to
            subtract from those far from 0, such as Unix times, to keep their last digits.
        fits_next_batch: Whether the next batch that is encoded settles them.
        is_normalized: Whether the inputs go to a new built-in normalizer, which makes up for any offset.
    """

    def __init__(self, space: Space, history: int | None = None, columns: Sequence[str] = ()) -> None:
        require_readable(space)
        self.space = space
        self.is_composite = isinstance(space, spaces.Tuple | spaces.Dict)
        self.has_mask = isinstance(space, spaces.Dict) and MASK in space.spaces and len(space.spaces) > 1
        self._keys = [key for key in space.spaces if key != MASK] if self.has_mask else None
        if self._keys:
            space = spaces.Dict([(key, space[key]) for key in self._keys])
        self._unmasked = space
        self.schema = schema_of(space, columns)
        self._table_schema = self.schema if isinstance(space, FieldBox) else None
        self.may_hold_masks = self.has_mask or self._table_schema is not None
        self.is_stored_encoded = self.is_composite or isinstance(space, FieldBox)
        self.only_key = next(iter(space.spaces)) if isinstance(space, spaces.Dict) and len(space.spaces) == 1 else None
        inner = space if self.only_key is None else space[self.only_key]
        self.inner = inner
        if not 0 < spaces.flatdim(inner) <= LARGEST_OBSERVATION:
            raise ArgmaxError(f"an observation should have 1 to {LARGEST_OBSERVATION:,} numbers, unlike {self.space}.")

        self._is_box = isinstance(inner, spaces.Box | spaces.MultiBinary)
        is_bytes = self._is_box and (inner.dtype in (np.uint8, np.bool_) or isinstance(inner, spaces.MultiBinary))
        self.dtype = np.dtype(np.uint8 if is_bytes else np.float32)
        self.scale = 1 / 255 if is_pixels(inner) else 1.0
        if history is None:
            history = ATARI_SHAPE[0] if is_pixels(inner) and inner.shape == ATARI_SHAPE else 1
        self.history: int = history
        self.shape: tuple[int, ...] = (spaces.flatdim(inner),)
        self.channels_last = False
        if self._is_box:
            self.shape, self.channels_last = layout_of(inner.shape, history)
        self.frames = history if inner.shape and inner.shape[0] == history else 1
        self.lacks_offsets = any(is_wide(part) and not isinstance(part, OffsetBox) for _, part in leaves(inner))
        self.fits_next_batch = False
        self.is_normalized = False
        self._offsets = offsets_of(inner)
        self._least_offset: float = LARGE_NUMBER

    def spare_user_code(self, least: float) -> None:
        """Give offsets only to numbers from `least` up, and warn of them, since a user's code reads the inputs.

        An offset is subtracted from a number far from 0, such as a Unix time, so that float32 keeps its last digits.
        """
        self._least_offset = least
        self.is_normalized = False

    def keep_offsets(self) -> None:
        """Make the present offsets final, so that no later batch changes them.

        An offset is subtracted from a number far from 0, such as a Unix time, so that float32 keeps its last digits.
        """
        if self.lacks_offsets:
            self._take_space(settled(self.space))

    def encode(self, observations: Any) -> np.ndarray:
        """Encode a sequence of observations, or a vector environment's batch, as one array of (batch, *shape).

        The result may share memory with the input.
        """
        if isinstance(observations, Iterator):
            observations = list(observations)
        if self._table_schema:
            return self._table_schema.encode(observations)
        if self.schema:
            observations = self._by_name(observations)
        if self._keys or self.only_key is not None:
            observations = self._without_mask(observations)
        if self.fits_next_batch and self.lacks_offsets:
            self._fit_offsets(observations)
        if not self._is_box:
            return self._flatten(observations)
        batch = as_numbers(observations, self.inner.shape)
        if self.dtype == np.uint8:
            require_whole(batch, _highest(self.inner))
        if self._offsets is not None:
            batch = batch - self._offsets[None]  # with equal shapes, a batch of one is spared broadcasting
        if self.channels_last:
            batch = np.moveaxis(batch, -1, -3)
        return np.ascontiguousarray(batch, self.dtype).reshape(len(batch), *self.shape)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """The shape of one observation as a file holds it."""
        shape: tuple[int, ...] = self.shape if self.is_stored_encoded else self.space.shape
        return shape

    def for_storing(self, observations: Any) -> np.ndarray:
        """Turn a batch of the environment's own observations into the one array that a file holds."""
        return self.encode(observations) if self.is_stored_encoded else np.asarray(observations)

    def encode_stored(self, observations: np.ndarray) -> np.ndarray:
        """Encode a batch of observations that was read from a file.

        A file holds observations as the environment gives them, or already encoded if `is_stored_encoded`.
        """
        if not self.is_stored_encoded:
            return self.encode(observations)
        if observations.shape[1:] != self.shape:
            raise ArgmaxError(f"encoded observations should have the shape {self.shape}, not {observations.shape[1:]}.")
        if self.dtype == np.uint8:
            require_whole(observations, _highest(self.inner))
        return np.ascontiguousarray(observations, self.dtype)

    def decode_for_storing(self, encoded: np.ndarray) -> np.ndarray:
        """Turn a batch of encoded observations into the array that a file holds. The reverse of `encode_stored`."""
        space = self.inner
        count = len(encoded)
        if self.is_stored_encoded:
            return encoded
        if not self._is_box:
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.intp)
            indices = encoded.nonzero()[1].reshape(count, -1) - (sizes.cumsum() - sizes)
            return np.asarray(indices.reshape(count, *space.shape) + space.start)
        if self._offsets is not None:
            return _with_offsets(space, encoded)
        if not self.channels_last:
            return encoded.reshape(count, *space.shape)
        *copies, height, width, channels = space.shape
        return np.moveaxis(encoded.reshape(count, *copies, channels, height, width), -3, -1)

    def decode(self, encoded: np.ndarray, mask: np.ndarray | None = None) -> Any:
        """Turn one encoded observation back into the environment's form, with its numbers rounded to float32.

        If the space has an action mask, that part is `mask`, or by default allows every action.
        """
        if self._table_schema:
            return np.hstack(list(self._table_schema.decode(encoded[None]).values()))[0]
        if not self._is_box:
            inner = _unflatten(self.inner, encoded)
        elif self._offsets is not None:
            inner = _with_offsets(self.inner, encoded[None])[0]
        elif self.channels_last:
            *copies, height, width, channels = self.inner.shape
            inner = np.moveaxis(encoded.reshape(*copies, channels, height, width), -3, -1).astype(self.inner.dtype)
        else:
            inner = encoded.reshape(self.inner.shape).astype(self.inner.dtype)
        observation = inner if self.only_key is None else {self.only_key: inner}
        if self.has_mask:
            space = self.space[MASK]
            observation[MASK] = np.ones(space.shape, space.dtype) if mask is None else mask.astype(space.dtype)
        return observation

    def masks(self, observations: Any) -> Any:
        """The `action_mask` entry of each observation, or None where they have none."""
        if self._table_schema:  # a table's policy may play in an environment whose observations are dictionaries
            return (named_columns(observations) or {}).get(MASK)
        return _entry(observations, MASK) if self.has_mask else None

    def from_fields(self, values: Sequence[np.ndarray]) -> Any:
        """A batch of observations, without any action mask, from a batch of values for each leaf of the space."""
        return assembled(self._unmasked, iter(values))

    def _fit_offsets(self, observations: Any) -> None:
        """Choose the offsets from a batch of observations of the space `inner`, and make them final.

        An offset is subtracted from a number far from 0, such as a Unix time, so that float32 keeps its last digits.
        """
        self._flatten(observations)  # which refuses a batch that does not belong to the space
        start = () if self.only_key is None else (self.only_key,)
        boxes = {
            (*start, *path): fitted(
                part, as_numbers(values, part.shape), self.history, self._least_offset, self.is_normalized
            )
            for (path, part), values in zip(leaves(self.inner), _by_leaf(self.inner, observations), strict=True)
            if is_wide(part) and not isinstance(part, OffsetBox)
        }
        self._take_space(settled(with_leaves(self.space, lambda path, part: boxes.get(path, part))))
        if has_offsets(self.space) and self._least_offset > LARGE_NUMBER:
            logger.warning(
                "Some numbers in the observation are so far from 0 that float32 would merge them, so your links and "
                "plugs get them less their first values. For the numbers as they are, make the Box's dtype float32."
            )

    def _take_space(self, space: Space) -> None:
        """Switch to `space`: the same observation space, with a final choice of what to subtract from large numbers."""
        self.space = space
        self._unmasked = spaces.Dict([(key, space[key]) for key in self._keys]) if self._keys else space
        self.inner = self._unmasked if self.only_key is None else space[self.only_key]
        self._offsets = offsets_of(self.inner)
        self.lacks_offsets = False
        self.fits_next_batch = False

    def _by_name(self, observations: Any) -> Any:
        """A batch in the space's own form, if it is a table's rows and so has its values by the names of columns."""
        assert self.schema
        if self.is_composite and not is_from_pandas(observations):
            return observations
        if (columns := self.schema.columns_of(observations)) is None:
            return observations
        values = [
            field.numbers(part) for field, part in zip(self.schema.fields, self.schema.values(columns), strict=True)
        ]
        return self.from_fields(values) if self.is_composite else np.hstack(values)

    def _without_mask(self, observations: Any) -> Any:
        if self.only_key is not None:
            return _entry(observations, self.only_key)
        return {key: _entry(observations, key) for key in self._keys or ()}

    def _flatten(self, observations: Any) -> np.ndarray:
        try:
            return _flatten_batch(self.inner, observations)
        except (ValueError, TypeError) as error:
            raise ArgmaxError(f"the observations do not belong to the space {self.space}: {error}") from None


def unbatch(space: Space, batch: Any, count: int) -> list[Any]:
    """The separate observations in a vector environment's batch. `space` is theirs, or that of a table's policy."""
    if isinstance(space, FieldBox) and (columns := named_columns(batch)):
        return [{name: values[index] for name, values in columns.items()} for index in range(count)]
    return list(iterate(batch_space(space, count), batch))


def is_pixels(space: Space) -> bool:
    """Whether a space is a Box of bytes that range up to 255, which a network scales to between 0 and 1."""
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and bool((space.high == 255).all())


def layout_of(shape: tuple[int, ...], history: int) -> tuple[tuple[int, ...], bool]:
    """The encoded shape of a Box of `shape`, and whether the Box is an image with its channels last.

    `history` is how many steps the Box stacks along its first axis, or 1. A stack of images becomes one image with the
    channels of them all.
    """
    stacked = len(shape) == 4 or (history > 1 and shape[:1] == (history,))
    copies, frame = (shape[0], shape[1:]) if stacked else (1, shape)
    if len(frame) == 3:
        channels_last = frame[2] < frame[0] or (frame[0] == frame[1] != frame[2])
        channels, height, width = (frame[2], *frame[:2]) if channels_last else frame
        return (copies * channels, height, width), channels_last
    if len(frame) == 2 and min(frame) >= SMALLEST_PLAIN_IMAGE:
        return (copies, *frame), False
    return shape or (1,), False


def _highest(space: Space) -> int:
    """The largest value that a space of bytes or of bits can hold."""
    return 255 if space.dtype == np.uint8 else 1


def _entry(observations: Any, key: Any) -> Any:
    """The part `key` of a batch of Dict observations, given as a dictionary of batches or as a list of dictionaries."""
    try:
        if type(observations) is not list and isinstance(observations, Mapping):
            return observations[key]
        return [one[key] for one in observations]
    except (KeyError, IndexError, TypeError):
        raise ArgmaxError(f"each observation should be a dictionary with {key!r}, as its space says.") from None


def _by_part(space: Space, batch: Any) -> list[Any]:
    """Split a batch of Tuple observations into a batch for each part.

    A list holds whole observations, and a tuple usually holds the parts' batches already.
    """
    if isinstance(batch, tuple) and not all(isinstance(item, tuple) and len(item) == len(space) for item in batch):
        return list(batch)
    if isinstance(batch, tuple) and len(batch) == len(space) and not all(isinstance(p, spaces.Tuple) for p in space):
        raise ValueError("a tuple of tuples could be whole observations or their parts. Pass a list of observations")
    if isinstance(batch, tuple) and len(batch) == len(space):
        return list(batch)
    return [list(part) for part in zip(*batch, strict=True)]


def _by_leaf(space: Space, batch: Any) -> list[Any]:
    """Split a batch into a batch for each of the space's `leaves`."""
    if isinstance(space, spaces.Dict):
        return [leaf for key, part in space.spaces.items() for leaf in _by_leaf(part, _entry(batch, key))]
    if isinstance(space, spaces.Tuple):
        return [leaf for pair in zip(space.spaces, _by_part(space, batch), strict=True) for leaf in _by_leaf(*pair)]
    return [batch]


def _with_offsets(box: OffsetBox, encoded: np.ndarray) -> np.ndarray:
    """A batch of a Box's own values, made by adding back the offsets that encoding subtracted."""
    values = box.field.decode(encoded.reshape(len(encoded), -1)).reshape(len(encoded), *box.shape)
    return np.asarray(values if np.issubdtype(box.dtype, np.floating) else np.rint(values), box.dtype)


def _flatten_batch(space: Space, batch: Any) -> np.ndarray:
    """Flatten a batch of observations into rows of float32, with discrete values one-hot and pixels scaled to 0..1."""
    if isinstance(space, spaces.Dict):
        return np.hstack([_flatten_batch(part, _entry(batch, key)) for key, part in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return np.hstack([_flatten_batch(*pair) for pair in zip(space.spaces, _by_part(space, batch), strict=True)])
    values = as_numbers(batch, space.shape)
    values = values.reshape(len(values), -1)
    if isinstance(space, OffsetBox):
        return space.field.encode(values)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        if space.dtype in (np.uint8, np.bool_) or isinstance(space, spaces.MultiBinary):
            require_whole(values, _highest(space))
        return values.astype(np.float32) * np.float32(1 / 255 if is_pixels(space) else 1)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.intp)
    indices = values - np.ravel(space.start)
    if ((indices < 0) | (indices >= sizes) | (indices % 1 != 0)).any():
        raise ValueError(f"{values.tolist()} is not within {space}")
    one_hot = np.zeros((len(values), sizes.sum()), np.float32)
    np.put_along_axis(one_hot, indices.astype(np.intp) + (sizes.cumsum() - sizes), 1, axis=1)
    return one_hot


def _unflatten(space: Space, vector: np.ndarray) -> Any:
    """Rebuild one observation from a row that `_flatten_batch` gave."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = list(space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces)
        pieces = np.split(vector, np.cumsum([spaces.flatdim(part) for part in parts])[:-1])
        values = tuple(map(_unflatten, parts, pieces))
        return dict(zip(space.spaces, values, strict=True)) if isinstance(space, spaces.Dict) else values
    if offsets_of(space) is not None:
        return _with_offsets(space, vector[None])[0]
    return spaces.unflatten(space, np.rint(vector * 255) if is_pixels(space) else vector.copy())
