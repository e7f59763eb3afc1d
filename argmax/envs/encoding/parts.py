"""Where each part of a Dict or a Tuple lies in an encoded observation, and what kind of numbers it holds."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.fields import FieldBox
from argmax.envs.encoding.observations import ObservationEncoding, is_pixels, layout_of
from argmax.envs.encoding.spaces import Space, leaves

SMALLEST_IMAGE = 3  # the fewest pixels on an image's side, which is the size of a convolution's window


@dataclass(frozen=True)
class Part:
    """One part of an observation, such as an entry of a Dict, and where its numbers lie once flattened.

    Attributes:
        name: The part's key in a Dict or its index in a Tuple. A nested part's path is joined by dots.
        start: The index of the part's first number in the flattened observation.
        flattened_from: The shape that the part had before flattening, which gives the order of its numbers.
        shape: The shape in which a network takes the part. An image's is (channel, y, x).
        channels_last: Whether `flattened_from` has an image's channels last.
        byte_scale: The factor by which a part of bytes or bits is scaled. None for any other part.
        is_quantity: Whether the numbers are magnitudes. False for bits and one-hot vectors, which need no normalizing.
    """

    name: Any
    start: int
    flattened_from: tuple[int, ...]
    shape: tuple[int, ...]
    channels_last: bool
    byte_scale: float | None
    is_quantity: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> slice:
        """The slice of a flattened observation that holds this part."""
        return slice(self.start, self.start + self.size)

    @property
    def is_image(self) -> bool:
        """Whether the part has the shape (channel, y, x), and is large enough for a convolution."""
        return len(self.shape) == 3 and min(self.shape[1:]) >= SMALLEST_IMAGE


def has_image(encoding: ObservationEncoding) -> bool:
    """Whether the observation is an image, or has one among its parts."""
    return any(part.is_image for part in parts_of(encoding))


def parts_of(encoding: ObservationEncoding) -> tuple[Part, ...]:
    """The parts of an encoded observation, in order. Only Dicts, Tuples and tables with categories have several."""
    if isinstance(encoding.inner, FieldBox) and any(field.categories for field in encoding.inner.fields):
        starts = itertools.accumulate((field.width for field in encoding.inner.fields), initial=0)
        return tuple(
            Part(field.name, start, (field.width,), (field.width,), False, None, is_quantity=not field.categories)
            for field, start in zip(encoding.inner.fields, starts, strict=False)
        )
    if not isinstance(encoding.inner, spaces.Dict | spaces.Tuple):
        return (_part(encoding.only_key, 0, encoding.inner, encoding.shape, encoding.shape, False),)
    parts = []
    start = 0
    for path, space in leaves(encoding.inner, () if encoding.only_key is None else (encoding.only_key,)):
        name = path[0] if len(path) == 1 else ".".join(map(str, path))
        if isinstance(space, spaces.Box | spaces.MultiBinary):
            parts.append(_part(name, start, space, space.shape or (1,), *layout_of(space.shape, encoding.history)))
        else:
            one_hot = (spaces.flatdim(space),)
            parts.append(_part(name, start, space, one_hot, one_hot, False))
        start += parts[-1].size
    return tuple(parts)


def first_image(encoding: ObservationEncoding) -> Part | None:
    """The observation's first part with the shape (channel, y, x), however small, or None."""
    return next((part for part in parts_of(encoding) if len(part.shape) == 3), None)


def _part(
    name: Any, start: int, space: Space, flattened_from: tuple[int, ...], shape: tuple[int, ...], channels_last: bool
) -> Part:
    is_bits = isinstance(space, spaces.MultiBinary) or space.dtype == np.bool_
    is_box = isinstance(space, spaces.Box)
    is_bytes = is_bits or (is_box and space.dtype == np.uint8)
    byte_scale = (1 / 255 if is_pixels(space) else 1.0) if is_bytes else None
    return Part(name, start, flattened_from, shape, channels_last, byte_scale, is_quantity=is_box and not is_bits)
