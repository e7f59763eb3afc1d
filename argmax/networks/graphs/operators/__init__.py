"""The operators of a graph, each written in those of Chainer's functions that the engine compiles.

They have the names and the arguments of PyTorch's ATen operators. Saved policies name them, so none may change its
meaning or go. Every tensor is float32: a mask has 0 and 1, and an index has whole numbers. An operator that takes no
tensor gives a NumPy array. One that does not cover its arguments raises an exception.
"""

from collections.abc import Callable
from typing import Any

from argmax.networks.graphs.operators import elementwise, images, layers, reductions, sequences, shapes

OPERATORS: dict[str, Callable[..., Any]] = {
    name: operator
    for module in (elementwise, images, layers, reductions, sequences, shapes)
    for name, operator in module.OPERATORS.items()
}
