"""`agent.loss`: a user's function of `(output, actions, targets)`, in the place of the head's TD loss."""

from collections.abc import Callable
from typing import Any

import numpy as np

from argmax.agents.heads.action_values import ActionValues
from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.engine.devices import Device
from argmax.engine.frontend.functions import Opaque
from argmax.engine.guards.guard import Guard
from argmax.engine.not_compilable import NotCompilableError
from argmax.engine.programs import Program
from argmax.engine.verification.plan_check import trace_program
from argmax.errors import ArgmaxError
from argmax.plugs import slots

KEY = slots.TD_LOSS.key


class CustomTdLoss:
    """A user's TD loss from `agent.loss`, which is compiled into the update where that is safe.

    The function is promised raw arrays for `actions` and `targets`, and one call for each update. So it runs in Python
    in the middle of the compiled update, unless a trace shows that it could not tell the difference: that it changes
    nothing, and does with those arrays only what can be compiled.

    Attributes:
        opaque: Holds the function if it runs in Python, and is empty if it is compiled.
        guard: Watches what the compiled function reads. After any change there, the function runs in Python.
    """

    def __init__(self, function: Callable[..., Variable], output_shape: tuple[int, ...], device: Device) -> None:
        self._function = function
        with device:
            is_compiled = self._can_be_traced(output_shape, device)
        self.opaque: list[Any] = [] if is_compiled else [function]
        self.guard = Guard(lambda: [] if self.opaque else [function], on_edit=lambda: self.opaque.append(function))

    def __call__(self, values: ActionValues, actions: Variable, targets: Variable) -> Variable:
        targets = values.head.to_prediction_space(targets)
        if self.opaque:
            loss: Variable = Opaque(self._checked, _stand_in, KEY).apply((values.output, actions, targets))[0]
            return loss
        return self._checked(values.output, actions.array, targets.array)

    def _can_be_traced(self, output_shape: tuple[int, ...], device: Device) -> bool:
        """Whether the user's loss can be compiled and still behave the same. Finding out has no lasting effect.

        Raises ArgmaxError if the function's result has the wrong form.
        """
        size, count, *atoms = output_shape
        inputs = {
            "output": device.zeros(output_shape),
            "actions": device.zeros((size,), np.int32),
            "targets": device.zeros((size, *atoms)),
        }

        def loss(output: Variable, actions: Variable, targets: Variable) -> dict[str, Variable]:
            with chainer.using_config("train", True), chainer.force_backprop_mode():
                return {"loss": self._checked(chainer.Variable(output.array), actions.array, targets.array)}

        guard = Guard(lambda: [self._function])
        if guard.snapshot.has_counters:  # they change with each update
            return False
        try:
            trace_program(Program(loss, inputs, [guard], limits={"actions": count}))
        except NotCompilableError:  # it may also need what does not exist yet. A real mistake shows at the first update
            return False
        return True

    def _checked(self, output: Variable, actions: Array, targets: Array) -> Variable:
        loss = self._function(output, actions, targets)
        if not isinstance(loss, chainer.Variable) or loss.shape != actions.shape:
            found = f"{type(loss).__name__} of shape {getattr(loss, 'shape', ())}"
            raise ArgmaxError(f"{KEY} should give a chainer.Variable of shape {actions.shape}, not a {found}.")
        if loss.creator_node is None or not loss.requires_grad:
            raise ArgmaxError(f"{KEY} gives no gradient: compute it from its first argument, with chainer.functions.")
        return loss if loss.dtype == output.dtype else F.cast(loss, output.dtype)


def _stand_in(output: Variable, actions: Array, targets: Array) -> Variable:
    return F.mean(F.reshape(output, (len(output), -1)), axis=1)
