"""A Chainer function with its inputs and all the state that it may touch: what the engine is asked to run."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from argmax.engine.arrays import Array, allocation
from argmax.engine.chainer_loader import Parameter, Variable, chainer
from argmax.engine.frontend.links import global_random, seeded_initializers
from argmax.engine.guards.guard import Guard
from argmax.engine.guards.snapshots import Snapshot
from argmax.engine.guards.statistics import Statistics
from argmax.engine.optimizers.optimizer import Optimizer

Function = Callable[..., Mapping[str, Variable]]
"""A Chainer function that takes a variable for each input, by name, and returns its outputs by name."""


@dataclass
class Program:
    """A Chainer function together with its input arrays, its guards and, if it learns, its optimizer.

    Attributes:
        function: The code to run.
        inputs: The function's arguments, by name. They are the same arrays on every call, with new values.
        guards: What detects a user's edits to the links and other objects that the function reads.
        optimizer: The optimizer that takes a step down the output `loss` after each call.
        limits: For inputs that hold whole numbers from 0 up, the exclusive upper bound, by the input's name.
        examples: For inputs on which not all numbers are valid, some valid rows to try, by the input's name.
        opaque: The code that the function calls only within `Opaque` nodes, which no CUDA graph can hold.
        keeps_statistics: The guard in whose arrays a user's code may keep running statistics and still be compiled.
    """

    function: Function
    inputs: Mapping[str, Array]
    guards: Sequence[Guard] = ()
    optimizer: Optimizer | None = None
    limits: Mapping[str, int] = field(default_factory=dict)
    examples: Mapping[str, np.ndarray] = field(default_factory=dict)
    opaque: Collection[object] = ()
    keeps_statistics: Guard | None = None

    def __call__(self) -> Mapping[str, Variable]:
        """Call the function in eager Chainer: in training mode if it has an optimizer, and otherwise in test mode."""
        variables = {name: chainer.Variable(array, requires_grad=False) for name, array in self.inputs.items()}
        learns = self.optimizer is not None
        with chainer.using_config("train", learns), chainer.using_config("enable_backprop", learns):
            return self.function(**variables)

    @property
    def has_user_code(self) -> bool:
        """Whether any class or function that a user wrote is among the Python objects that the program may read."""
        return any(guard.snapshot.has_user_code for guard in self.guards)

    @property
    def reads_counters(self) -> bool:
        """Whether a user's code in the program reads a counter, such as an agent's `updates`."""
        return any(guard.snapshot.has_counters for guard in self.guards)

    def check_guards(self) -> None:
        """Look for a user's edits to the links and other objects that the function reads.

        An edit that may make compiled code wrong increases its guard's `version`. Call this before a `trial`, which
        would otherwise undo the edits.
        """
        for guard in self.guards:
            guard.check()

    def parameters(self) -> list[Parameter]:
        """Every parameter that the function may read, whether or not it is trained."""
        return [parameter for guard in self.guards for parameter in guard.snapshot.parameters]

    def state(self) -> list[Array]:
        """The writable numeric arrays that the function may read or write, other than its inputs."""
        arrays = {id(array): array for guard in self.guards for array in guard.snapshot.arrays}
        return [array for array in arrays.values() if _holds_state(array)]

    def statistics(self) -> Statistics:
        """A new record of the arrays that the function may write. It leaves out weights, and other guards' arrays."""
        if self.keeps_statistics is None:
            return Statistics()
        others = [guard.snapshot for guard in self.guards if guard is not self.keeps_statistics]
        weights = [parameter.array for parameter in self.parameters() if parameter.array is not None]
        taken = {allocation(array) for array in (*weights, *(array for other in others for array in other.arrays))}
        arrays = filter(_holds_state, self.keeps_statistics.snapshot.arrays)
        return Statistics(array for array in arrays if allocation(array) not in taken)

    @contextlib.contextmanager
    def trial(self, seed: int = 0, extra_arrays: Sequence[Array] = ()) -> Iterator[None]:
        """A block in which the program can be called with no lasting effect.

        At its end the inputs, the links, the optimizer and `extra_arrays` are restored. Inside it, NumPy's global
        generator is replaced by one with this `seed`.
        """
        opaque = Snapshot(self.opaque)
        snapshots = [opaque, *(guard.snapshot for guard in self.guards)]
        arrays = [*self.inputs.values(), *self.state(), *filter(_holds_state, opaque.arrays), *extra_arrays]
        if self.optimizer:
            arrays += self.optimizer.arrays()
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
        """Initialize the parameters whose shapes were left to the first call, by calling the function in a trial.

        The initializers draw from `random`. The call is on the values in `inputs`, where those are given.
        """
        uninitialized = [parameter for parameter in self.parameters() if parameter.array is None]
        if not uninitialized:
            return
        with self.trial(), seeded_initializers(random):
            for name, values in (inputs or {}).items():
                self.inputs[name][...] = values
            self()
            arrays = [parameter.array for parameter in uninitialized]
        for parameter, array in zip(uninitialized, arrays, strict=True):
            parameter.array = array
        self.check_guards()


def _holds_state(array: Array) -> bool:
    return array.dtype.kind in "biuf" and array.size > 0 and getattr(array.flags, "writeable", True)
