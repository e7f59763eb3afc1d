"""The built-in explorers, which turn Q-values into the actions that an agent tries."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from argmax.agents.heads.head import Head
from argmax.agents.settings.exploration import ExplorationSettings


class Explorer(Protocol):
    """An exploration strategy, as `exploration.name` names one: it turns Q-values into the actions to try.

    It may also have `end_episode(row)`, `metrics(step)` and a state to save.
    """

    def choose(self, q: np.ndarray, masks: np.ndarray | None, step: int, rng: np.random.Generator) -> np.ndarray:
        """Choose an action for each row of the Q-values `q`, in which illegal actions have -inf.

        `q` is (environments, actions). `masks` has that shape and is True for a legal action, or is None if all are
        legal. `step` is the count of environment steps so far.
        """


@dataclass(frozen=True)
class EpsilonGreedy:
    """The ε-greedy explorer: it takes the best action, or with chance ε a random legal one."""

    head: Head
    epsilon: Callable[[int], float]  # from the environment step to ε

    def choose(self, q: np.ndarray, masks: np.ndarray | None, step: int, rng: np.random.Generator) -> np.ndarray:
        actions = self.head.best_actions(q)
        epsilon = self.epsilon(step)
        for row, chance in enumerate(rng.random(len(q)).tolist()):
            if chance < epsilon:
                actions[row] = self._random_action(q[row], None if masks is None else masks[row], rng)
        return actions

    def metrics(self, step: int) -> dict[str, float]:
        """The value of ε at this step, to be logged."""
        return {"epsilon": self.epsilon(step)}

    def _random_action(self, q: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> np.ndarray | int:
        return self.head.random_action(len(q), mask, rng)


@dataclass(frozen=True)
class TopK(EpsilonGreedy):
    """An explorer that takes the best action, or with chance ε a random one of the `k` best legal ones."""

    k: int

    def _random_action(self, q: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> int:
        allowed = np.arange(len(q)) if mask is None else np.flatnonzero(mask)
        best = allowed[np.argsort(-q[allowed], kind="stable")[: self.k]]
        return int(best[rng.integers(len(best))])


@dataclass(frozen=True)
class Boltzmann:
    """An explorer that samples an action from the softmax of the Q-values divided by a temperature."""

    head: Head
    temperature: Callable[[int], float]  # from the environment step to the temperature

    def choose(self, q: np.ndarray, masks: np.ndarray | None, step: int, rng: np.random.Generator) -> np.ndarray:
        if temperature := self.temperature(step):  # the argmax of logits plus Gumbel noise is a softmax sample
            return self.head.best_actions(q / temperature + rng.gumbel(size=q.shape))
        return EpsilonGreedy(self.head, self.temperature).choose(q, masks, step, rng)

    def metrics(self, step: int) -> dict[str, float]:
        """The temperature at this step, to be logged."""
        return {"temperature": self.temperature(step)}


def built_in_explorers(settings: ExplorationSettings, head: Head) -> dict[str, Callable[[], Explorer]]:
    """A factory for each built-in explorer, by the name that `exploration.name` gives it."""
    return {
        "epsilon_greedy": lambda: EpsilonGreedy(head, settings.level),
        "top_k": lambda: TopK(head, settings.level, settings.k),
        "boltzmann": lambda: Boltzmann(head, settings.level),
    }
