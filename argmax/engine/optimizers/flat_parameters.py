"""Parameters moved into one flat array, so that the optimizer is one pass over memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.devices import Device
from argmax.engine.plan.rules.layers import storage_order

ALIGNMENT = 64  # elements: 256 bytes suit both a CPU's vectors and cuBLAS
BLOCK = 4096  # the flat array is a whole number of these, the unit in which the gradient's norm is summed


def why_not_flat(parameters: Sequence[Any]) -> str | None:
    """What keeps these parameters out of one flat array, if anything does."""
    if any(parameter.dtype != np.float32 for parameter in parameters):
        return "some of its parameters are not float32"
    if len({id(parameter.array) for parameter in parameters}) < len(parameters):
        return "two of its parameters share one array"
    return None


class FlatParameters:
    """Each parameter's array becomes a view of `flat`, with the shape that Chainer expects."""

    def __init__(self, parameters: Sequence[Any], device: Device) -> None:
        self._device = device
        self._starts: dict[int, int] = {}
        size = 0
        for parameter in parameters:
            self._starts[id(parameter)] = size
            size += math.ceil(parameter.size / ALIGNMENT) * ALIGNMENT
        self.flat = device.zeros((max(math.ceil(size / BLOCK), 1) * BLOCK,))
        for parameter in parameters:
            view = self.view(self.flat, parameter)
            view[...] = parameter.array
            parameter.array = view
        self._arrays = [parameter.array for parameter in parameters]

    def holds(self, parameters: Sequence[Any]) -> bool:
        """Whether these are just the parameters in it, and still have their views."""
        return [id(parameter.array) for parameter in parameters] == [id(array) for array in self._arrays]

    def start(self, parameter: Any) -> int:
        return self._starts[id(parameter)]

    def view(self, flat: Array, parameter: Any) -> Array:
        """The part of `flat`, or of any array like it, that belongs to a parameter."""
        part = flat[self.start(parameter) :][: parameter.size]
        order = storage_order(parameter.shape, self._device.skips_zeros)
        stored = part.reshape([parameter.shape[axis] for axis in order])
        return stored.transpose([order.index(axis) for axis in range(len(order))])


def flattened(parameters: Sequence[Any], device: Device, earlier: FlatParameters | None) -> FlatParameters | None:
    """The parameters in a flat array: `earlier` if that still holds them, and None if they cannot be."""
    if earlier and earlier.holds(parameters):
        return earlier
    return None if why_not_flat(parameters) else FlatParameters(parameters, device)
