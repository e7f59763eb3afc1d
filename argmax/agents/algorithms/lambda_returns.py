"""The routines behind a rollout's λ-returns: each step's next value as it is stored, and the returns at the end."""

import itertools
import math

import numpy as np

from argmax.agents.acting.compiled.joined_pass import JoinedPass
from argmax.engine.arrays import Array
from argmax.engine.borrowing import Borrower
from argmax.engine.plan.operations import Operation
from argmax.engine.plan.routines import in_parallel
from argmax.engine.plan.translation import routine
from argmax.replay.storage.compiled_ring import CompiledRing


def lambda_returns(table: np.recarray, returns: np.ndarray, gamma: np.ndarray, trace_decay: float) -> None:
    """Work out the λ-return of Peng's Q(λ) for each step in `table`, in which each step comes before its successor.

    A step with no successor, at a truncation or at the rollout's end, takes its next observation's value alone.

    Args:
        table: The rollout's steps, with the fields `reward`, `continues` (0 at a terminal) and `following` (the row of
            the next step, or -1).
        returns: Float64. It comes with the highest Q-value at each row's next observation, and gets the returns.
        gamma: One number.
        trace_decay: The λ of Q(λ).
    """
    following = table.following
    for _ in in_parallel(1):
        for later_rows in range(len(table)):
            row = len(table) - 1 - later_rows
            future = returns[row]
            if following[row] >= 0:
                future += trace_decay * (returns[following[row]] - future)
            returns[row] = table.reward[row] + gamma[0] * table.continues[row] * future


class CompiledNextValues(Borrower):
    """Puts in `values` the highest legal Q-value after each step that `ring` has just stored, which `forward` gives.

    It does what `Policy.best_values` does.
    """

    def __init__(self, ring: CompiledRing, forward: JoinedPass, values: Array) -> None:
        self._spans = list(itertools.pairwise([0, *itertools.accumulate(forward.policy.actions.sizes)]))
        self._ring = ring
        self._forward = forward
        self._values = values

    def operations(self) -> list[Operation]:
        return [routine(self._record, self._forward.outputs["q"])]

    def _record(self, q: Array) -> None:
        ring = self._ring
        for env in in_parallel(ring.count):
            has_legal = 0
            if ring.ring.layout.mask_size:
                for action in range(q.shape[1]):
                    has_legal = has_legal or ring.steps.next_masks[env, action]
            total = 0.0
            for span in self._spans:
                total += self._highest(q, env, span[0], span[1], has_legal)
            if ring.steps.is_stored[env]:
                self._values[ring.numbers[env] % len(self._values)] = total / len(self._spans)

    def _highest(self, q: Array, env: int, first: int, end: int, has_legal: int) -> float:
        ring = self._ring
        highest = -math.inf
        for action in range(first, end):
            is_legal = ring.steps.next_masks[env, action] or not has_legal if ring.ring.layout.mask_size else 1
            is_nan = q[env, action] != q[env, action]  # which NumPy's maximum passes on
            if is_legal and (q[env, action] > highest or is_nan):
                highest = q[env, action]
        return highest
