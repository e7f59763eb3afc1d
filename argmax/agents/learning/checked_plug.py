"""Wraps a user's target, loss, augmentation or priority, so that a result of the wrong shape gets a clear error."""

from typing import Any

import numpy as np

from argmax.agents.learning.nets import Nets
from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.errors import ArgmaxError
from argmax.plugs.checks import described_result, note_culprit


class CheckedPlug:
    """Wraps a user's target, loss or other function in the update, and checks its result's shape when its Python runs.

    Args:
        shape: The shape that the result must have. None stands for the shape of the function's last argument.
    """

    def __init__(self, key: str, plug: Any, shape: tuple[int, ...] | None) -> None:
        self.key = key
        self.plug = plug
        self._shape = shape

    def __call__(self, nets: Nets, *arguments: Any) -> Variable:
        return self.checked(self.call(nets, *arguments), self._shape or arguments[-1].shape)

    def call(self, nets: Nets, *arguments: Any) -> Any:
        """The plug's result as it is. What the plug logs or raises meanwhile is put down to it."""
        outer = nets.caller
        nets.caller = self.key.split(".", 2)[-1]  # `target` for agent.target, and NAME for agent.losses.NAME
        try:
            return self.plug(nets, *arguments)
        except Exception as error:
            note_culprit(error, self.key)
            raise
        finally:
            nets.caller = outer

    def checked(self, result: Any, shape: tuple[int, ...]) -> Variable:
        """A result of the plug as a float32 variable. It is an error unless it has this shape."""
        if getattr(result, "shape", None) != shape:
            hint = "" if self._shape is None else ", with one value for each sample and no mean over the batch"
            if len(shape) > 1 and self._shape:
                hint = ", since this head learns several numbers for each action. The networks' `.backup` gives one"
            raise ArgmaxError(
                f"{self.key} should give a variable of shape {shape}{hint}. It gave {described_result(result)}."
            )
        result = chainer.as_variable(result)
        return result if result.dtype == np.float32 else F.cast(result, np.float32)
