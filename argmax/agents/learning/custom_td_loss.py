"""`agent.loss`: a user's function of `(output, actions, targets)`, in the place of the head's TD loss."""

from collections.abc import Callable
from typing import Any

import numpy as np

from argmax.agents.heads.action_values import ActionValues
from argmax.engine.arrays import Array, to_numpy
from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.engine.devices import Device
from argmax.engine.frontend.functions import Opaque
from argmax.engine.guards.guard import Guard
from argmax.engine.guards.purity import is_pure
from argmax.engine.programs import Program
from argmax.engine.verification.probing import probe
from argmax.errors import ArgmaxError
from argmax.plugs import slots

KEY = slots.TD_LOSS.key
# With these names, a function could tell a variable from an array, or take the array out of it.
RAW_ACCESS = frozenset({"array", "data", "item", "isinstance", "type", "hasattr"})


class CustomTdLoss:
    """A user's TD loss from `agent.loss`, which is compiled into the update where that is safe.

    The function is promised raw arrays for `actions` and `targets`, and one call for each update. So it runs in Python
    in the middle of the plan, unless it could not tell the difference: if it is pure, and works just as well on
    variables, whose values it cannot see, then it is compiled with the rest of the update.

    Attributes:
        opaque: Holds the function if it runs in Python, and is empty if it is compiled.
        guard: Watches what the compiled function reads. After any change there, the function runs in Python.
    """

    def __init__(self, function: Callable[..., Variable], output_shape: tuple[int, ...], device: Device) -> None:
        self._function = function
        with device:
            is_compiled = is_pure(function) and self._works_on_variables(output_shape, device)
        self.opaque: list[Any] = [] if is_compiled else [function]
        self.guard = Guard(lambda: [] if self.opaque else [function], on_edit=lambda: self.opaque.append(function))

    def __call__(self, values: ActionValues, actions: Variable, targets: Variable) -> Variable:
        targets = values.head.to_prediction_space(targets)
        if self.opaque:
            loss: Variable = Opaque(self._checked, _stand_in, KEY).apply((values.output, actions, targets))[0]
            return loss
        return self._checked(values.output, actions, targets)

    def _works_on_variables(self, output_shape: tuple[int, ...], device: Device) -> bool:
        """Whether the user's function gives the same loss on variables as on arrays, and never reads their values.

        Raises ArgmaxError if the function's result has the wrong form.
        """
        size, count, *atoms = output_shape
        random = np.random.default_rng(0)
        output = device.xp.asarray(random.standard_normal(output_shape, np.float32))
        actions = device.xp.asarray(random.integers(count, size=size, dtype=np.int32))
        targets = device.xp.asarray(random.random((size, *atoms), np.float32))

        def loss(output: Variable, actions: Variable | Array, targets: Variable | Array) -> dict[str, Variable]:
            with chainer.using_config("train", True), chainer.force_backprop_mode():
                return {"loss": self._checked(chainer.Variable(output.array), actions, targets)}

        inputs = {"output": output, "actions": actions, "targets": targets}
        program = Program(loss, inputs, [Guard(lambda: [self._function])], limits={"actions": count})
        try:
            with program.trial():
                expected = to_numpy(loss(chainer.Variable(output), actions, targets)["loss"].array)
        except ArgmaxError:
            raise
        except Exception:  # it may need what does not exist yet. A real mistake shows at the first update
            return False
        try:
            with program.trial():
                is_same = np.allclose(to_numpy(program()["loss"].array), expected)
            return is_same and is_pure(self._function, avoiding=RAW_ACCESS) and bool(probe(program))
        except Exception:
            return False

    def _checked(self, output: Variable, actions: Variable | Array, targets: Variable | Array) -> Variable:
        loss = self._function(output, actions, targets)
        if not isinstance(loss, chainer.Variable) or loss.shape != actions.shape:
            found = f"{type(loss).__name__} of shape {getattr(loss, 'shape', ())}"
            raise ArgmaxError(f"{KEY} should give a chainer.Variable of shape {actions.shape}, not a {found}.")
        if loss.creator_node is None or not loss.requires_grad:
            raise ArgmaxError(f"{KEY} gives no gradient: compute it from its first argument, with chainer.functions.")
        return loss if loss.dtype == output.dtype else F.cast(loss, output.dtype)


def _stand_in(output: Variable, actions: Array, targets: Array) -> Variable:
    return F.mean(F.reshape(output, (len(output), -1)), axis=1)
