"""What a rule is."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from argmax.engine.plan.views import View

Backward: TypeAlias = Callable[..., Sequence[View | None]]
"""Takes a gradient for each output, and emits one for each input. Those that nothing needs are pruned later."""

Lowered: TypeAlias = tuple[View | list[View], Backward]

Rule: TypeAlias = Callable[..., Lowered | None]
"""`rule(plan, function, output shape, *inputs)` emits the forward pass, or returns None for options that it lacks."""
