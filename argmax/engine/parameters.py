"""A link's parameters, moved into one flat array so that the optimizer is one pass over memory."""

import math
from typing import Any

from argmax.engine.arrays import Array, Link
from argmax.engine.devices import Device
from argmax.engine.links import holdings
from argmax.engine.plan.rules.layers import storage_order

ALIGNMENT = 64  # elements: 256 bytes suit both a CPU's vectors and cuBLAS
BLOCK = 4096  # the flat array is a whole number of these, the unit in which the gradient's norm is summed


class FlatParameters:
    """Each parameter's array becomes a view of `flat`, with the shape that Chainer expects."""

    def __init__(self, link: Link, device: Device) -> None:
        self._device = device
        self.parameters = list({id(parameter): parameter for parameter in link.params(False)}.values())
        self._starts, size = {}, 0
        for parameter in self.parameters:
            self._starts[id(parameter)] = size
            size += math.ceil(parameter.size / ALIGNMENT) * ALIGNMENT
        self.flat = device.zeros((max(math.ceil(size / BLOCK), 1) * BLOCK,))
        for parameter in self.parameters:
            view = self.view(self.flat, parameter)
            view[...] = parameter.array
            parameter.array = view
        held = ((owner, name, getattr(owner, name)) for owner, name in holdings(link).values())
        self._arrays = [entry for entry in held if isinstance(entry[2], device.xp.ndarray)]

    def view(self, flat: Array, parameter: Any) -> Array:
        """The part of `flat`, or of any array like it, that belongs to a parameter."""
        start = self._starts[id(parameter)]
        part = flat[start : start + parameter.size]
        order = storage_order(parameter.shape, self._device.skips_zeros)
        stored = part.reshape([parameter.shape[axis] for axis in order])
        return stored.transpose([order.index(axis) for axis in range(len(order))])

    def adopt_changes(self) -> None:
        """After `link.W.array = new`, take the new values and put the view back."""
        for owner, name, ours in self._arrays:
            if (theirs := getattr(owner, name)) is not ours:
                ours[...] = self._device.xp.asarray(theirs)
                setattr(owner, name, ours)
