"""`BatchCalls`: gets each step's own result from a goal function, whether or not it was written for batches."""

import numpy as np

from argmax.envs.goals import GoalFunction
from argmax.errors import ArgmaxError
from argmax.replay.hindsight.infos import Infos

TOLERANCE = 1e-5  # by which two results for one step may differ, as a share of the results' size
FIRST_CALLS = 64  # in which every row is checked
_STRIDE = 7919  # a prime, so that the one row that later calls check goes all over the batch


class BatchCalls:
    """Calls a goal function with whole batches while each row gets what it would alone, and then step by step.

    Every row is checked in the first calls and in each batch that is the largest so far, and one row in any other.

    Attributes:
        takes_batches: False once the function has failed on a batch, or let its rows affect each other.
    """

    def __init__(self) -> None:
        self.takes_batches = True
        self._calls = 0
        self._largest = 0

    def __call__(self, function: GoalFunction, achieved: np.ndarray, goals: np.ndarray, infos: Infos) -> np.ndarray:
        """The function's result for each step, as a float. It gets copies of the goals."""
        if self.takes_batches:
            try:
                results = _numbers(function(achieved.copy(), goals.copy(), infos))
            except Exception:  # if the batch is not the cause, the calls below fail too, and say why
                results = np.zeros(0)
            if len(results) == len(goals) and self._are_independent(results, function, achieved, goals, infos):
                return results
        results = np.array([_single(function, achieved, goals, infos, row) for row in range(len(goals))])
        self.takes_batches = False
        return results

    def _are_independent(
        self, results: np.ndarray, function: GoalFunction, achieved: np.ndarray, goals: np.ndarray, infos: Infos
    ) -> bool:
        size = len(goals)
        if size == 1:
            return True
        self._calls += 1
        checks_all = self._calls <= FIRST_CALLS or size > self._largest
        self._largest = max(self._largest, size)
        for row in range(size) if checks_all else [self._calls * _STRIDE % size]:
            try:
                alone = _batch_of_one(function, achieved, goals, infos, row)
            except Exception:
                return False
            if alone != results[row] and not abs(alone - results[row]) <= TOLERANCE * abs(results).max():
                return False
        return True


def _single(function: GoalFunction, achieved: np.ndarray, goals: np.ndarray, infos: Infos, row: int) -> float:
    """The result for one step, asked for as the environment's `step` does, or else in a batch of one."""
    try:
        return float(np.asarray(function(achieved[row].copy(), goals[row].copy(), infos[row])).item())
    except Exception:
        return _batch_of_one(function, achieved, goals, infos, row)


def _batch_of_one(function: GoalFunction, achieved: np.ndarray, goals: np.ndarray, infos: Infos, row: int) -> float:
    rows = slice(row, row + 1)
    result = _numbers(function(achieved[rows].copy(), goals[rows].copy(), infos[rows]))
    if len(result) != 1:
        raise ArgmaxError(
            f"it should give one value for each pair of goals, and gave {len(result)} for one pair. Compute along "
            "axis=-1, or set replay.hindsight to null"
        )
    return float(result[0])


def _numbers(result: object) -> np.ndarray:
    return np.asarray(result, np.float64).reshape(-1)
