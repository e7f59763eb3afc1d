"""What a rule is."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from argmax.engine.plan.views import View

Backward: TypeAlias = Callable[..., Sequence[View | None]]
"""Takes a gradient for each output, and emits one for each input. Those that nothing needs are pruned later."""

Lowered: TypeAlias = tuple[View | list[View], Backward]

Rule: TypeAlias = Callable[..., Lowered | None]
"""`rule(plan, function, first output's shape, *inputs)` emits the forward pass.

It returns None for options that it lacks. Arrays that the function node has as attributes have become views.
"""


def no_gradient(*gradients: View | None) -> list[View | None]:
    """The backward pass of a function that is flat wherever it is smooth."""
    return []
