"""Choosing actions from Q-values: the built-in explorers, and what is done around any explorer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from pydantic import field_validator, model_validator

from argmax.engine.arrays import State
from argmax.engine.schedules import CURVES, Curve, check_curve
from argmax.errors import ArgmaxError, Blame
from argmax.plugs.resolver import numbers_to_log
from argmax.settings.arguments import Arguments
from argmax.settings.base import Count, Integer, NamedSettings, NonNegative, PositiveCount, known_plug

EXPLORERS = ("epsilon_greedy", "boltzmann", "top_k")


class ExplorationSettings(NamedSettings):
    name: str = "epsilon_greedy"
    """`epsilon_greedy`, `top_k` (a random one of the `k` best), `boltzmann`, or your own as `my_module:MyExplorer`."""
    kwargs: Arguments = {}
    """Arguments for your own explorer's class."""
    start: NonNegative = 1.0
    """ε, or Boltzmann's temperature, at the first step."""
    end: NonNegative = 0.02
    """ε, or Boltzmann's temperature, after `decay_steps`."""
    decay_steps: Count = 10_000
    """The steps that it takes to move from `start` to `end`."""
    hold_steps: Count = 0
    """The steps for which the schedule stays at `start` before it begins to move."""
    curve: Curve = "linear"
    """The schedule's shape, with T as `decay_steps`. It is `linear`; `geometric`, which is start × (end / start)^(t/T)
    until T; or `exponential`, which is end + (start - end) × exp(-t/T)."""
    k: PositiveCount = 2
    """How many of the best actions `top_k` chooses among."""
    no_op_max: Count | None = None
    """After this many no-ops in a row, the next is replaced by a random other action."""
    no_op_action: Integer = 0
    """The action that does nothing."""

    @field_validator("name")
    @classmethod
    def _known_explorer(cls, name: str) -> str:
        return known_plug(name, EXPLORERS)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name != "boltzmann" and max(self.start, self.end) > 1:
            raise ValueError("start and end are probabilities, and should be at most 1.")
        check_curve(self.curve, self.start, self.end)
        return self

    def level(self, step: int) -> float:
        """ε or the temperature."""
        position = step - self.hold_steps
        if position < 0:
            return self.start
        if position >= self.decay_steps and self.curve != "exponential":
            return self.end
        return float(CURVES[self.curve](self.start, self.end, self.decay_steps, position))


class Explorer(Protocol):
    """It may also have `end_episode(row)`, `metrics(step)`, and `get_state()` with `set_state(state)`."""

    def choose(self, q: np.ndarray, masks: np.ndarray | None, step: int, rng: np.random.Generator) -> np.ndarray:
        """An action's index for each row of `q`, in which an illegal action has -inf."""


@dataclass(frozen=True)
class EpsilonGreedy:
    """The best action, or with chance ε a random legal one: any, or one of the `top` best."""

    epsilon: Callable[[int], float]  # at a step
    top: int | None = None

    def choose(self, q: np.ndarray, masks: np.ndarray | None, step: int, rng: np.random.Generator) -> np.ndarray:
        actions, epsilon = q.argmax(axis=1), self.epsilon(step)
        for row, chance in enumerate(rng.random(len(q)).tolist()):
            if chance < epsilon:
                allowed = np.arange(q.shape[1]) if masks is None else np.flatnonzero(masks[row])
                if self.top:
                    allowed = allowed[np.argsort(-q[row, allowed], kind="stable")[: self.top]]
                actions[row] = allowed[rng.integers(len(allowed))]
        return np.asarray(actions)

    def metrics(self, step: int) -> dict[str, float]:
        return {"epsilon": self.epsilon(step)}


@dataclass(frozen=True)
class Boltzmann:
    """A draw from the softmax of the Q-values."""

    temperature: Callable[[int], float]  # at a step

    def choose(self, q: np.ndarray, masks: np.ndarray | None, step: int, rng: np.random.Generator) -> np.ndarray:
        if temperature := self.temperature(step):  # the largest of Gumbel-shifted logits is such a draw
            return np.asarray((q / temperature + rng.gumbel(size=q.shape)).argmax(axis=1))
        return EpsilonGreedy(self.temperature).choose(q, masks, step, rng)

    def metrics(self, step: int) -> dict[str, float]:
        return {"temperature": self.temperature(step)}


def built_in_explorers(settings: ExplorationSettings) -> dict[str, Callable[[], Explorer]]:
    """How to make each explorer that `exploration.name` can name."""
    return {
        "epsilon_greedy": lambda: EpsilonGreedy(settings.level),
        "top_k": lambda: EpsilonGreedy(settings.level, settings.k),
        "boltzmann": lambda: Boltzmann(settings.level),
    }


def only_legal(q: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    return q if masks is None else np.where(masks, q, -np.inf)


class Exploration:
    """An explorer with its random numbers, the check of what it chooses, and the limit on no-ops."""

    def __init__(self, explorer: Explorer, settings: ExplorationSettings, no_op: int, seed: int) -> None:
        """`no_op` is the index of `settings.no_op_action`."""
        self.explorer = explorer
        self._settings = settings
        self._no_op = no_op
        self._blame = Blame(lambda: f"exploration ({settings.name}) failed")
        self._random = np.random.default_rng(seed)
        self._no_ops: dict[int, int] = {}  # in a row, by stream

    def choose(self, q: np.ndarray, masks: np.ndarray | None, step: int, first_stream: int = 0) -> np.ndarray:
        """An action's index for each row. The rows are the streams from `first_stream` on."""
        if first_stream and hasattr(self.explorer, "end_episode"):
            raise ArgmaxError(
                "exploration: an explorer with end_episode tells environments apart by their rows, and act(stream=) "
                "shows it one row at a time. Use one environment, or leave `act` as it is and let Trainer call it."
            )
        with self._blame:
            actions = self.explorer.choose(only_legal(q, masks), masks, step, self._random)
        if self._settings.name not in EXPLORERS:
            actions = _checked(actions, q.shape, masks, step)
        if (most := self._settings.no_op_max) is not None:
            self._limit_no_ops(actions, np.ones(q.shape, bool) if masks is None else masks, most, first_stream)
        return actions

    def draw_member(self, members: int) -> int:
        """Of an ensemble, to act for an episode."""
        return int(self._random.integers(members))

    def end_episode(self, stream: int) -> None:
        self._no_ops.pop(stream, None)
        if hasattr(self.explorer, "end_episode"):
            with self._blame:
                self.explorer.end_episode(stream)

    def metrics(self, step: int) -> dict[str, float]:
        with self._blame:
            own = self.explorer.metrics(step) if hasattr(self.explorer, "metrics") else {}
        return numbers_to_log(own, "exploration: its metrics")

    def get_state(self) -> State:
        return {"random": self._random.bit_generator.state, "no_ops": list(map(list, self._no_ops.items()))}

    def set_state(self, state: State) -> None:
        self._random.bit_generator.state = state["random"]
        self._no_ops = dict(state["no_ops"])

    def _limit_no_ops(self, actions: np.ndarray, masks: np.ndarray, most: int, first_stream: int) -> None:
        for row, action in enumerate(actions.tolist()):
            run = self._no_ops.get(first_stream + row, 0) + 1 if action == self._no_op else 0
            if run > most and (others := masks[row] & (np.arange(masks.shape[1]) != self._no_op)).any():
                actions[row], run = self._random.choice(np.flatnonzero(others)), 0
            self._no_ops[first_stream + row] = run


def _checked(chosen: Any, shape: tuple[int, ...], masks: np.ndarray | None, step: int) -> np.ndarray:
    actions, (rows, count) = np.array(chosen), shape
    if actions.shape != (rows,) or actions.dtype.kind not in "iu":
        raise ArgmaxError(
            f"exploration: choose should give one integer for each row of q, so the shape {(rows,)}, and it gave "
            f"{actions.dtype} of shape {actions.shape}."
        )
    for row, action in enumerate(actions.tolist()):
        if not 0 <= action < count:
            raise ArgmaxError(f"exploration: choose gave action {action}, and the actions are 0 to {count - 1}.")
        if masks is not None and not masks[row, action]:
            raise ArgmaxError(
                f"exploration: choose gave action {action} in row {row} at step {step:,}, where the mask makes it "
                "illegal. Choose among the actions whose q is above -inf."
            )
    return actions.astype(np.intp)
