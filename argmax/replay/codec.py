"""Converts observations to the form that a replay stores, and from that form to the floats that a network takes."""

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Variable
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.parts import Part, parts_of
from argmax.envs.encoding.spaces import leaves
from argmax.errors import ArgmaxError
from argmax.networks.layers.normalization import as_float

FLOAT_BYTES = 4


class ObservationCodec:
    """Packs observations for a replay, and unpacks them for a network. This base class stores them unchanged.

    Attributes:
        encoding: The encoding of the observations that it packs.
        shape: The shape of one stored observation.
        dtype: The type of a stored observation's elements.
        frames: How many frames a stored observation has. The next observation repeats all of them but the oldest.
        packs: Whether `pack` changes an observation's bytes.
    """

    packs = False

    def __init__(self, encoding: ObservationEncoding) -> None:
        self.encoding = encoding
        self.shape = encoding.shape
        self.dtype = encoding.dtype
        self.frames = encoding.frames
        self._scale = encoding.scale

    def pack(self, observations: np.ndarray) -> np.ndarray:
        """Turn a batch of encoded observations into their stored form."""
        return observations

    def require_lossless(self, observations: np.ndarray) -> None:
        """Refuse encoded observations from a file if `pack` would change their values."""

    def part_of(self, stored: np.ndarray, part: Part) -> np.ndarray:
        """A view of one part of stored Dict or Tuple observations, as (..., frames, numbers). Bytes are not scaled."""
        return stored[..., None, part.span]

    def views(self, stored: Array) -> list[Array]:
        """The arrays that `unpack` needs for a stored batch: the batch itself, and any view of it as another dtype.

        They share the batch's memory. Give each one to a compiled function as an input of its own.
        """
        return [stored]

    def unpack(self, views: list[Variable]) -> Variable:
        """Make the float32 batch that a network takes, from a variable for each array that `views` gave."""
        return as_float(views[0], self._scale)


class MixedCodec(ObservationCodec):
    """Stores the images in a Dict or Tuple observation as `uint8`, though networks take the whole as float32.

    An observation that stacks several frames is stored as one record for each frame, so that neighbouring observations
    can share records. A record holds that frame's float32 numbers, followed by its pixels.
    """

    packs = True

    def __init__(self, encoding: ObservationEncoding) -> None:
        super().__init__(encoding)
        parts = parts_of(encoding)
        is_stacked = all(space.shape[:1] == (encoding.history,) for _, space in leaves(encoding.inner))
        self.frames = encoding.history if is_stacked else 1
        places = {}  # each part's slice of a record, counted in elements of the part's own type
        used = 0
        for part in sorted(parts, key=lambda part: part.byte_scale is not None):
            width = FLOAT_BYTES if part.byte_scale is None else 1
            count = part.size // self.frames
            places[part] = slice(used // width, used // width + count)
            used += count * width
        self._places = {part: places[part] for part in parts}
        self.shape = (self.frames, used + -used % FLOAT_BYTES)
        self.dtype = np.dtype(np.uint8)

    def pack(self, observations: np.ndarray) -> np.ndarray:
        packed = np.zeros((len(observations), *self.shape), np.uint8)
        for part, place in self._places.items():
            values = observations[:, part.span].reshape(len(observations), self.frames, -1)
            if part.byte_scale is None:
                packed.view(np.float32)[..., place] = values
            else:
                packed[..., place] = np.rint(values / np.float32(part.byte_scale))
        return packed

    def require_lossless(self, observations: np.ndarray) -> None:
        for part in self._places:
            if part.byte_scale is None:
                continue
            values = observations[:, part.span] / np.float32(part.byte_scale)
            if not np.allclose(values, np.rint(values).clip(0, 255), rtol=0, atol=0.01):
                scaled = "" if part.byte_scale == 1 else " divided by 255"
                raise ArgmaxError(f"in the logged observations, the part {part.name!r} should hold bytes{scaled}.")

    def part_of(self, stored: np.ndarray, part: Part) -> np.ndarray:
        return (stored.view(np.float32) if part.byte_scale is None else stored)[..., self._places[part]]

    def views(self, stored: Array) -> list[Array]:
        return [stored, stored.view(np.float32)]

    def unpack(self, views: list[Variable]) -> Variable:
        as_bytes, as_floats = views
        parts = [
            as_floats[:, :, place] if part.byte_scale is None else as_float(as_bytes[:, :, place], part.byte_scale)
            for part, place in self._places.items()
        ]
        return F.concat([F.reshape(part, (len(part), -1)) for part in parts])


def codec_for(encoding: ObservationEncoding) -> ObservationCodec:
    """Choose the codec that stores observations of this encoding in the least memory."""
    parts = parts_of(encoding)
    has_bytes_among_parts = len(parts) > 1 and any(part.byte_scale is not None for part in parts)
    return MixedCodec(encoding) if has_bytes_among_parts else ObservationCodec(encoding)
