"""The types that all lowering rules share."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from argmax.engine.plan.views import View

Backward: TypeAlias = Callable[..., Sequence[View | None]]
"""A function that emits a node's backward pass: given each output's gradient, it returns each input's.

Gradients that nothing needs are removed later, as dead code.
"""

Lowered: TypeAlias = tuple[View | list[View], Backward]
"""What a rule returns: the view of each of the node's outputs, and the function that emits its backward pass."""

Rule: TypeAlias = Callable[..., Lowered | None]
"""A function that emits a node's forward pass, called as `rule(plan, function node, first output's shape, *inputs)`.

A rule returns None for options that it does not cover. Arrays that the function node has as attributes have become
views. By convention, rules call the function node `f`, its input `x`, its output `y`, and the output's gradient `g`.
"""


def no_gradient(*gradients: View | None) -> list[View | None]:
    """The backward pass of a function through which no gradient flows, such as a piecewise constant one."""
    return []
