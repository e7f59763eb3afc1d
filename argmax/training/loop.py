"""The training loop."""

import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from argmax.agents.core import Core
from argmax.agents.learner import Learner
from argmax.engine.arrays import State
from argmax.envs.base import Environments
from argmax.envs.rebuilding import Journal
from argmax.envs.spaces import require_same_space
from argmax.errors import TrainingError
from argmax.training.scores import Scoreboard


class BaseLoop(ABC):
    learner: Learner

    def __init__(self, core: Core, streams: int, info_keys: Sequence[str], state: State | None) -> None:
        self._core, self.scoreboard = core, Scoreboard(streams, info_keys)
        self.learning_steps: int = state["learning_steps"] if state else 0
        self.learning_seconds: float = state["learning_seconds"] if state else 0.0

    @abstractmethod
    def until(self, total: int) -> Iterator[None]:
        """Train until the agent has taken `total` steps, yielding wherever it is safe to stop."""

    def take_metrics(self) -> dict[str, float]:
        return {**self._core.take_metrics(), **self.scoreboard.take_info_means()}

    def get_state(self) -> State:
        return {"learning_steps": self.learning_steps, "learning_seconds": self.learning_seconds}

    def _count_time(self, steps: int, started: float, is_learning: bool) -> None:
        if is_learning:
            self.learning_steps += steps
            self.learning_seconds += time.perf_counter() - started


class Loop(BaseLoop):
    """It can pause at any step, even part of the way through the environments' joint step, and nothing changes."""

    def __init__(self, core: Core, journal: Journal, info_keys: Sequence[str] = (), state: State | None = None) -> None:
        self._journal, self._envs = journal, journal.environments
        super().__init__(core, self._envs.count, info_keys, state)
        fit_environments(core, self._envs)
        self._actions: np.ndarray | None = None  # of a joint step that has been sent and not yet received
        self._uncounted = 0  # of its steps
        with _BlameEnvironment(core):
            if state:
                self._set_state(state)
            else:
                journal.start()
        self.learner = core.start_learning(self._envs.masks is not None, self._envs.count)

    def until(self, total: int) -> Iterator[None]:
        core, envs, blame = self._core, self._envs, _BlameEnvironment(self._core)
        while core.steps < total:
            started, is_learning = time.perf_counter(), self.learner.updates > 0
            if self._actions is None:
                self._actions = core.explore(envs.observations, envs.masks, envs.streams)
                self._uncounted = len(envs.streams)
                with blame:
                    envs.send(self._actions)
            steps = min(self._uncounted, total - core.steps)
            core.advance(steps)  # updates and target syncs, while the environments step
            self._uncounted -= steps
            if not self._uncounted:
                with blame:
                    transitions = self._journal.receive()
                self._actions = None
                core.store(transitions)
                self.scoreboard.add(transitions, core.steps)
            self._count_time(steps, started, is_learning)
            yield

    def get_state(self) -> State:
        return {
            **super().get_state(),
            "journal": self._journal.get_state(),
            "scores": list(self.scoreboard.scores),
            "lengths": list(self.scoreboard.lengths),
            "actions": self._actions,
            "uncounted": self._uncounted,
        }

    def _set_state(self, state: State) -> None:
        if self._journal.set_state(state["journal"]):
            self.scoreboard.scores, self.scoreboard.lengths = state["scores"], state["lengths"]
            self._actions, self._uncounted = state["actions"], state["uncounted"]
            if self._actions is not None:
                self._envs.send(self._actions)


def fit_environments(core: Core, environments: Environments) -> None:
    """Check that the spaces agree, and have the environments encode observations as the agent does."""
    observations, actions = core.blueprint.observations, core.blueprint.actions
    require_same_space("observation", observations.space, environments.observation_encoding.space, "the environment")
    require_same_space("action", actions.space, environments.action_encoding.space, "the environment")
    environments.observation_encoding = observations


class _BlameEnvironment:
    """Gives an environment's exception the step at which it came."""

    def __init__(self, core: Core) -> None:
        self._core = core

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception):
            where = traceback.extract_tb(error.__traceback__)[-1]
            raise TrainingError(
                f"the environment failed at step {self._core.steps:,}: {type(error).__name__}: {error} "
                f"({where.filename}, line {where.lineno})"
            ) from error
