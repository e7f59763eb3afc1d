"""Where the step loop's steps come from, and the environments in this process as their usual source."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from argmax.agents.agent import Agent
from argmax.agents.overrides import overridden_method
from argmax.engine.arrays import State
from argmax.envs.base import Environments, Transitions
from argmax.envs.journal import Journal
from argmax.errors import Blame
from argmax.playing.environments import fit_environments
from argmax.training.logs.episode_returns import EpisodeStatistics


class StepSource(ABC):
    """Where the step loop's transitions come from: local environments, or remote actors.

    A joint step is one step of each of several environments.

    Attributes:
        streams: The number of environments in all or, in a game, of their players.
        masked: Whether the transitions come with action masks.
        is_restored: Whether the environments are back where a checkpoint left them.
        in_process: The objects through which a step may run a user's code in this process.
    """

    streams: int
    masked: bool
    is_restored = False
    in_process: Sequence[object] = ()

    @abstractmethod
    def begin(self, step: int, episode_stats: EpisodeStatistics) -> int | None:
        """Start one step of several environments, and return how many transitions it will bring. None if not ready.

        `step` is the learner's step count. A source resets in `episode_stats` any episodes that it loses.
        """

    @abstractmethod
    def end(self) -> tuple[Transitions, int]:
        """Wait for the step that `begin` started. Returns its transitions, and its first environment's number."""

    @abstractmethod
    def get_state(self) -> State:
        """The state of the source that a checkpoint keeps."""

    def score(self, episode_stats: EpisodeStatistics, transitions: Transitions, step: int, first_stream: int) -> None:
        """Add the step that `end` has just given to the returns that are logged. `step` is the learner's count."""
        episode_stats.add(transitions, step, first_stream)

    def summary(self) -> dict[str, Any]:
        """The source's own entries for the run's summary. By default there are none."""
        return {}

    def take_metrics(self) -> dict[str, float]:
        """The source's own metrics for the next line of the log. By default there are none."""
        return {}


class LocalSource(StepSource):
    """A source of steps from environments that this process drives, played by an actor with the agent's policy.

    `state` is a checkpoint's, to go on from. A `resumable` source reseeds the environments from time to time, so that a
    resume has few steps to replay.

    Attributes:
        actions: The actions that were sent to the environments, until their step is received.
        blame: A block in which an exception is the environment's.
    """

    def __init__(self, agent: Agent, envs: Environments, state: State | None = None, resumable: bool = True) -> None:
        fit_environments(agent, envs)
        self.journal = Journal(envs, agent.config.seed, agent.core.policy.statistics, reseeds=resumable)
        self._core = agent.core
        self.envs = envs
        self.blame = Blame(lambda: f"the environment failed at step {agent.steps:,}")
        self.actions: np.ndarray | None = None
        with self.blame:
            self.is_restored = state is not None and self.journal.set_state(state["journal"])
            if state is None:
                with agent.core.fitting_offsets():
                    self.journal.start()
            elif self.is_restored and state["actions"] is not None:
                self.actions = state["actions"]
                self.envs.send(state["actions"])
        self.actor = agent.core.new_actor()  # separate from the actor of `agent.act`, which callbacks may use
        if state and self.is_restored:
            self.actor.episodes.set_state(state["carried"])
        self.streams = self.envs.count
        self.masked = self.envs.masks is not None
        self._overridden_act = overridden_method(agent, "act", self.streams, explore=True)
        self.in_process = [envs, self._overridden_act]

    @property
    def acts_plainly(self) -> bool:
        """Whether the actor alone chooses the actions, and the steps are stored as the environments give them."""
        return self._overridden_act is None

    def choose_actions(self, step: int) -> np.ndarray:
        """An exploring action for each environment. `step` is the learner's step count."""
        envs = self.envs
        if self._overridden_act:
            return self._overridden_act.act(self.actor, envs, envs.streams, explore=True)
        return self._core.explore(self.actor, envs.observations, envs.masks, step, envs.streams)

    def begin(self, step: int, episode_stats: EpisodeStatistics | None = None) -> int:
        envs = self.envs
        self.actions = self.choose_actions(step)
        steps = len(envs.streams)
        with self.blame:
            envs.send(self.actions)
        return steps

    def end(self) -> tuple[Transitions, int]:
        with self.blame:
            transitions = self.journal.receive()
        self.actions = None
        return self.actor.finish_steps(transitions), 0

    def restart(self) -> None:
        """Start new episodes in all the environments."""
        with self.blame:
            self.journal.restart()
        self.actions = None
        for stream in range(self.envs.count):
            self.actor.end_episode(stream)

    def get_state(self) -> State:
        return {
            "journal": self.journal.get_state(),
            "actions": self.actions,
            "carried": self.actor.episodes.get_state(),
        }
