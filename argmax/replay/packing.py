"""Lets a replay keep the images within a Dict or a Tuple as bytes, though networks take them as part of a float vector.

A packed observation has a record for each step of its history, so that neighbouring steps can share records. A record
has the parts that are floats, and then those that are bytes.
"""

from dataclasses import dataclass

import numpy as np

from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.parts import Part, parts_of
from argmax.envs.encoding.spaces import leaves
from argmax.errors import ArgmaxError

FLOAT_BYTES = 4


@dataclass(frozen=True)
class Packing:
    """How one space's observations are packed.

    Attributes:
        places: Each part, with its place in a record: counted in bytes for bytes, and in floats for floats.
    """

    places: tuple[tuple[Part, slice], ...]
    records: int
    record_bytes: int

    @staticmethod
    def of(encoding: ObservationEncoding) -> "Packing | None":
        """None where there is nothing to gain."""
        parts = parts_of(encoding)
        if len(parts) == 1 or all(part.byte_scale is None for part in parts):
            return None
        is_stacked = all(space.shape[:1] == (encoding.history,) for _, space in leaves(encoding.inner))
        records = encoding.history if is_stacked else 1
        places, used = {}, 0
        for part in sorted(parts, key=lambda part: part.byte_scale is not None):
            width, count = FLOAT_BYTES if part.byte_scale is None else 1, part.size // records
            places[part] = slice(used // width, used // width + count)
            used += count * width
        return Packing(tuple((part, places[part]) for part in parts), records, used + -used % FLOAT_BYTES)

    @property
    def shape(self) -> tuple[int, int]:
        return self.records, self.record_bytes

    def pack(self, observations: np.ndarray) -> np.ndarray:
        """From (batch, numbers) floats to (batch, records, bytes)."""
        packed = np.zeros((len(observations), *self.shape), np.uint8)
        for part, place in self.places:
            values = observations[:, part.span].reshape(len(observations), self.records, -1)
            if part.byte_scale is None:
                packed.view(np.float32)[..., place] = values
            else:
                packed[..., place] = np.rint(values / np.float32(part.byte_scale))
        return packed

    def require_bytes(self, observations: np.ndarray) -> None:
        """For encoded observations that come from a file."""
        for part, _ in self.places:
            if part.byte_scale is None:
                continue
            values = observations[:, part.span] / np.float32(part.byte_scale)
            if not np.allclose(values, np.rint(values).clip(0, 255), rtol=0, atol=0.01):
                raise ArgmaxError(
                    f"in the demonstrations' observations, the part {part.name!r} should hold bytes"
                    f"{'' if part.byte_scale == 1 else ' divided by 255'}."
                )
