"""Lowering rules, which write each Chainer function and its gradient as the engine's own operations."""

import numpy as np

from argmax.engine.frontend.trace import Node
from argmax.engine.plan.rules import (
    argmax_functions,
    einsum,
    elementwise,
    indexing,
    layers,
    normalizations,
    reductions,
    shapes,
)
from argmax.engine.plan.rules.rule import Rule

RULES: dict[str, Rule] = {
    name: rule
    for module in (einsum, elementwise, indexing, layers, normalizations, argmax_functions, reductions, shapes)
    for name, rule in module.RULES.items()
}
"""Every lowering rule, by the class name of the function node that it lowers."""

# A plan keeps its own integers and booleans as float32, which is exact for choices and indices but not for arithmetic.
_TAKE_INTEGERS = {
    *shapes.RULES,
    *indexing.RULES,
    "Cast",
    "Identity",
    "Where",
    "Stepwise",
    "ArgMax",
    "ArgMin",
    "SoftmaxCrossEntropy",
    "RandomRows",
}
_TAKE_A_COUNT = {"Random", "Scheduled", "Increment"}  # a count of calls is a float64


def rule_for(node: Node) -> Rule | None:
    """The rule that lowers a traced node, or None if the node has to run through Chainer."""
    is_known = type(node.function).__module__.startswith(("chainer.", "argmax."))  # not a user's class of the same name
    if not is_known or node.name not in RULES:
        return None
    for value in (*node.inputs, *node.held, *node.outputs):
        is_integer = value.dtype.kind in "biu"
        is_allowed = value.dtype == np.float32 or node.name in (_TAKE_INTEGERS if is_integer else _TAKE_A_COUNT)
        if not is_allowed or 0 in value.shape:
            return None
    if node.name in indexing.RULES and any(value.dtype.kind == "b" for value in node.held):  # the shape would vary
        return None
    if node.name == "ScatterAdd" and node.outputs[0].dtype != np.float32:
        return None
    return RULES[node.name]
