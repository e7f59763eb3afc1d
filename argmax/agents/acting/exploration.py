"""`Exploration`: runs any explorer, gives it random numbers, checks its choices, and limits runs of no-ops."""

import functools
import math
import operator
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from argmax.agents.acting.explorers import BuiltInExplorer, Explorer
from argmax.agents.acting.policy import only_legal
from argmax.agents.heads.head import picks_columns
from argmax.agents.settings.exploration import ExplorationSettings
from argmax.engine.arrays import State
from argmax.envs.encoding.actions import ActionEncoding
from argmax.errors import ArgmaxError, Blame
from argmax.networks.branches import Branches
from argmax.plugs.checks import numbers_to_log
from argmax.plugs.slots import is_custom


class Exploration:
    """Runs an agent's explorer, such as ε-greedy, for all of the agent's actors.

    Attributes:
        random: The generator of every random choice in exploring.
        q_range: The range of the Q-values that the explorer has been shown since the metrics were last taken.
        branches: The dimensions of factored actions, each of which the explorer takes as a row. Otherwise None.
        no_op: The action that does nothing.
        most_no_ops: The longest run of it that is allowed, or None for no limit.
        no_ops: How many no-ops in a row each environment has taken.
    """

    def __init__(self, explorer: Explorer, settings: ExplorationSettings, actions: ActionEncoding, seed: int) -> None:
        self.explorer = explorer
        self.random = np.random.default_rng(seed)
        self.q_range = ValueRange()
        self.branches = Branches(tuple(actions.sizes)) if actions.is_factored else None
        self._settings = settings
        self._actions = actions
        self._is_custom = is_custom(settings.name)
        self.no_op = _no_op_index(settings, actions)
        self._blame = Blame(lambda: f"exploration ({settings.name}) failed")
        self.no_ops: dict[int, int] = {}
        self.most_no_ops = settings.no_op_max

    @property
    def has_routine(self) -> bool:
        """Whether a routine can choose the actions. It cannot for a user's explorer, or for a head's own actions."""
        explorer = self.explorer
        if self._is_custom or not isinstance(explorer, BuiltInExplorer):
            return False
        is_number = not self._actions.shape and bool(self._actions.limit)
        return picks_columns(explorer.head) and (is_number or self.branches is not None)

    def choose(self, q: np.ndarray, masks: np.ndarray | None, step: int, first_stream: int = 0) -> np.ndarray:
        """The explorer's action for each row of Q-values. The rows are the environments from `first_stream` on.

        `masks` is True for a legal action, or None if all are legal. `step` is the count of environment steps so far.
        """
        if first_stream and hasattr(self.explorer, "end_episode"):
            raise ArgmaxError(
                "exploration: an explorer with end_episode tells environments apart by their rows, and act(stream=) "
                "shows it one row at a time. Use one environment, or leave `act` as it is and let Trainer call it."
            )
        if branches := self.branches:
            if masks is None and min(branches.sizes) < max(branches.sizes):
                masks = np.ones(q.shape, bool)
            q = branches.as_rows(q, -np.inf)
            masks = None if masks is None else branches.as_rows(masks, False)
        with self._blame:
            actions = self.explorer.choose(only_legal(q, masks), masks, step, self.random)
        if self._is_custom:
            actions = self._checked(actions, q, masks, step)
        if (most := self.most_no_ops) is not None:
            self._limit_no_ops(actions, np.ones(q.shape, bool) if masks is None else masks, most, first_stream)
        return actions.reshape(-1, len(branches.sizes)) if branches else actions

    def end_episode(self, stream: int) -> None:
        """Tell the explorer that the episode of the environment with this number has ended."""
        self.no_ops.pop(stream, None)
        if hasattr(self.explorer, "end_episode"):
            rows = len(self._actions.sizes)
            with self._blame:
                for row in range(stream * rows, (stream + 1) * rows):
                    self.explorer.end_episode(row)

    def take_metrics(self, step: int) -> dict[str, float]:
        """The explorer's own metrics, such as ε, and the range of the Q-values since the last call."""
        seen = self.q_range
        self.q_range = ValueRange()
        with self._blame:
            metrics = self.explorer.metrics(step) if hasattr(self.explorer, "metrics") else {}
        return numbers_to_log(metrics, "exploration: its metrics") | seen.metrics()

    def get_state(self) -> State:
        """The random generator's state and each environment's run of no-ops, for a checkpoint."""
        return {"random": self.random.bit_generator.state, "no_ops": sorted(map(list, self.no_ops.items()))}

    def set_state(self, state: State) -> None:
        """Restore the random generator and the runs of no-ops from the result of `get_state`."""
        self.random.bit_generator.state = state["random"]
        self.no_ops = dict(state["no_ops"])

    def _limit_no_ops(self, actions: np.ndarray, masks: np.ndarray, most: int, first_stream: int) -> None:
        """Replace, in place, any no-op that follows `most` others in a row by a random other legal action.

        `actions` has one action for each environment, numbered from `first_stream`.
        """
        for row, action in enumerate(actions.tolist()):
            run = self.no_ops.get(first_stream + row, 0) + 1 if action == self.no_op else 0
            if run > most and (others := masks[row] & (np.arange(masks.shape[1]) != self.no_op)).any():
                actions[row] = self.random.choice(np.flatnonzero(others))
                run = 0
            self.no_ops[first_stream + row] = run

    def _checked(self, chosen: Any, q: np.ndarray, masks: np.ndarray | None, step: int) -> np.ndarray:
        """The actions that a user's explorer chose for the rows of `q`, as an array.

        A wrong shape or an illegal action raises an error.
        """
        actions = np.array(chosen)
        rows = len(q)
        shape = (rows,) if self.branches else (rows, *self._actions.shape)
        limit = q.shape[1] if self.branches else self._actions.limit
        if actions.shape != shape or (limit and actions.dtype.kind not in "iu"):
            raise ArgmaxError(
                f"exploration: choose should give one integer for each row of q, so the shape {shape}, and it gave "
                f"{actions.dtype} of shape {actions.shape}."
            )
        if not limit:
            return actions
        for action in actions.ravel().tolist():
            if not 0 <= action < limit:
                raise ArgmaxError(f"exploration: choose gave action {action}, and the actions are 0 to {limit - 1}.")
        if masks is None:
            return actions.astype(np.intp)
        is_legal = masks[np.arange(rows), actions] if self.branches else self._actions.are_legal(actions, masks)
        if not is_legal.all():
            row = int(is_legal.argmin())
            raise ArgmaxError(
                f"exploration: choose gave action {actions[row]} in row {row} at step {step:,}, where the mask makes "
                "it illegal. Choose among the actions whose q is above -inf."
            )
        return actions.astype(np.intp)


def _no_op_index(settings: ExplorationSettings, actions: ActionEncoding) -> int:
    if settings.no_op_max is None:
        return 0
    index = settings.no_op_action - (int(actions.space.start) if isinstance(actions.space, Discrete) else 0)
    if not 0 <= index < actions.count:
        raise ArgmaxError(f"exploration.no_op_action: {settings.no_op_action} is not an action of {actions.space}.")
    return index


class ValueRange:
    """Tracks the lowest, the highest and the mean of the Q-values that are added to it."""

    def __init__(self) -> None:
        self.count = 0
        self.total = 0.0
        self.lowest = math.inf
        self.highest = -math.inf

    def add(self, q: np.ndarray) -> bool:
        """Add Q-values to the statistics and return True, or add none and return False if any is not finite."""
        values = q.ravel().tolist()  # for so few, Python is faster than NumPy
        # Added in turn, as compiled code does. From Python 3.12 on, `sum` rounds differently.
        if not math.isfinite(total := functools.reduce(operator.add, values, 0.0)):
            return False
        self.count += len(values)
        self.total += total
        self.lowest = min(self.lowest, *values)
        self.highest = max(self.highest, *values)
        return True

    def metrics(self) -> dict[str, float]:
        """The metrics `q_max`, `q_min` and `q_mean`, or an empty dictionary if no Q-values have been added."""
        if not self.count:
            return {}
        return {"q_max": self.highest, "q_min": self.lowest, "q_mean": self.total / self.count}
