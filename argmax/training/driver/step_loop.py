"""The step loop, and the environments in this process as its usual source of steps."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from argmax.agents.agent import Agent
from argmax.agents.overrides import overridden_method
from argmax.engine.arrays import State
from argmax.envs.base import Environments, Transitions
from argmax.envs.journal import Journal
from argmax.envs.wrappers.randomness import lending_generators
from argmax.errors import Blame
from argmax.playing.environments import fit_environments
from argmax.training.logs.episode_returns import EpisodeStatistics


class StepSource(ABC):
    """Where the step loop's transitions come from: local environments, or remote actors.

    A joint step is one step of each of several environments.

    Attributes:
        streams: The number of environments in all.
        masked: Whether the transitions come with action masks.
        is_restored: Whether the environments are back where a checkpoint left them.
    """

    streams: int
    masked: bool
    is_restored = False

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

    def take_metrics(self) -> dict[str, float]:
        """The source's own metrics for the next line of the log. By default there are none."""
        return {}


class StepLoop:
    """Takes transitions from a source, stores them, and has the learner make the updates that fall due.

    It can pause at any step, even with only some environments' steps stored, and that changes nothing that is learned.

    Attributes:
        learning_steps: The steps taken since the first update, for the run's speed.
        learning_seconds: The time that `learning_steps` took.
    """

    def __init__(
        self, agent: Agent, source: StepSource, info_keys: Sequence[str] = (), state: State | None = None
    ) -> None:
        self.learner = agent.core.start_learning(source.masked, source.streams)
        self.episode_stats = EpisodeStatistics(source.streams, info_keys)
        self.learning_steps: int = state["learning_steps"] if state else 0
        self.learning_seconds: float = state["learning_seconds"] if state else 0.0
        self._agent = agent
        self._source = source
        self._mask_history = agent.core.policy.mask_history
        overridden = overridden_method(agent, "observe", source.streams)
        self._store = overridden.observe if overridden else self.learner.store
        self._uncounted: int | None = None  # steps of the current joint step that the learner has yet to count
        if state and source.is_restored:
            self.episode_stats.returns = state["scores"]
            self.episode_stats.lengths = state["lengths"]
            self._uncounted = None if state["actions"] is None else state["uncounted"]

    def until(self, total: int) -> Iterator[None]:
        """Train until the agent has taken `total` steps, yielding wherever it is safe to stop."""
        with self._agent.core.networks.guards_off(), lending_generators():
            yield from self._joint_steps(total)

    def _joint_steps(self, total: int) -> Iterator[None]:
        learner = self.learner
        source = self._source
        while learner.steps < total:
            started = time.perf_counter()
            is_learning = learner.updates > 0
            steps = 0
            if self._uncounted is None:
                self._uncounted = source.begin(learner.steps, self.episode_stats)
            if self._uncounted is not None:
                steps = min(self._uncounted, total - learner.steps)
                learner.advance(steps)  # updates and target syncs, while the environments step
                self._uncounted -= steps
            if self._uncounted == 0:
                transitions, first_stream = source.end()
                self._uncounted = None
                self._mask_history.add(transitions.masks)
                self._store(transitions, first_stream)
                self.episode_stats.add(transitions, learner.steps, first_stream)
            if is_learning:
                self.learning_steps += steps
                self.learning_seconds += time.perf_counter() - started
            yield

    def drop_running_episodes(self) -> None:
        """Forget the episodes that are under way, for a source that has started new ones."""
        self._uncounted = None
        self.episode_stats.reset(range(self._source.streams))
        self.learner.replay.end_episodes()

    def take_metrics(self) -> dict[str, float]:
        """The metrics of the agent, the source and the logged `info` keys since the last call."""
        return {
            **self._agent.core.take_metrics(),
            **self._source.take_metrics(),
            **self.episode_stats.take_info_means(),
        }

    def get_state(self) -> State:
        """The state that a checkpoint keeps of the loop, its source and the episodes that are under way."""
        return {
            "learning_steps": self.learning_steps,
            "learning_seconds": self.learning_seconds,
            "scores": list(self.episode_stats.returns),
            "lengths": list(self.episode_stats.lengths),
            "uncounted": self._uncounted or 0,
            **self._source.get_state(),
        }


class LocalSource(StepSource):
    """A source of steps from environments that this process drives, played by an actor with the agent's policy.

    `state` is a checkpoint's, to go on from. A `resumable` source reseeds the environments from time to time, so that a
    resume has few steps to replay.
    """

    def __init__(self, agent: Agent, envs: Environments, state: State | None = None, resumable: bool = True) -> None:
        fit_environments(agent, envs)
        self.journal = Journal(envs, agent.config.seed, agent.core.policy.statistics, reseeds=resumable)
        self._core = agent.core
        self._envs = envs
        self._blame = Blame(lambda: f"the environment failed at step {agent.steps:,}")
        self._actions: np.ndarray | None = None  # the actions sent to the environments, until their step is received
        with self._blame:
            self.is_restored = state is not None and self.journal.set_state(state["journal"])
            if state is None:
                with agent.core.fitting_offsets():
                    self.journal.start()
            elif self.is_restored and state["actions"] is not None:
                self._actions = state["actions"]
                self._envs.send(state["actions"])
        self._actor = agent.core.new_actor()  # separate from the actor of `agent.act`, which callbacks may use
        if state and self.is_restored:
            self._actor.episodes.set_state(state["carried"])
        self.streams = self._envs.count
        self.masked = self._envs.masks is not None
        self._overridden_act = overridden_method(agent, "act", self.streams, explore=True)

    def begin(self, step: int, episode_stats: EpisodeStatistics | None = None) -> int:
        envs = self._envs
        if self._overridden_act:
            self._actions = self._overridden_act.act(self._actor, envs, envs.streams, explore=True)
        else:
            self._actions = self._core.explore(self._actor, envs.observations, envs.masks, step, envs.streams)
        steps = len(envs.streams)
        with self._blame:
            envs.send(self._actions)
        return steps

    def end(self) -> tuple[Transitions, int]:
        with self._blame:
            transitions = self.journal.receive()
        self._actions = None
        return self._actor.finish_steps(transitions), 0

    def restart(self) -> None:
        """Start new episodes in all the environments."""
        with self._blame:
            self.journal.restart()
        self._actions = None
        for stream in range(self.streams):
            self._actor.end_episode(stream)

    def get_state(self) -> State:
        return {
            "journal": self.journal.get_state(),
            "actions": self._actions,
            "carried": self._actor.episodes.get_state(),
        }
