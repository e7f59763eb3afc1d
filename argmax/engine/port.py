"""`Port`: lets compiled code on any device read and write some of the host's arrays."""

import itertools
from collections.abc import Sequence

import numpy as np

from argmax.engine.arrays import Array, to_numpy
from argmax.engine.devices import Device

ALIGNMENT = 256  # each array in a block starts at a multiple of this many bytes


class Port:
    """Gives dense arrays on the host a twin on a device. On the CPU, an array is its own twin.

    On a GPU, all the `inputs` go up in one copy from page-locked memory, and all the `outputs` come down in another.
    """

    def __init__(self, device: Device, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        self.copies = device.xp is not np
        self._device = device
        self._inputs = list({id(array): array for array in inputs}.values())
        self._outputs = outputs
        arrays = [*self._inputs, *outputs]
        twins = arrays
        if self.copies:
            self._up = device.mirror((_starts(self._inputs)[-1],), np.uint8)
            self._down = device.zeros((_starts(outputs)[-1],), np.uint8)
            self._staged = _carve(self._up.host(), self._inputs)
            twins = _carve(self._up.array, self._inputs) + _carve(self._down, outputs)
        self._twins = dict(zip(map(id, arrays), twins, strict=True))

    def __getitem__(self, array: np.ndarray) -> Array:
        """The twin of one of the inputs or outputs."""
        return self._twins[id(array)]

    def upload(self) -> None:
        """Start copying the inputs to their twins. Call it only if the port `copies`."""
        with self._device:
            self._up.host()  # waits until the last upload has left the buffer
            for staged, array in zip(self._staged, self._inputs, strict=True):
                staged[...] = array
            self._up.upload()

    def download(self) -> None:
        """Wait for the device, and copy the twins of the outputs to those. Call it only if the port `copies`."""
        with self._device:
            block = to_numpy(self._down)
        for array, values in zip(self._outputs, _carve(block, self._outputs), strict=True):
            array[...] = values


def _starts(arrays: Sequence[np.ndarray]) -> list[int]:
    """Where each array starts in a block of them all, and then the block's size."""
    return list(itertools.accumulate((array.nbytes + -array.nbytes % ALIGNMENT for array in arrays), initial=0))


def _carve(block: Array, like: Sequence[np.ndarray]) -> list[Array]:
    """Views of a block of bytes, with the shapes and types of the arrays `like`."""
    pairs = zip(_starts(like), like, strict=False)
    return [block[start : start + array.nbytes].view(array.dtype).reshape(array.shape) for start, array in pairs]
