"""The training loop."""

import time
import traceback
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from argmax.agents.core import Core
from argmax.engine.arrays import State
from argmax.envs.base import Environments, Transitions
from argmax.envs.rebuilding import Journal
from argmax.envs.spaces import require_same_space
from argmax.errors import TrainingError


class Episode(NamedTuple):
    step: int  # at which it ended
    score: float  # the sum of its rewards, unclipped
    length: int


def fit_environments(core: Core, environments: Environments) -> None:
    """Check that the spaces agree, and have the environments encode observations as the agent does."""
    blueprint = core.blueprint
    pairs = {
        "observation": (blueprint.observations, environments.observation_encoding),
        "action": (blueprint.actions, environments.action_encoding),
    }
    for what, (ours, theirs) in pairs.items():
        require_same_space(what, ours.space, theirs.space, "the environment")  # type: ignore[attr-defined,unused-ignore]
    environments.observation_encoding = blueprint.observations


class Loop:
    """It can pause at any step, even part of the way through the environments' joint step, and nothing changes."""

    def __init__(self, core: Core, journal: Journal, state: State | None = None) -> None:
        self._core, self._journal, self._envs = core, journal, journal.environments
        fit_environments(core, self._envs)
        self.episodes: list[Episode] = []  # those that have ended; whoever reads them may clear the list
        self.learning_steps, self.learning_seconds = 0, 0.0
        self._scores, self._lengths = [0.0] * self._envs.count, [0] * self._envs.count
        self._actions: np.ndarray | None = None  # of a joint step that has been sent and not yet received
        self._uncounted = 0  # of its steps
        if state:
            self._set_state(state)
        else:
            with _BlameEnvironment(core):
                journal.start()
        self.learner = core.start_learning(self._envs.masks is not None, self._envs.count)

    def until(self, total: int) -> Iterator[None]:
        """Train until the agent has taken `total` steps, yielding after each joint step."""
        core, envs, blame = self._core, self._envs, _BlameEnvironment(self._core)
        while core.steps < total:
            started, is_learning = time.perf_counter(), self.learner.updates > 0
            if self._actions is None:
                self._actions, self._uncounted = (
                    core.explore(envs.observations, envs.masks, envs.streams),
                    len(envs.streams),
                )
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
                self._keep_score(transitions)
            if is_learning:
                self.learning_steps += steps
                self.learning_seconds += time.perf_counter() - started
            yield

    def get_state(self) -> State:
        return {
            "journal": self._journal.get_state(),
            "scores": list(self._scores),
            "lengths": list(self._lengths),
            "actions": self._actions,
            "uncounted": self._uncounted,
            "learning_steps": self.learning_steps,
            "learning_seconds": self.learning_seconds,
        }

    def _set_state(self, state: State) -> None:
        self.learning_steps, self.learning_seconds = state["learning_steps"], state["learning_seconds"]
        if self._journal.set_state(state["journal"]):
            self._scores, self._lengths = state["scores"], state["lengths"]
            self._actions, self._uncounted = state["actions"], state["uncounted"]
            if self._actions is not None:
                self._envs.send(self._actions)

    def _keep_score(self, transitions: Transitions) -> None:
        rewards, ended = transitions.rewards.tolist(), (transitions.terminated | transitions.truncated).tolist()
        for stream in transitions.streams:
            self._scores[stream] += rewards[stream]
            self._lengths[stream] += 1
            if ended[stream]:
                self.episodes.append(Episode(self._core.steps, self._scores[stream], self._lengths[stream]))
                self._scores[stream], self._lengths[stream] = 0.0, 0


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
