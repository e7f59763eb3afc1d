"""The form in which a replay stores observations, and the way from there to the floats that a network takes."""

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Variable
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.parts import parts_of
from argmax.envs.encoding.spaces import leaves
from argmax.errors import ArgmaxError
from argmax.networks.layers.normalization import as_float

FLOAT_BYTES = 4


class ObservationCodec:
    """Stores observations just as they are encoded.

    Attributes:
        shape: Of one stored observation.
        dtype: Of stored observations.
        frames: Into how many frames a stored observation splits, of which the next one repeats all but the oldest.
    """

    def __init__(self, encoding: ObservationEncoding) -> None:
        self.shape = encoding.shape
        self.dtype = encoding.dtype
        self.frames = encoding.frames
        self._scale = encoding.scale

    def pack(self, observations: np.ndarray) -> np.ndarray:
        """Turn a batch of encoded observations into their stored form."""
        return observations

    def require_lossless(self, observations: np.ndarray) -> None:
        """Refuse encoded observations from a file if `pack` would change their values."""

    def views(self, stored: Array) -> list[Array]:
        """The arrays that a compiled function must be given in order to `unpack` a batch. They share its memory."""
        return [stored]

    def unpack(self, views: list[Variable]) -> Variable:
        """The float32 batch that a network takes, from variables for the `views` of a stored batch."""
        return as_float(views[0], self._scale)


class MixedCodec(ObservationCodec):
    """Stores the images within a Dict or a Tuple as bytes, though networks take them as part of a float vector.

    A stored observation has a record for each step of its history, so that neighbouring steps can share records. A
    record has the parts that are floats, and then those that are bytes.
    """

    def __init__(self, encoding: ObservationEncoding) -> None:
        super().__init__(encoding)
        parts = parts_of(encoding)
        is_stacked = all(space.shape[:1] == (encoding.history,) for _, space in leaves(encoding.inner))
        self.frames = encoding.history if is_stacked else 1
        places = {}  # within a record: counted in bytes for bytes, and in floats for floats
        used = 0
        for part in sorted(parts, key=lambda part: part.byte_scale is not None):
            width = FLOAT_BYTES if part.byte_scale is None else 1
            count = part.size // self.frames
            places[part] = slice(used // width, used // width + count)
            used += count * width
        self._places = [(part, places[part]) for part in parts]
        self.shape = (self.frames, used + -used % FLOAT_BYTES)
        self.dtype = np.dtype(np.uint8)

    def pack(self, observations: np.ndarray) -> np.ndarray:
        packed = np.zeros((len(observations), *self.shape), np.uint8)
        for part, place in self._places:
            values = observations[:, part.span].reshape(len(observations), self.frames, -1)
            if part.byte_scale is None:
                packed.view(np.float32)[..., place] = values
            else:
                packed[..., place] = np.rint(values / np.float32(part.byte_scale))
        return packed

    def require_lossless(self, observations: np.ndarray) -> None:
        for part, _ in self._places:
            if part.byte_scale is None:
                continue
            values = observations[:, part.span] / np.float32(part.byte_scale)
            if not np.allclose(values, np.rint(values).clip(0, 255), rtol=0, atol=0.01):
                scaled = "" if part.byte_scale == 1 else " divided by 255"
                raise ArgmaxError(f"in the logged observations, the part {part.name!r} should hold bytes{scaled}.")

    def views(self, stored: Array) -> list[Array]:
        return [stored, stored.view(np.float32)]

    def unpack(self, views: list[Variable]) -> Variable:
        as_bytes, as_floats = views
        parts = [
            as_floats[:, :, place] if part.byte_scale is None else as_float(as_bytes[:, :, place], part.byte_scale)
            for part, place in self._places
        ]
        return F.concat([F.reshape(part, (len(part), -1)) for part in parts])


def codec_for(encoding: ObservationEncoding) -> ObservationCodec:
    """The codec that stores these observations in the least room."""
    parts = parts_of(encoding)
    has_bytes_among_parts = len(parts) > 1 and any(part.byte_scale is not None for part in parts)
    return MixedCodec(encoding) if has_bytes_among_parts else ObservationCodec(encoding)
