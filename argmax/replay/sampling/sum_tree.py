"""The sum tree of prioritized replay: its leaves are priorities, and every other node is the sum of its children.

The functions that take a tree are compiled into kernels, so they may use only what `engine/plan/translation.py` allows.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.devices import Device
from argmax.engine.plan.routines import in_parallel

FANOUT = 8  # the children of each node, which fill one cache line


class Level(NamedTuple):
    """Two neighbouring layers of a sum tree. Each of `parents` is the sum of `FANOUT` consecutive `children`."""

    children: Array
    parents: Array
    span: int  # the leaves below each of the children


class SumTree:
    """A tree of partial sums over priorities, for sampling a leaf in proportion to its priority.

    A node is summed afresh whenever a child changes, so no rounding error builds up.
    """

    def __init__(self, leaves: int, device: Device) -> None:
        sizes = [math.ceil(leaves / FANOUT) * FANOUT]
        while sizes[-1] > FANOUT:
            sizes.append(math.ceil(sizes[-1] / FANOUT**2) * FANOUT)
        arrays = [device.zeros((size,), np.float64) for size in (*sizes, 1)]
        self.leaves = arrays[0][:leaves]
        self.root = arrays[-1]
        self.upwards = [Level(arrays[number], arrays[number + 1], FANOUT**number) for number in range(len(sizes))]
        self.downwards = self.upwards[::-1]
        self._xp = device.xp

    def set_all(self, values: np.ndarray) -> None:
        """Set every leaf of the tree, and recompute all the sums.

        It adds in the same order as `update_parents`, so that a resumed run has the very same sums.
        """
        self.leaves[...] = self._xp.asarray(np.asarray(values, np.float64))
        for level in self.upwards:
            families = level.children.reshape(-1, FANOUT)
            level.parents[: len(families)] = sum(families[:, place] for place in range(FANOUT))


def update_parents(tree: SumTree, count: int, leaf_of: Callable[[Any, int], int], owner: Any) -> None:
    """Recompute the tree's sums above `count` changed leaves, of which leaf `n` is `leaf_of(owner, n)`.

    Threads that share a node write the same value to it.
    """
    for level in tree.upwards:
        for n in in_parallel(count):
            family = leaf_of(owner, n) // (level.span * FANOUT)
            level.parents[family] = _sum_of_first(level, family, FANOUT)


def sum_before(tree: SumTree, leaf: int) -> float:
    """The sum of the priorities of all the leaves before `leaf`."""
    total = 0.0
    for level in tree.upwards:
        total += _sum_of_first(level, leaf // (level.span * FANOUT), leaf // level.span % FANOUT)
    return total


def find(tree: SumTree, mass: float) -> int:
    """Find the leaf at which the running sum of the priorities passes `mass`.

    If rounding carries `mass` past the total, the result is the last leaf that is not 0.
    """
    node = 0
    for level in tree.downwards:
        first = node * FANOUT
        node = first
        before = 0.0
        running = 0.0
        for place in range(FANOUT):
            is_reached = level.children[first + place] > 0 and running <= mass
            node = first + place if is_reached else node
            before = running if is_reached else before
            running += level.children[first + place]
        mass -= before
    return node


def _sum_of_first(level: Level, family: int, count: int) -> float:
    """The sum of the first `count` children of one node of a sum tree: the one at index `family` in `level.parents`."""
    total = 0.0
    for place in range(count):
        total += level.children[family * FANOUT + place]
    return total
