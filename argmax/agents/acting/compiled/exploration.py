"""What `Exploration` does for a built-in explorer, as routines."""

import math
from typing import Any

import numpy as np

from argmax.agents.acting.choices import NO_ACTION, Choices
from argmax.agents.acting.exploration import Exploration
from argmax.agents.acting.explorers import BuiltInExplorer
from argmax.agents.acting.random_feed import RandomFeed
from argmax.engine.arrays import Array, fill_from_host
from argmax.engine.devices import Device
from argmax.replay.storage.device_arrays import copy_mask

NO_RUN = -1  # in the place of a run of no-ops: the episode has not had an action yet
OTHER_DRAWS = 3  # the most for one environment beside those of a softmax: a member, a chance and two random actions
# The entries of `CompiledExploration._range`, which are those of a `ValueRange`
COUNT = 0
TOTAL = 1
LOWEST = 2
HIGHEST = 3


class CompiledExploration:
    """Chooses each environment's action from the Q-values that are put in `q`, with `exploration`'s state.

    Args:
        masks: The environments' action masks, or None if all actions are legal.
        level: Where the explorer's level at the present step is put.
        actions: Where the actions go.
    """

    def __init__(
        self, exploration: Exploration, q: Array, masks: Array | None, level: Array, actions: Array, device: Device
    ) -> None:
        explorer = exploration.explorer
        assert isinstance(explorer, BuiltInExplorer)
        count = len(q)
        sizes = exploration.branches.sizes if exploration.branches else (q.shape[1],)
        self.explorer = explorer
        self.q = q
        self._dimensions = len(sizes)
        self._starts = device.zeros((len(sizes) + 1,), np.int64)
        fill_from_host(self._starts, np.cumsum([0, *sizes]))
        self._is_legal = device.zeros(q.shape, bool)
        fill_from_host(self._is_legal, True)
        # The explorer gets a row for each dimension. Only those of unequal sizes need arrays of their own for that.
        self._is_padded = min(sizes) < max(sizes)
        shape = (count * len(sizes), max(sizes))
        rows = device.zeros(shape) if self._is_padded else q.reshape(shape)
        is_legal = device.zeros(shape, bool) if self._is_padded else self._is_legal.reshape(shape)
        self.random = RandomFeed(exploration.random, shape[0] * (shape[1] + OTHER_DRAWS), device)
        self.choices = Choices(rows, is_legal, level, self.random, actions.reshape(-1))
        self._exploration = exploration
        self._masks = masks
        self._no_ops = device.zeros((count,), np.int64)
        self._range = device.zeros((4,), np.float64)

    def borrow(self) -> None:
        """Copy the exploration's state to the arrays."""
        exploration = self._exploration
        seen = exploration.q_range
        self.random.borrow()
        fill_from_host(self._range, [seen.count, seen.total, seen.lowest, seen.highest])
        if exploration.most_no_ops is not None:
            fill_from_host(self._no_ops, [exploration.no_ops.get(row, NO_RUN) for row in range(len(self._no_ops))])

    def hand_back(self) -> None:
        """Copy the state back to the exploration."""
        exploration = self._exploration
        seen = exploration.q_range
        self.random.hand_back()
        count, seen.total, seen.lowest, seen.highest = self._range.tolist()
        seen.count = int(count)
        if exploration.most_no_ops is not None:
            for row, run in enumerate(self._no_ops.tolist()):
                exploration.no_ops.pop(row, None)
                if run != NO_RUN:
                    exploration.no_ops[row] = run

    # The methods below are for routines.

    def can_choose(self, row: int, will_step: bool) -> Any:
        """Whether the row's Q-values are finite, and it has a legal action if it needs one."""
        level = self.choices.level[0]
        is_finite = level == 0 or level >= self.explorer.lowest_level
        has_action = self._masks is None or not will_step
        for action in range(self.q.shape[1]):
            is_finite = is_finite and abs(self.q[row, action]) < math.inf
            if self._masks is not None:
                has_action = has_action or self._masks[row, action]
        return is_finite and has_action

    def choose_best(self, row: int) -> None:
        """Choose the row's best legal action. All rows may do so at once."""
        if self._masks is not None:
            copy_mask(self._masks, row, self._is_legal, row)
        for dimension in range(self._dimensions):
            own_row = row * self._dimensions + dimension
            if self._is_padded:
                first = self._starts[dimension]
                for choice in range(self._starts[dimension + 1] - first):
                    self.choices.q[own_row, choice] = self.q[row, first + choice]
                    self.choices.is_legal[own_row, choice] = self._is_legal[row, first + choice]
            self.choices.choose_next_best(own_row, NO_ACTION)

    def explore(self) -> None:
        """After `choose_best`, let the explorer change any of the actions. It is for one thread."""
        self._add_to_range()
        self.explorer.choose_in_routine(self.choices)
        if self._exploration.most_no_ops is not None:
            self._limit_no_ops(self._exploration.no_op, self._exploration.most_no_ops)

    def end_episode(self, row: int) -> None:
        """Forget the row's run of no-ops."""
        self._no_ops[row] = NO_RUN

    def _add_to_range(self) -> None:
        q = self.q
        total = 0.0
        lowest = self._range[LOWEST]
        highest = self._range[HIGHEST]
        for row in range(len(q)):
            for action in range(q.shape[1]):
                total += q[row, action]
                lowest = min(lowest, q[row, action])
                highest = max(highest, q[row, action])
        self._range[COUNT] += q.size
        self._range[TOTAL] += total
        self._range[LOWEST] = lowest
        self._range[HIGHEST] = highest

    def _limit_no_ops(self, no_op: int, most: int) -> None:
        choices = self.choices
        for row in range(len(choices.q)):
            run = max(self._no_ops[row], 0) + 1 if choices.actions[row] == no_op else 0
            if run > most and choices.count_legal(row, no_op) > 0:
                choices.choose_at_random(row, no_op)
                run = 0
            self._no_ops[row] = run
