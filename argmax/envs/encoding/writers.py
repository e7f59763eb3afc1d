"""Encodes observations straight into a fixed array, for the forms that nearly all environments give.

A writer is made once for its array, with all that depends on the space alone settled. It returns False for a value of
any other form, right or wrong, which is then left to `ObservationEncoding.encode` to read or to refuse.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.fields import FieldBox
from argmax.envs.encoding.observations import ObservationEncoding, is_pixels
from argmax.envs.encoding.offsets import offsets_of
from argmax.envs.encoding.spaces import Space
from argmax.envs.encoding.values import REAL_TYPES, WHOLE_TYPES

Writer = Callable[[Any], bool]
"""Writes a value into its array, and returns whether it could. If not, the array may be partly written."""

_REAL_DTYPES = frozenset(map(np.dtype, REAL_TYPES))
_WHOLE_DTYPES = frozenset(map(np.dtype, WHOLE_TYPES))
_CONVERTIBLE = REAL_TYPES | {list, tuple}  # and not a Series, say, whose values may be meant by their names
_BOOL = np.dtype(bool)
_BYTE = np.dtype(np.uint8)


def observation_writer(encoding: ObservationEncoding, out: np.ndarray) -> Writer:
    """A writer into `out`, which is one encoded observation, or a batch of them for a vector environment's batch."""
    space = encoding.inner
    batch = out.shape[: out.ndim - len(encoding.shape)]
    if isinstance(space, FieldBox):
        return lambda observation: False
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        write = _flat_writer(space, out)
    elif encoding.channels_last:
        *copies, height, width, channels = space.shape
        write = _box_writer(space, np.moveaxis(out.reshape(*batch, *copies, channels, height, width), -3, -1))
    else:
        write = _box_writer(space, out.reshape((*batch, *space.shape)))
    return write if encoding.only_key is None else _dict_writer([(encoding.only_key, write)])


def _flat_writer(space: Space, out: np.ndarray) -> Writer:
    """A writer of a space's values as float32 along the last axis of `out`, with discrete ones one-hot."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = list(space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces)
        pieces = np.split(out, np.cumsum([spaces.flatdim(part) for part in parts])[:-1], axis=-1)
        writers = list(map(_flat_writer, parts, pieces))
        if isinstance(space, spaces.Tuple):
            return _tuple_writer(writers)
        return _dict_writer(list(zip(space.spaces, writers, strict=True)))
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return _box_writer(space, out.reshape((*out.shape[:-1], *space.shape), copy=False))
    if out.ndim > 1:
        return _one_hot_batch_writer(space, out)
    return _one_hot_writer(space, out) if isinstance(space, spaces.Discrete) else _one_hots_writer(space, out)


def _dict_writer(parts: list[tuple[Any, Writer]]) -> Writer:
    def write(value: Any) -> bool:
        if not isinstance(value, dict):
            return False
        for key, write_part in parts:  # noqa: SIM110 (a generator would take twice as long)
            if not write_part(value.get(key)):
                return False
        return True

    return write


def _tuple_writer(writers: list[Writer]) -> Writer:
    parts = list(enumerate(writers))

    def write(value: Any) -> bool:
        if type(value) is not tuple or len(value) != len(parts):
            return False
        for index, write_part in parts:  # noqa: SIM110
            if not write_part(value[index]):
                return False
        return True

    return write


def _box_writer(space: Space, out: np.ndarray) -> Writer:
    """A writer of a Box's or a MultiBinary's values into `out`, which has the shape that they should have."""
    if space.dtype in (np.uint8, np.bool_) or isinstance(space, spaces.MultiBinary):
        return _bytes_writer(space, out)
    shape = out.shape
    offsets = offsets_of(space)
    ndarray = np.ndarray

    def write(value: Any) -> bool:
        if type(value) is not ndarray:
            value = _as_array(value)
        if value.shape != shape or value.dtype not in _REAL_DTYPES:
            return False
        out[...] = value if offsets is None else value - offsets
        return True

    return write


def _bytes_writer(space: Space, out: np.ndarray) -> Writer:
    """A writer of bytes or bits. Pixels are scaled to 0..1 if `out` holds floats."""
    shape = out.shape
    highest = 255 if space.dtype == np.uint8 else 1
    scale = np.float32(1 / 255) if is_pixels(space) and out.dtype != np.uint8 else None
    always_fits = {_BOOL, _BYTE} if highest == 255 else {_BOOL}

    def write(value: Any) -> bool:
        if type(value) is not np.ndarray:
            value = _as_array(value)
        if value.shape != shape:
            return False
        if value.dtype not in always_fits and not _are_whole_up_to(value, highest):
            return False
        out[...] = value if scale is None else value.astype(np.float32) * scale
        return True

    return write


def _one_hot_writer(space: spaces.Discrete[Any], out: np.ndarray) -> Writer:
    start = int(space.start)
    size = len(out)
    numbers: Any = out.data
    zeros = np.zeros_like(out).data

    def write(value: Any) -> bool:
        if type(value) not in WHOLE_TYPES or not 0 <= (index := int(value) - start) < size:
            return False
        numbers[:] = zeros
        numbers[index] = 1.0
        return True

    return write


def _one_hots_writer(space: spaces.MultiDiscrete[Any], out: np.ndarray) -> Writer:
    shape = space.shape
    sizes = space.nvec.ravel().astype(int)
    # For each number: its lowest value, how many it has, and the place of its first input.
    ranges = list(zip(space.start.ravel().tolist(), sizes.tolist(), (sizes.cumsum() - sizes).tolist(), strict=True))
    numbers: Any = out.data
    zeros = np.zeros_like(out).data

    def write(value: Any) -> bool:
        if type(value) is not np.ndarray:
            value = _as_array(value)
        if value.shape != shape or value.dtype not in _WHOLE_DTYPES:
            return False
        numbers[:] = zeros
        for number, (start, size, first) in zip(value.ravel().tolist(), ranges):  # noqa: B905 (the shape is checked)
            if not 0 <= (index := number - start) < size:
                return False
            numbers[first + index] = 1.0
        return True

    return write


def _one_hot_batch_writer(space: Space, out: np.ndarray) -> Writer:
    count = len(out)
    shape = (count, *space.shape)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
    starts = np.ravel(space.start).astype(np.int64)
    firsts = sizes.cumsum() - sizes
    rows = np.arange(count)[:, None]

    def write(value: Any) -> bool:
        if type(value) is not np.ndarray or value.shape != shape or value.dtype.kind != "i":
            return False
        indices = value.reshape(count, -1) - starts
        if ((indices < 0) | (indices >= sizes)).any():
            return False
        out[...] = 0
        out[rows, indices + firsts] = 1
        return True

    return write


def _as_array(value: Any) -> np.ndarray:
    """A number, a list or a tuple as an array. Anything else gives an array of objects, which no writer takes."""
    try:
        return np.asarray(value if type(value) in _CONVERTIBLE else None)
    except ValueError:  # its rows differ in length
        return np.asarray(None)


def _are_whole_up_to(values: np.ndarray, highest: int) -> bool:
    """Whether an array is of a type of whole numbers, and they are all from 0 to `highest`, which is 1 or 255."""
    if values.dtype not in _WHOLE_DTYPES:
        return False
    if highest == 1 and values.itemsize == 1:
        return not values.tobytes().translate(None, b"\0\1")
    return bool(values.min() >= 0 and values.max() <= highest)
