"""Priorities, in a tree whose every node is the sum of its children."""

import itertools
import math

import numpy as np

FAN = 32  # children of a node: a million leaves are four levels, each a few calls to NumPy for a whole batch


def level_starts(leaves: int) -> list[int]:
    """Where each level begins in the tree's one array, from the leaves up. The root is last, alone."""
    sizes = [math.ceil(leaves / FAN) * FAN]
    while sizes[-1] > FAN:
        sizes.append(math.ceil(sizes[-1] / FAN**2) * FAN)
    return list(itertools.accumulate(sizes, initial=0))


class SumTree:
    """A node is summed afresh whenever a child changes, so no rounding builds up."""

    def __init__(self, leaves: int) -> None:
        starts = level_starts(leaves)
        self.nodes = np.zeros(starts[-1] + 1)
        self._levels = np.split(self.nodes, starts[1:])
        self._families = [level.reshape(-1, FAN) for level in self._levels[:-1]]
        self.leaves = self._levels[0][:leaves]

    @property
    def total(self) -> float:
        return float(self.nodes[-1])

    def set(self, leaves: np.ndarray, values: np.ndarray | float) -> None:
        """Of two values for one leaf, the later stays."""
        self.leaves[leaves] = values
        nodes = leaves
        for families, parents in zip(self._families, self._levels[1:], strict=True):
            nodes = nodes // FAN
            parents[nodes] = families.take(nodes, axis=0).sum(axis=1)

    def set_all(self, values: np.ndarray) -> None:
        self.leaves[:] = values
        for families, parents in zip(self._families, self._levels[1:], strict=True):
            parents[: len(families)] = families.sum(axis=1)

    def sum_before(self, leaf: int) -> float:
        total = 0.0
        for families in self._families:
            leaf, place = divmod(leaf, FAN)
            total += families[leaf, :place].sum()
        return float(total)

    def find(self, masses: np.ndarray) -> np.ndarray:
        """For each mass, the leaf in which the running sum passes it. Rounding never leads to a leaf of 0."""
        nodes, each = np.zeros(len(masses), np.intp), np.arange(len(masses))
        for families in reversed(self._families):
            children = families.take(nodes, axis=0)
            running = children.cumsum(axis=1)
            masses = np.minimum(masses, np.nextafter(running[:, -1], 0))
            places = (running > masses[:, None]).argmax(axis=1)
            masses = np.maximum(masses - (running[each, places] - children[each, places]), 0)
            nodes = nodes * FAN + places
        return nodes
