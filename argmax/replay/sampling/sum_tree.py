"""Priorities, in a tree whose every node is the sum of its children.

The functions that take a tree are parts of routines, as `engine/plan/translation.py` describes them.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.devices import Device
from argmax.engine.plan.routines import in_parallel

FAN = 8  # children of a node: one cache line of them


class Level(NamedTuple):
    children: Array
    parents: Array
    span: int  # the leaves below each of the children


class SumTree:
    """A node is summed afresh whenever a child changes, so no rounding builds up."""

    def __init__(self, leaves: int, device: Device) -> None:
        sizes = [math.ceil(leaves / FAN) * FAN]
        while sizes[-1] > FAN:
            sizes.append(math.ceil(sizes[-1] / FAN**2) * FAN)
        arrays = [device.zeros((size,), np.float64) for size in (*sizes, 1)]
        self.leaves = arrays[0][:leaves]
        self.root = arrays[-1]
        self.upwards = [Level(arrays[number], arrays[number + 1], FAN**number) for number in range(len(sizes))]
        self.downwards = self.upwards[::-1]
        self._xp = device.xp

    def set_all(self, values: np.ndarray) -> None:
        """It adds in the same order as `update_parents`, so that a resumed run has the very same sums."""
        self.leaves[...] = self._xp.asarray(np.asarray(values, np.float64))
        for level in self.upwards:
            families = level.children.reshape(-1, FAN)
            level.parents[: len(families)] = sum(families[:, place] for place in range(FAN))


def update_parents(tree: SumTree, count: int, leaf_of: Callable[[Any, int], int], owner: Any) -> None:
    """Sum afresh the nodes above `count` leaves, which are `leaf_of(owner, n)`. Threads that share a node agree."""
    for level in tree.upwards:
        for n in in_parallel(count):
            family = leaf_of(owner, n) // (level.span * FAN)
            level.parents[family] = _sum_of_first(level, family, FAN)


def sum_before(tree: SumTree, leaf: int) -> float:
    total = 0.0
    for level in tree.upwards:
        total += _sum_of_first(level, leaf // (level.span * FAN), leaf // level.span % FAN)
    return total


def find(tree: SumTree, mass: float) -> int:
    """The leaf in which the running sum passes `mass`. If rounding carries it past them all, the last that is not 0."""
    node = 0
    for level in tree.downwards:
        first = node * FAN
        node = first
        before = 0.0
        running = 0.0
        for place in range(FAN):
            is_reached = level.children[first + place] > 0 and running <= mass
            node = first + place if is_reached else node
            before = running if is_reached else before
            running += level.children[first + place]
        mass -= before
    return node


def _sum_of_first(level: Level, family: int, count: int) -> float:
    total = 0.0
    for place in range(count):
        total += level.children[family * FAN + place]
    return total
