"""What an engine does: run a network and its target copy, and train the first."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from argmax.engine.arrays import Array, Link, State, to_numpy
from argmax.engine.devices import Device
from argmax.engine.links import assign, get_weights, persistents, set_weights
from argmax.engine.optimizers import OptimizerSettings
from argmax.engine.schedules import Schedule

T = TypeVar("T")

Inference = Callable[[], Array]
"""Runs a link, in test mode, on whatever its input arrays now hold. The result is valid until the next call."""


class Training(Protocol):
    """Runs the online link, in training mode, on whatever its input arrays now hold."""

    def forward(self) -> Array: ...

    def backward(self, gradient: Array) -> None:
        """Set the parameters' gradients, given that of the latest output."""


class Engine(ABC):
    name: str

    def __init__(self, link: Link, device: Device, optimizer: OptimizerSettings, rate: Schedule, seed: int) -> None:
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
    def gradient_norm(self) -> float:
        """Of the latest step, before clipping."""

    @abstractmethod
    def _blend_target(self, tau: float) -> None: ...

    @abstractmethod
    def _moments(self, parameter: Any) -> Mapping[str, Array]:
        """The optimizer's own arrays for one parameter."""

    @abstractmethod
    def _get_updates(self) -> int: ...

    @abstractmethod
    def _set_updates(self, count: int) -> None: ...

    def get_state(self) -> State:
        """The same for every engine and device, so that a run can move between them."""
        return {
            "online": get_weights(self.online),
            "target": get_weights(self.target),
            "moments": {name: to_numpy(array) for name, array in self._named_moments().items()},
            "updates": self._get_updates(),
            "random": self.random.state,
        }

    def set_state(self, state: State) -> None:
        set_weights(self.online, state["online"])
        set_weights(self.target, state["target"])
        for name, array in self._named_moments().items():
            array[...] = self.device.xp.asarray(state["moments"][name])
        self._set_updates(state["updates"])
        self.random.state = state["random"]

    def _named_moments(self) -> dict[str, Array]:
        return {
            f"{name}{path}": array
            for path, parameter in self.online.namedparams(include_uninit=False)
            for name, array in self._moments(parameter).items()
        }

    def sync_target(self, tau: float = 1.0) -> None:
        """Move the target's parameters a share `tau` of the way to the online ones, and copy the persistent values."""
        self._blend_target(tau)
        for target, source in self._persistents:
            assign(*target, getattr(*source))

    def run_passes(self, passes: Sequence[Callable[[], T]]) -> list[T]:
        """Forward passes, with the results that they give in that order."""
        return [forward() for forward in passes]

    def capture(self, work: Callable[[], T]) -> Callable[[], T]:
        """`Device.capture`, unless the engine is plain Chainer."""
        return self.device.capture(work) if self.name == "compiled" else work

    def adopt_changes(self) -> None:  # noqa: B027
        """Call after a user's code has run: it may have given a parameter a new array."""
