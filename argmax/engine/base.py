"""What an engine does: run a network and its target copy, and train the first."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from argmax.engine.arrays import Array, Link
from argmax.engine.devices import Device
from argmax.engine.links import assign, persistents
from argmax.engine.optimizers import OptimizerSettings
from argmax.engine.plan.formulas import Term

Inference = Callable[[], Array]
"""Runs a link, in test mode, on whatever its input arrays now hold. The result is valid until the next call."""

RateSchedule = Callable[[Term], Term]
"""The learning rate, given the number of updates so far. Written with NumPy's ufuncs, it also runs on the device."""


class Training(Protocol):
    """Runs the online link, in training mode, on whatever its input arrays now hold."""

    def forward(self) -> Array: ...

    def backward(self, gradient: Array) -> None:
        """Set the parameters' gradients, given that of the latest output."""


class Engine(ABC):
    name: str

    def __init__(self, link: Link, device: Device, optimizer: OptimizerSettings, rate: RateSchedule, seed: int) -> None:
        self.device, self.optimizer, self.rate = device, optimizer, rate
        self.random = np.random.PCG64(seed)  # for dropout and its like
        link.cleargrads()
        link.to_device(device.chainer_name)
        self.online, self.target = link, link.copy(mode="copy")
        self._persistents = list(zip(persistents(self.target).values(), persistents(link).values(), strict=True))

    @abstractmethod
    def inference(self, link: Link, inputs: Sequence[Array]) -> Inference:
        """`link` is `online` or `target`."""

    @abstractmethod
    def training(self, inputs: Sequence[Array]) -> Training: ...

    @abstractmethod
    def step(self) -> None:
        """Clip the gradients and apply the optimizer."""

    @abstractmethod
    def _blend_target(self, tau: float) -> None: ...

    def sync_target(self, tau: float = 1.0) -> None:
        """Move the target's parameters a share `tau` of the way to the online ones, and copy the persistent values."""
        self._blend_target(tau)
        for target, source in self._persistents:
            assign(*target, getattr(*source))

    def adopt_changes(self) -> None:  # noqa: B027
        """Call after a user's code has run: it may have given a parameter a new array."""
