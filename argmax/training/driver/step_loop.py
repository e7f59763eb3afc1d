"""The step loop, and the environments in this process as its usual source of steps."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NoReturn

import numpy as np

from argmax.agents.acting.episode_state import EpisodeState
from argmax.agents.agent import Agent
from argmax.agents.overrides import own_method
from argmax.engine.arrays import State
from argmax.envs.base import Environments, Transitions
from argmax.envs.journal import Journal
from argmax.errors import ArgmaxError, Blame
from argmax.playing.episodes import fit_environments
from argmax.training.logs.episode_returns import Scoreboard


class Source(ABC):
    """Where the loop's steps come from. A joint step is one step of each of several environments."""

    streams: int  # environments in all
    masked: bool
    is_restored = False  # its environments are back where a checkpoint left them

    @abstractmethod
    def begin(self, step: int, scoreboard: Scoreboard) -> int | None:
        """Start a joint step, and give how many steps it has. None if there is none to be had just now."""

    @abstractmethod
    def end(self) -> tuple[Transitions, int]:
        """Wait for that joint step. Gives its steps, and the number of the first of its environments."""

    @abstractmethod
    def get_state(self) -> State: ...

    def take_metrics(self) -> dict[str, float]:
        return {}


class Loop:
    """It can pause at any step, even part of the way through a joint step, and nothing changes."""

    def __init__(self, agent: Agent, source: Source, info_keys: Sequence[str] = (), state: State | None = None) -> None:
        self.learner = agent._start_learning(source.masked, source.streams)
        self.scoreboard = Scoreboard(source.streams, info_keys)
        self.learning_steps: int = state["learning_steps"] if state else 0
        self.learning_seconds: float = state["learning_seconds"] if state else 0.0
        self._agent = agent
        self._source = source
        own_observe = own_method(agent, "observe", source.streams, source.masked)
        self._store = own_observe.observe if own_observe else self.learner.store
        self._uncounted: int | None = None  # steps of the joint step that is under way, if one is
        if state and source.is_restored:
            self.scoreboard.scores, self.scoreboard.lengths = state["scores"], state["lengths"]
            self._uncounted = None if state["actions"] is None else state["uncounted"]

    def until(self, total: int) -> Iterator[None]:
        """Train until the agent has taken `total` steps, yielding wherever it is safe to stop."""
        with self._agent._networks.guards_off():
            yield from self._joint_steps(total)

    def _joint_steps(self, total: int) -> Iterator[None]:
        learner, source = self.learner, self._source
        while learner.steps < total:
            started, is_learning, steps = time.perf_counter(), learner.updates > 0, 0
            if self._uncounted is None:
                self._uncounted = source.begin(learner.steps, self.scoreboard)
            if self._uncounted is not None:
                steps = min(self._uncounted, total - learner.steps)
                learner.advance(steps)  # updates and target syncs, while the environments step
                self._uncounted -= steps
            if self._uncounted == 0:
                transitions, first_stream = source.end()
                self._uncounted = None
                self._store(transitions, first_stream)
                self.scoreboard.add(transitions, learner.steps, first_stream)
            if is_learning:
                self.learning_steps += steps
                self.learning_seconds += time.perf_counter() - started
            yield

    def drop_episodes(self) -> None:
        """Forget the episodes that are under way, for a source that has started new ones."""
        self._uncounted = None
        self.scoreboard.forget(range(self._source.streams))
        self.learner.replay.end_episodes()

    def take_metrics(self) -> dict[str, float]:
        return {**Agent.metrics(self._agent), **self._source.take_metrics(), **self.scoreboard.take_info_means()}

    def get_state(self) -> State:
        return {
            "learning_steps": self.learning_steps,
            "learning_seconds": self.learning_seconds,
            "scores": list(self.scoreboard.scores),
            "lengths": list(self.scoreboard.lengths),
            "uncounted": self._uncounted or 0,
            **self._source.get_state(),
        }


class NoSource(Source):
    """For an agent that has only logged data."""

    def __init__(self, agent: Agent) -> None:
        self.streams = 1
        self.masked = agent._replay_setup.demos_have_masks()

    def begin(self, step: int, scoreboard: Scoreboard) -> NoReturn:
        self.end()

    def end(self) -> NoReturn:
        raise ArgmaxError("there is no environment to take steps in.")

    def get_state(self) -> State:
        return {}


class LocalSource(Source):
    """The agent's own actor, playing in environments that this process steps."""

    def __init__(self, agent: Agent, envs: Environments, state: State | None = None, resumable: bool = True) -> None:
        fit_environments(agent, envs)
        self.journal = journal = Journal(envs, agent.config.seed, agent._statistics, reseeds=resumable)
        self._agent = agent
        self._envs = envs
        self._blame = Blame(lambda: f"the environment failed at step {agent.steps:,}")
        self._actions: np.ndarray | None = None  # of a joint step that has been sent and not yet received
        with self._blame:
            self.is_restored = state is not None and journal.set_state(state["journal"])
            if state is None:
                journal.start()
            elif self.is_restored and state["actions"] is not None:
                self._actions = state["actions"]
                self._envs.send(state["actions"])
        self._carried = EpisodeState(agent._actor.state_size)  # apart from that of `agent.act`, which callbacks may use
        if state and self.is_restored:
            self._carried.set_state(state.get("carried", {}))
        self.streams = self._envs.count
        self.masked = self._envs.masks is not None
        self._own_act = own_method(agent, "act", self.streams, self.masked, explore=True)

    def begin(self, step: int, scoreboard: Scoreboard | None = None) -> int:
        envs = self._envs
        with self._agent._actor.carrying(self._carried):
            if self._own_act:
                self._actions = self._own_act.act(envs, envs.streams, explore=True)
            else:
                self._actions = self._agent._explore(envs.observations, envs.masks, step, envs.streams)
        steps = len(envs.streams)
        with self._blame:
            envs.send(self._actions)
        return steps

    def end(self) -> tuple[Transitions, int]:
        with self._blame:
            transitions = self.journal.receive()
        self._actions = None
        with self._agent._actor.carrying(self._carried):
            return self._agent._actor.take_in(transitions), 0

    def restart(self) -> None:
        """Start new episodes in all the environments."""
        with self._blame:
            self.journal.restart()
        self._actions = None
        self._carried.forget()
        for stream in range(self.streams):
            self._agent._actor.exploration.end_episode(stream)

    def get_state(self) -> State:
        return {"journal": self.journal.get_state(), "actions": self._actions, "carried": self._carried.get_state()}
