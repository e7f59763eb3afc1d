"""The built-in explorers, which turn Q-values into the actions that an agent tries."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from argmax.agents.acting.choices import NO_ACTION, Choices
from argmax.agents.heads.head import Head
from argmax.agents.settings.exploration import ExplorationSettings
from argmax.engine.plan.routines import single


class Explorer(Protocol):
    """An exploration strategy, as `exploration.name` names one: it turns Q-values into the actions to try.

    It may also have `end_episode(row)`, `metrics(step)` and a state to save. For factored actions it gets a row for
    each dimension of each environment, as if that were an environment with one list of actions.
    """

    def choose(self, q: np.ndarray, masks: np.ndarray | None, step: int, rng: np.random.Generator) -> np.ndarray:
        """Choose an action for each row of the Q-values `q`, in which illegal actions have -inf.

        `q` is (environments, actions). `masks` has that shape and is True for a legal action, or is None if all are
        legal. `step` is the count of environment steps so far.
        """


@dataclass(frozen=True)
class BuiltInExplorer(ABC):
    """An explorer that also has the form of a routine, which makes the same draws and so the same choices.

    Attributes:
        level: Gives ε, or the temperature, at an environment step.
        lowest_level: The lowest level above 0 that the routine can work with.
    """

    head: Head
    level: Callable[[int], float]
    lowest_level: ClassVar[float] = 0.0

    @abstractmethod
    def choose(self, q: np.ndarray, masks: np.ndarray | None, step: int, rng: np.random.Generator) -> np.ndarray:
        """Choose an action for each row, as `Explorer.choose` describes."""

    @abstractmethod
    def choose_in_routine(self, choices: Choices) -> None:
        """Replace any of the best actions in `choices` by those that `choose` would give."""


class EpsilonGreedy(BuiltInExplorer):
    """The ε-greedy explorer: it takes the best action, or with chance ε a random legal one."""

    def choose(self, q: np.ndarray, masks: np.ndarray | None, step: int, rng: np.random.Generator) -> np.ndarray:
        actions = self.head.best_actions(q)
        epsilon = self.level(step)
        for row, chance in enumerate(rng.random(len(q)).tolist()):
            if chance < epsilon:
                actions[row] = self._random_action(q[row], None if masks is None else masks[row], rng)
        return actions

    def choose_in_routine(self, choices: Choices) -> None:
        first = choices.random.take(len(choices.q))
        for row in range(len(choices.q)):
            if choices.random.uniform_at(first + row) < choices.level[0]:
                self._random_action_in_routine(choices, row)

    def metrics(self, step: int) -> dict[str, float]:
        """The value of ε at this step, to be logged."""
        return {"epsilon": self.level(step)}

    def _random_action(self, q: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> np.ndarray | int:
        return self.head.random_action(len(q), mask, rng)

    def _random_action_in_routine(self, choices: Choices, row: int) -> None:
        choices.choose_at_random(row, NO_ACTION)


@dataclass(frozen=True)
class TopK(EpsilonGreedy):
    """An explorer that takes the best action, or with chance ε a random one of the `k` best legal ones."""

    k: int

    def _random_action(self, q: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> int:
        allowed = np.arange(len(q)) if mask is None else np.flatnonzero(mask)
        best = allowed[np.argsort(-q[allowed], kind="stable")[: self.k]]
        return int(best[rng.integers(len(best))])

    def _random_action_in_routine(self, choices: Choices, row: int) -> None:
        for _ in range(choices.random.integer(min(self.k, choices.count_legal(row, NO_ACTION)))):
            choices.choose_next_best(row, choices.actions[row])


class Boltzmann(BuiltInExplorer):
    """An explorer that samples an action from the softmax of the Q-values divided by a temperature."""

    lowest_level = 1e-30  # kernels take a float32 that is not much smaller for 0

    def choose(self, q: np.ndarray, masks: np.ndarray | None, step: int, rng: np.random.Generator) -> np.ndarray:
        if temperature := self.level(step):  # the argmax of logits plus Gumbel noise is a softmax sample
            return self.head.best_actions(q / temperature + rng.gumbel(size=q.shape))
        return EpsilonGreedy(self.head, self.level).choose(q, masks, step, rng)

    def choose_in_routine(self, choices: Choices) -> None:
        temperature = single(choices.level[0])
        if temperature == 0:
            choices.random.take(len(choices.q))
        for row in range(len(choices.q) if temperature else 0):
            highest = -math.inf
            for action in range(choices.q.shape[1]):
                value = choices.q[row, action] if choices.is_legal[row, action] else -math.inf
                score = single(value / temperature) + choices.random.gumbel()
                if action == 0 or score > highest:
                    choices.actions[row] = action
                    highest = score

    def metrics(self, step: int) -> dict[str, float]:
        """The temperature at this step, to be logged."""
        return {"temperature": self.level(step)}


def built_in_explorers(settings: ExplorationSettings, head: Head) -> dict[str, Callable[[], Explorer]]:
    """A factory for each built-in explorer, by the name that `exploration.name` gives it."""
    head = head.dimension_head
    return {
        "epsilon_greedy": lambda: EpsilonGreedy(head, settings.level),
        "top_k": lambda: TopK(head, settings.level, settings.k),
        "boltzmann": lambda: Boltzmann(head, settings.level),
    }
