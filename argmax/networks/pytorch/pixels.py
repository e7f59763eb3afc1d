"""Finds out whether a module expects pixels from 0 to 255, so that no image is scaled twice."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from argmax.networks.graphs.graph import Node, leaves
from argmax.networks.pytorch.nodes import value_of, values_in
from argmax.networks.pytorch.tensors import TensorTable

SMALLEST_DIVISOR = 30  # bytes are divided by 255, 128 or a deviation near 58, and scaled pixels by far less
BYTE_RANGES = (255, 127.5)  # a division by one of these is meant for bytes, whatever was done to them before
_KEEP_VALUES = {
    *("alias", "detach", "reshape", "permute", "transpose", "movedim", "expand", "repeat", "flip", "pad"),
    *("slice", "narrow", "select", "split", "chunk", "unbind", "getitem", "cat", "stack", "index", "index_select"),
}
_SHIFTS = {"add", "sub", "rsub"}
_KEEP_SCALE = {*_SHIFTS, "mean", "clamp", "avg_pool2d", "max_pool2d", "adaptive_avg_pool2d"}
_TAKE_WHOLE_NUMBERS = {"trunc", "embedding", "one_hot", "floor_divide", "remainder"}
_LOOKUPS = {"index", "index_select", "gather"}  # whose arguments after the first are indices
_COMPARISONS = {"eq", "ne", "gt", "ge", "lt", "le"}


class Reading(NamedTuple):
    """What a module does with one of its inputs before any layer.

    Attributes:
        scales: Whether it divides the numbers as it would divide bytes.
        shifts: Whether it adds or subtracts a number that only suits bytes, as in `x - 128`.
        as_codes: Whether it takes them for whole numbers, as in an embedding or a comparison with 2.
        divisions: The indices of the nodes that divide by 255, if nothing else reads the input.
    """

    scales: bool
    shifts: bool
    as_codes: bool
    divisions: list[int]


def reading_of(value: int, nodes: Sequence[Node], table: TensorTable) -> Reading:
    """Follow the input with the number `value` through the nodes that only rearrange, shift or multiply it."""
    gains = {value: 1.0}  # by the number of each result that the input reaches so
    unchanged = {value}
    scales = False
    shifts = False
    as_codes = False
    divisions = []
    has_other_readers = False
    for index, node in enumerate(nodes):
        taken = [number for number in values_in(node) if number in gains]
        if not taken:
            continue
        gain = gains[taken[0]]
        factor = _factor(node, nodes, table)
        if node.operator in _LOOKUPS:
            as_codes = as_codes or any(gains.get(value_of(x) or 0) == 1 for x in leaves(node.arguments[1:]))
        if node.operator in _KEEP_VALUES | _KEEP_SCALE or factor:
            gains[index + 1] = gain * (factor or 1.0)
            scales = scales or gains[index + 1] <= 1 / SMALLEST_DIVISOR
            if node.operator in _SHIFTS and gain == 1:
                shifts = shifts or any((_size(x, nodes, table) or 0) >= SMALLEST_DIVISOR for x in node.arguments[:2])
        elif gain == 1:
            is_compared = node.operator in _COMPARISONS and (_size(node.arguments[1], nodes, table) or 0) > 1
            as_codes = as_codes or is_compared or node.operator in _TAKE_WHOLE_NUMBERS
        if unchanged.isdisjoint(taken):
            continue
        if node.operator in _KEEP_VALUES - {"pad", "cat", "stack"}:
            unchanged.add(index + 1)
        elif [node.operator, *node.arguments[1:]] in (["div", 255], ["mul", 1 / 255]) and not node.options:
            divisions.append(index)
        else:
            has_other_readers = True
    scales = scales or _divides_by_byte_range(value, nodes, table)
    return Reading(scales, shifts, as_codes, [] if has_other_readers else divisions)


def _divides_by_byte_range(value: int, nodes: Sequence[Node], table: TensorTable) -> bool:
    """Whether an input is divided by one of `BYTE_RANGES` before any parameter meets it, as after a sum to grey.

    A division that only undoes a product, as in `(x * 255).round() / 255`, does not count.
    """
    gains = {value: 1.0}
    for number, node in enumerate(nodes, 1):
        taken = [gains[earlier] for earlier in values_in(node) if earlier in gains]
        tensors = [table.tensors[x["tensor"]] for x in leaves(node.arguments) if isinstance(x, dict) and "tensor" in x]
        if not taken or any(tensor.kind != "buffer" for tensor in tensors):
            continue
        factor = _factor(node, nodes, table) or 1.0
        gains[number] = max(taken) * factor
        is_range = any(math.isclose(factor * size, 1, rel_tol=1e-4) for size in BYTE_RANGES)
        if is_range and gains[number] <= 1 / SMALLEST_DIVISOR:
            return True
    return False


def _factor(node: Node, nodes: Sequence[Node], table: TensorTable) -> float | None:
    """About how much a node multiplies by, if it is a product with a constant or a division by one."""
    if node.operator not in ("mul", "div"):
        return None
    first, second = (_size(argument, nodes, table) for argument in node.arguments[:2])
    return first or second if node.operator == "mul" else second and 1 / second


def _size(argument: Any, nodes: Sequence[Node], table: TensorTable) -> float | None:
    """The mean size of a plain number or of a buffer's numbers. None if the argument is neither."""
    if isinstance(argument, int | float):
        return abs(argument)
    if number := value_of(argument):
        source = nodes[number - 1]
        return _size(source.arguments[0], nodes, table) if source.operator in _KEEP_VALUES else None
    if isinstance(argument, dict) and "tensor" in argument:
        tensor = table.tensors[argument["tensor"]]
        return None if tensor.kind == "learned" else float(np.abs(table.weights[tensor.path]).mean())
    return None
