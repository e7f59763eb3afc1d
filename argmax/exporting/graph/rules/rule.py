"""What all export rules share."""

from collections.abc import Callable
from typing import TypeAlias

from argmax.exporting.graph.tensors import Operand

ExportRule: TypeAlias = Callable[..., Operand]
"""A function that does the work of a Chainer function node, called as `rule(node, first output's shape, *inputs)`.

At least one of the inputs, or of the arrays among the node's attributes, is a tensor. Integers and booleans come as
float32, as in a plan. A rule gives its result, a list if there are several, or None for options that it does not cover.
"""
