"""`Branches`: which of a network's columns belong to which dimension of a factored action."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from argmax.engine.chainer_loader import F, Variable
from argmax.engine.frontend.functions import equal


@dataclass(frozen=True)
class Branches:
    """The choices of several dimensions, which lie end to end along axis 1 of an output, of Q-values or of masks.

    Attributes:
        sizes: How many choices each dimension has.
    """

    sizes: tuple[int, ...]

    def map(self, function: Callable[..., Variable], *arrays: Any) -> Variable:
        """Apply a function that is written for one list of actions to each dimension, and join the results.

        Each of the `arrays` has an entry along axis 1 for each choice, or is the integer actions, or None. The function
        gets them as (rows, choices, ...), and actions as (rows,). It gives (rows,), or any number of entries in a row.
        Neighbouring dimensions of one size share a call, as further rows, so most spaces take a single one.
        """
        results = []
        column = 0
        dimension = 0
        for size, run in itertools.groupby(self.sizes):
            count = len(list(run))
            spans = (slice(column, column + count * size), slice(dimension, dimension + count))
            result = function(*(None if array is None else self._folded(array, *spans, size) for array in arrays))
            width = count * result.shape[1] if result.ndim > 1 else count
            results.append(F.reshape(result, (-1, width, *result.shape[2:])))
            column += count * size
            dimension += count
        return F.concat(results, axis=1) if len(results) > 1 else results[0]

    def one_hot(self, actions: Variable, like: Variable) -> Variable:
        """(batch, dimensions) actions as (batch, choices), with 1 at each one taken, in the type of `like`."""
        parts = []
        first = 0
        for size, run in itertools.groupby(self.sizes):
            count = len(list(run))
            taken = equal(actions[:, first : first + count, None], like.xp.arange(size, dtype=np.int32), like.dtype)
            parts.append(F.reshape(taken, (-1, count * size)))
            first += count
        return F.concat(parts, axis=1) if len(parts) > 1 else parts[0]

    def as_rows(self, values: np.ndarray, fill: float | bool) -> np.ndarray:
        """Turn (batch, choices) into a row for each dimension of each sample, with `fill` after a short one's end."""
        longest = max(self.sizes)
        if min(self.sizes) == longest:
            return values.reshape(-1, longest)
        rows = np.full((len(values), len(self.sizes), longest), fill, values.dtype)
        rows[:, _is_choice(self.sizes)] = values
        return rows.reshape(-1, longest)

    def _folded(self, array: Variable, columns: slice, dimensions: slice, size: int) -> Variable:
        has_choices = array.dtype.kind != "i"
        span = columns if has_choices else dimensions
        part = array if span.stop - span.start == array.shape[1] else array[:, span]
        return F.reshape(part, (-1, size, *array.shape[2:]) if has_choices else (-1,))


def advantages(output: Variable, branches: Branches | None) -> Variable:
    """A (batch, actions, atoms) output less its mean over the actions, or over those of each of the `branches`."""
    if branches is None:
        return output - F.mean(output, axis=1, keepdims=True)
    return branches.map(functools.partial(advantages, branches=None), output)


@functools.cache
def _is_choice(sizes: tuple[int, ...]) -> np.ndarray:
    return np.arange(max(sizes)) < np.array(sizes)[:, None]
