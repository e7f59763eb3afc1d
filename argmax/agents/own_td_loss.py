"""`agent.loss`: a user's function of `(output, actions, targets)`, in the place of the head's TD loss."""

from collections.abc import Callable
from typing import Any

import numpy as np

from argmax.agents.action_values import ActionValues
from argmax.engine.arrays import Array, Variable
from argmax.engine.chainer_loader import chainer
from argmax.engine.devices import Device
from argmax.engine.functions import Opaque
from argmax.engine.probing import probe
from argmax.engine.programs import Program
from argmax.engine.refusals import NotCompilableError, failures_as_reasons
from argmax.engine.watching import Watch
from argmax.errors import ArgmaxError

KEY = "agent.loss"


class OwnTdLoss:
    """The function gets `actions` and `targets` as raw arrays, and may do NumPy work on them or keep state.

    One that does neither is compiled with the rest of the update. Any other runs in Python in the middle of the plan.
    """

    def __init__(self, function: Callable[[Variable, Array, Array], Variable]) -> None:
        self.function = function
        self.opaque: list[Any] = []  # the function, if it has to run in Python

    def __call__(self, values: ActionValues, actions: Variable, targets: Variable) -> Variable:
        if self.opaque:
            return Opaque(self._checked, KEY).apply((values.output, actions, targets))[0]
        return self._checked(values.output, actions.array, targets.array)

    def decide(self, output_shape: tuple[int, ...], device: Device) -> None:
        """Find out whether the function can be compiled, for a network whose output has this shape."""
        size, count, *atoms = output_shape
        with device:
            inputs = {
                "output": device.zeros(output_shape),
                "actions": device.zeros((size,), np.int32),
                "targets": device.zeros((size, *atoms)),
            }

            def loss(output: Variable, actions: Variable, targets: Variable) -> dict[str, Variable]:
                with chainer.using_config("train", True), chainer.force_backprop_mode():
                    return {"loss": self.function(chainer.Variable(output.array), actions.array, targets.array)}

            try:
                with failures_as_reasons("it failed"):
                    probe(Program(loss, inputs, [Watch(lambda: [self.function])], limits={"actions": count}))
            except (NotCompilableError, ArgmaxError):  # a real mistake shows when it is tried on a plausible batch
                self.opaque = [self.function]

    def _checked(self, output: Variable, actions: Array, targets: Array) -> Variable:
        loss = self.function(output, actions, targets)
        if not isinstance(loss, chainer.Variable) or loss.shape != actions.shape:
            found = f"{type(loss).__name__} of shape {getattr(loss, 'shape', ())}"
            raise ArgmaxError(f"{KEY} should give a chainer.Variable of shape {actions.shape}, not a {found}.")
        if loss.creator_node is None or not loss.requires_grad:
            raise ArgmaxError(f"{KEY} gives no gradient: compute it from its first argument, with chainer.functions.")
        return loss if loss.dtype == output.dtype else chainer.functions.cast(loss, output.dtype)
