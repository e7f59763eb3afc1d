"""Moves the target network towards the online one, between updates or as a part of each."""

from collections.abc import Callable

import numpy as np

from argmax.engine.arrays import array_module, is_array
from argmax.engine.chainer_loader import Link, Parameter, chainer
from argmax.engine.devices import Device
from argmax.engine.frontend.functions import write
from argmax.engine.frontend.links import assign, distinct_parameters, persistent_locations
from argmax.engine.optimizers.flat_parameters import FlatParameters
from argmax.engine.plan.operations import Map
from argmax.engine.plan.views import View
from argmax.networks.layers.noisy import NoisyLinear


class TargetSync:
    """Moves a target's parameters a share `tau` of the way to the online ones, and copies the persistent values.

    Persistent values are a link's saved values that are not parameters, such as running statistics. Make a new
    `TargetSync` after any change to the links' structure.

    Args:
        flat_target: The target's parameters as one array, if they are laid out so.
        flat_online: Likewise the optimizer's parameters, among which the online network's come first.
    """

    def __init__(
        self,
        target: Link,
        online: Link,
        device: Device,
        flat_target: FlatParameters | None,
        flat_online: FlatParameters | None,
    ) -> None:
        self._target = target
        self._online = online
        self._device = device
        self._flat_target = flat_target
        self._flat_online = flat_online
        self._blends: dict[float, Callable[[], None]] = {}
        sources = persistent_locations(online)
        self._persistents = [(place, sources[path]) for path, place in persistent_locations(target).items()]

    def __call__(self, tau: float) -> None:
        """Sync now. Call inside `with device`."""
        if tau not in self._blends:
            self._blends[tau] = self._make_blend(tau)
        self._blends[tau]()
        for target, source in self._persistents:
            assign(*target, getattr(*source))

    def within_update(self, tau: float) -> None:
        """Sync with function nodes, which compile into the update."""
        with chainer.no_backprop_mode():
            for target, online in self._pairs():
                write(target.array, online if tau == 1 else target + (online - target) * tau)
            for (owner, name), source in self._persistents:
                array = getattr(owner, name)
                is_here = is_array(array) and array_module(array) is self._device.xp  # a loose array may not be
                if is_here and array.dtype == np.float32 and not isinstance(owner, NoisyLinear):
                    write(array, getattr(*source))

    def _pairs(self) -> list[tuple[Parameter, Parameter]]:
        return list(zip(distinct_parameters(self._target), distinct_parameters(self._online), strict=True))

    def _make_blend(self, tau: float) -> Callable[[], None]:
        pairs = self._pairs()
        if self._flat_target and self._flat_online:
            target = View.of(self._flat_target.flat)
            online = View.of(self._flat_online.flat)[: target.size]
            return self._device.load([Map.of((target, online if tau == 1 else target + tau * (online - target)))])

        def blend() -> None:
            for ours, theirs in pairs:
                ours.array[...] = theirs.array if tau == 1 else ours.array + tau * (theirs.array - ours.array)

        return blend
