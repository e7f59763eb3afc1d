"""Choosing actions from Q-values."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from argmax.engine.arrays import State
from argmax.engine.schedules import linear
from argmax.settings import Count, Integer, NonNegative, PositiveCount, Settings


class ExplorationSettings(Settings):
    name: Literal["epsilon_greedy", "boltzmann", "top_k"] = "epsilon_greedy"
    """With chance ε, any action or one of the `k` best; or a softmax over the Q-values."""
    start: NonNegative = 1.0
    """ε, or Boltzmann's temperature, at the first step."""
    end: NonNegative = 0.02
    """The same after `decay_steps`."""
    decay_steps: Count = 10_000
    """Length of the linear schedule between them."""
    k: PositiveCount = 2
    """For `top_k`."""
    no_op_max: Count | None = None
    """After this many no-ops in a row, the next is replaced by a random other action."""
    no_op_action: Integer = 0
    """The action that does nothing."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name != "boltzmann" and max(self.start, self.end) > 1:
            raise ValueError("start and end are probabilities, and should be at most 1.")
        return self


def greedy(q: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    return np.asarray((q if masks is None else np.where(masks, q, -np.inf)).argmax(axis=1))


def any_of(allowed: np.ndarray, random: np.random.Generator) -> int:
    return int(random.choice(np.flatnonzero(allowed)))


class Explorer:
    def __init__(self, settings: ExplorationSettings, no_op: int, seed: int) -> None:
        """`no_op` is the index of `settings.no_op_action`."""
        self._settings, self._no_op = settings, no_op
        self._random = np.random.default_rng(seed)
        self._no_ops: dict[int, int] = {}  # in a row, by stream
        self._count, self._highest, self._lowest, self._sum = 0, -np.inf, np.inf, 0.0

    def level(self, step: int) -> float:
        """ε or the temperature."""
        settings = self._settings
        return (
            settings.end
            if step >= settings.decay_steps
            else linear(settings.start, settings.end, settings.decay_steps, step)
        )

    def choose(self, q: np.ndarray, masks: np.ndarray | None, step: int) -> np.ndarray:
        """An action's index for each row, which is one stream's."""
        self._note(q)
        level, name = self.level(step), self._settings.name
        if name == "boltzmann" and level:  # the largest of Gumbel-shifted logits is a draw from their softmax
            actions = greedy(q / level + self._random.gumbel(size=q.shape), masks)
        else:
            actions = greedy(q, masks)
            for row, chance in enumerate(self._random.random(len(q)).tolist()):
                if chance < level:
                    actions[row] = self._any_action(q[row], None if masks is None else masks[row])
        if self._settings.no_op_max is not None:
            self._limit_no_ops(actions, np.ones(q.shape, bool) if masks is None else masks, self._settings.no_op_max)
        return actions

    def end_episode(self, stream: int) -> None:
        self._no_ops.pop(stream, None)

    def take_metrics(self, step: int) -> dict[str, float]:
        """The Q-values are those seen while acting, since the last call."""
        metrics = {"temperature" if self._settings.name == "boltzmann" else "epsilon": float(self.level(step))}
        if self._count:
            metrics |= {"q_max": self._highest, "q_min": self._lowest, "q_mean": self._sum / self._count}
        self._count, self._highest, self._lowest, self._sum = 0, -np.inf, np.inf, 0.0
        return metrics

    def get_state(self) -> State:
        return {"random": self._random.bit_generator.state, "no_ops": list(map(list, self._no_ops.items()))}

    def set_state(self, state: State) -> None:
        self._random.bit_generator.state, self._no_ops = state["random"], dict(state["no_ops"])

    def _note(self, q: np.ndarray) -> None:
        values = q.ravel().tolist()  # for so few, Python is faster than NumPy
        self._highest, self._lowest = max(self._highest, *values), min(self._lowest, *values)
        self._count, self._sum = self._count + len(values), self._sum + sum(values)

    def _any_action(self, q: np.ndarray, mask: np.ndarray | None) -> int:
        allowed = np.arange(len(q)) if mask is None else np.flatnonzero(mask)
        if self._settings.name == "top_k":
            allowed = allowed[np.argsort(-q[allowed], kind="stable")[: self._settings.k]]
        return int(allowed[self._random.integers(len(allowed))])

    def _limit_no_ops(self, actions: np.ndarray, masks: np.ndarray, most: int) -> None:
        for stream, action in enumerate(actions.tolist()):
            run = self._no_ops.get(stream, 0) + 1 if action == self._no_op else 0
            if run > most and (others := masks[stream] & (np.arange(masks.shape[1]) != self._no_op)).any():
                actions[stream], run = any_of(others, self._random), 0
            self._no_ops[stream] = run
