"""Parameters moved into one flat array, so that the optimizer is one pass over memory."""

import math
from collections.abc import Sequence

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import Parameter
from argmax.engine.devices import Device
from argmax.engine.plan.rules.layers import storage_order

ALIGNMENT = (
    64  # each parameter starts at a multiple of so many elements: 256 bytes suit both a CPU's vectors and cuBLAS
)
BLOCK = 4096  # elements in each partial sum of the gradient's norm; the flat array is a whole number of blocks


def why_not_flat(parameters: Sequence[Parameter]) -> str | None:
    """The reason why these parameters cannot share one flat array, or None if they can."""
    if any(parameter.dtype != np.float32 for parameter in parameters):
        return "some of its parameters are not float32"
    if len({id(parameter.array) for parameter in parameters}) < len(parameters):
        return "two of its parameters share one array"
    return None


class FlatParameters:
    """Moves parameters into one float32 array, `flat`. Each parameter's array becomes a view with the same shape.

    Attributes:
        used: How many elements of `flat` the parameters take, each rounded up to `ALIGNMENT`. The rest stay 0.
    """

    def __init__(self, parameters: Sequence[Parameter], device: Device) -> None:
        self._device = device
        self._offsets: dict[int, int] = {}
        size = 0
        for parameter in parameters:
            self._offsets[id(parameter)] = size
            size += math.ceil(parameter.size / ALIGNMENT) * ALIGNMENT
        self.used = size
        self.flat = device.zeros((max(math.ceil(size / BLOCK), 1) * BLOCK,))
        for parameter in parameters:
            view = self.view(self.flat, parameter)
            view[...] = parameter.array
            parameter.array = view
        self._arrays = [parameter.array for parameter in parameters]

    def holds(self, parameters: Sequence[Parameter]) -> bool:
        """Whether the flat array holds exactly these parameters, in this order, and each still uses its view."""
        return [id(parameter.array) for parameter in parameters] == [id(array) for array in self._arrays]

    def offset(self, parameter: Parameter) -> int:
        """The index in the flat array at which the parameter starts."""
        return self._offsets[id(parameter)]

    def view(self, flat: Array, parameter: Parameter) -> Array:
        """A parameter's part of `flat`, in the parameter's shape.

        `flat` is any array that is laid out like the flat weights, such as their gradients or moments.
        """
        part = flat[self.offset(parameter) :][: parameter.size]
        order = storage_order(parameter.shape, self._device.skips_zeros)
        stored = part.reshape([parameter.shape[axis] for axis in order])
        return stored.transpose([order.index(axis) for axis in range(len(order))])


def flattened(parameters: Sequence[Parameter], device: Device, earlier: FlatParameters | None) -> FlatParameters | None:
    """Move the parameters into one flat array, or reuse `earlier` if it still holds them. None if they cannot move."""
    if earlier and earlier.holds(parameters):
        return earlier
    return None if why_not_flat(parameters) else FlatParameters(parameters, device)
