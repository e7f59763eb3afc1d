"""A Chainer function with its inputs and all the state that it may touch: what the engine is asked to run."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import Variable, chainer
from argmax.engine.frontend.links import global_random, seeded_initializers
from argmax.engine.guards.guard import Guard
from argmax.engine.guards.snapshots import Snapshot
from argmax.engine.optimizers.optimizer import Optimizer

Function = Callable[..., Mapping[str, Variable]]
"""Takes a variable for each input, by name, and gives its outputs by name."""


@dataclass
class Program:
    function: Function
    inputs: Mapping[str, Array]  # the same arrays on every call, with new values
    guards: Sequence[Guard] = ()  # over the links and other objects that the function reads
    learn: Optimizer | None = None  # takes a step down the output `loss`, after each call
    limits: Mapping[str, int] = field(default_factory=dict)  # these inputs hold whole numbers from 0 to below this
    opaque: Collection[Any] = ()  # what the function calls only within `Opaque` nodes, which no graph can hold

    def __call__(self) -> Mapping[str, Variable]:
        """Call the function in plain Chainer: in training mode if something learns, and otherwise in test mode."""
        variables = {name: chainer.Variable(array, requires_grad=False) for name, array in self.inputs.items()}
        learns = self.learn is not None
        with chainer.using_config("train", learns), chainer.using_config("enable_backprop", learns):
            return self.function(**variables)

    @property
    def has_users_code(self) -> bool:
        return any(watch.snapshot.has_users_code for watch in self.guards)

    @property
    def reads_counters(self) -> bool:
        return any(watch.snapshot.has_counters for watch in self.guards)

    def check_guards(self) -> None:
        """Call it before a trial, which would otherwise undo them."""
        for watch in self.guards:
            watch.notice()

    def parameters(self) -> list[Any]:
        """All that it may read, whether they learn or not."""
        return [parameter for watch in self.guards for parameter in watch.snapshot.parameters]

    def state(self) -> list[Array]:
        """The arrays that it may read or write, other than its inputs."""
        arrays = {id(array): array for watch in self.guards for array in watch.snapshot.arrays}
        return [array for array in arrays.values() if _holds_state(array)]

    @contextlib.contextmanager
    def trial(self, seed: int = 0, more: Sequence[Array] = ()) -> Iterator[None]:
        """A block whose calls leave no mark on the inputs, the links, the optimizer, `more` or any random generator."""
        opaque = Snapshot(self.opaque)
        snapshots = [opaque, *(watch.snapshot for watch in self.guards)]
        arrays = [*self.inputs.values(), *self.state(), *filter(_holds_state, opaque.arrays), *more]
        arrays += self.learn.arrays() if self.learn else []
        copies = [array.copy(order="K") for array in arrays]
        try:
            with np.errstate(all="ignore"), global_random(np.random.PCG64(seed)):
                yield
        finally:
            for array, values in zip(arrays, copies, strict=True):
                array[...] = values
            for snapshot in snapshots:
                snapshot.restore()

    def initialize(self, random: np.random.BitGenerator, inputs: Mapping[str, Array] | None = None) -> None:
        """Give an array to each parameter whose size was left to the first call, which may be on other `inputs`."""
        waiting = [parameter for parameter in self.parameters() if parameter.array is None]
        if not waiting:
            return
        with self.trial(), seeded_initializers(random):
            for name, values in (inputs or {}).items():
                self.inputs[name][...] = values
            self()
            arrays = [parameter.array for parameter in waiting]
        for parameter, array in zip(waiting, arrays, strict=True):
            parameter.array = array
        self.check_guards()


def _holds_state(array: Array) -> bool:
    return array.dtype.kind in "biuf" and array.size > 0 and getattr(array.flags, "writeable", True)
