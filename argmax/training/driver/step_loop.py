"""The step loop: it takes steps from a source, stores them, and has the learner make the updates that fall due."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from argmax.agents.agent import Agent
from argmax.agents.overrides import overridden_method
from argmax.engine.arrays import State
from argmax.envs.base import Transitions
from argmax.envs.wrappers.randomness import lending_generators
from argmax.training.driver.native.joint_step import NeedsPythonError
from argmax.training.driver.native.loop import NativeLoop
from argmax.training.driver.sources import LocalSource, StepSource
from argmax.training.logs.episode_returns import EpisodeStatistics

# The native step changes only the time, so it is used only where it saves more than it costs.
STEPS_WORTH_COMPILING = 2000  # in a run
STEPS_WORTH_BORROWING = 16  # between two pauses


class StepLoop:
    """Takes transitions from a source, stores them, and has the learner make the updates that fall due.

    It can pause at any step, even with only some environments' steps stored, and that changes nothing that is learned.

    The Python here is the plain path. Wherever it can, a `NativeLoop` takes the steps instead, with the same results.

    Attributes:
        learning_steps: The steps taken since the first update, for the run's speed.
        learning_seconds: The time that `learning_steps` took.
        uncounted: The steps of the joint step under way that the learner has yet to count. None between joint steps.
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
        self._beside_updates = [overridden, *source.in_process]
        self._store = overridden.observe if overridden else self.learner.store
        self.uncounted: int | None = None
        self._may_be_native = overridden is None
        self._native: NativeLoop | None = None
        self._first_step = self.learner.steps
        if state and source.is_restored:
            self.episode_stats.returns = state["scores"]
            self.episode_stats.lengths = state["lengths"]
            self.uncounted = None if state["actions"] is None else state["uncounted"]

    def until(self, total: int, interrupted: object = False, end: int = 0) -> Iterator[None]:
        """Train until the agent has taken `total` steps, yielding now and then where it is safe to stop.

        It yields after the joint step in which `interrupted` turns true. `end` is the step that later calls will reach.
        """
        joint_steps = (total - self.learner.steps) // self._source.streams
        with self._agent.core.networks.overlapping(self._beside_updates, joint_steps), lending_generators():
            is_long = max(total, end) - self._first_step >= STEPS_WORTH_COMPILING
            if is_long and total - self.learner.steps >= STEPS_WORTH_BORROWING and (native := self._native_loop()):
                yield from native.until(total, interrupted)
            yield from self._joint_steps(total)

    def store(self, transitions: Transitions, first_stream: int) -> None:
        """Store and score one step of each environment, numbered from `first_stream`."""
        self._mask_history.add(transitions.masks)
        self._store(transitions, first_stream)
        self._source.score(self.episode_stats, transitions, self.learner.steps, first_stream)

    def count_time(self, steps: int, seconds: float) -> None:
        """Count some steps that were taken after the first update toward the run's speed."""
        self.learning_steps += steps
        self.learning_seconds += seconds

    def _native_loop(self) -> NativeLoop | None:
        """The native loop, which is made on first use. None if the source or some part of the agent needs Python."""
        source = self._source
        if not (self._may_be_native and isinstance(source, LocalSource) and source.acts_plainly):
            return None
        if self._native is None or self._native.is_stale:
            try:
                self._native = NativeLoop(self, self._agent.core, source)
            except NeedsPythonError:
                self._may_be_native = False
                return None
        return self._native

    def _joint_steps(self, total: int) -> Iterator[None]:
        learner = self.learner
        source = self._source
        while learner.steps < total:
            started = time.perf_counter()
            is_learning = learner.updates > 0
            steps = 0
            if self.uncounted is None:
                self.uncounted = source.begin(learner.steps, self.episode_stats)
            if self.uncounted is not None:
                steps = min(self.uncounted, total - learner.steps)
                learner.advance(steps)  # updates and target syncs, while the environments step
                self.uncounted -= steps
            if self.uncounted == 0:
                transitions, first_stream = source.end()
                self.uncounted = None
                self.store(transitions, first_stream)
            if is_learning:
                self.count_time(steps, time.perf_counter() - started)
            yield

    def drop_running_episodes(self) -> None:
        """Forget the episodes that are under way, for a source that has started new ones."""
        self.uncounted = None
        self.episode_stats.reset(range(self._source.streams))
        self.learner.replay.end_episodes()

    def take_metrics(self) -> dict[str, float]:
        """The metrics of the agent, the source and the logged `info` keys since the last call."""
        return {
            **self._agent.core.take_metrics(),
            **self._source.take_metrics(),
            **self.episode_stats.take_info_means(),
        }

    def summary(self) -> dict[str, Any]:
        """The source's entries for the run's summary."""
        return self._source.summary()

    def get_state(self) -> State:
        """The state that a checkpoint keeps of the loop, its source and the episodes that are under way."""
        return {
            "learning_steps": self.learning_steps,
            "learning_seconds": self.learning_seconds,
            "scores": list(self.episode_stats.returns),
            "lengths": list(self.episode_stats.lengths),
            "uncounted": self.uncounted or 0,
            **self._source.get_state(),
        }
