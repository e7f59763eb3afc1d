"""`NativeLoop`: steps local environments in place, with one native call between each two of their steps."""

import time
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from argmax.agents.core import AgentCore
from argmax.agents.learning.learner import Learner
from argmax.envs.base import Transitions
from argmax.training.driver.native.caller import NativeCaller
from argmax.training.driver.sources import LocalSource
from argmax.training.logs.episode_returns import EpisodeStatistics

SECONDS_BETWEEN_YIELDS = 0.1


class PlainLoop(Protocol):
    """The step loop whose work a `NativeLoop` takes over, and can leave to it again at any point."""

    learner: Learner
    episode_stats: EpisodeStatistics
    uncounted: int | None

    def store(self, transitions: Transitions, first_stream: int) -> None:
        """Store and score a joint step."""

    def count_time(self, steps: int, seconds: float) -> None:
        """Count some steps that were taken after the first update toward the run's speed."""


class NativeLoop:
    """Takes the same steps as the plain loop, with the same results, but with no Python for each environment.

    The learner's own Python still runs what is rare: a target sync, a hook, a new reward scale, a rollout's updates.
    Making the loop raises `NeedsPythonError` if some part of the agent has no compiled form.
    """

    def __init__(self, plain: PlainLoop, core: AgentCore, source: LocalSource) -> None:
        self._plain = plain
        self._source = source
        self._device = core.device
        self._mask_history = core.policy.mask_history
        self._caller = NativeCaller(core, plain.learner, source, plain.episode_stats)

    @property
    def is_stale(self) -> bool:
        """Whether the environments have taken other arrays, as they do after a user has played another agent there."""
        return self._caller.arrays is not self._source.envs.arrays

    def until(self, total: int, interrupted: object) -> Iterator[None]:
        """Train toward `total` steps, and yield now and then, and once `interrupted` is true. It may stop short."""
        try:
            self._caller.borrow(total)
            while self._caller.is_borrowing and self._plain.learner.steps < total:
                self._run(total, interrupted)
                yield
        finally:
            self._device.recall()

    def _run(self, total: int, interrupted: object) -> None:
        """Take joint steps until it is time to yield. Every step that the environments have finished is then stored."""
        plain = self._plain
        caller = self._caller
        first = plain.learner.steps
        is_learning = plain.learner.updates > 0
        started = time.perf_counter()
        try:
            self._take_steps(total, interrupted, started + SECONDS_BETWEEN_YIELDS)
            if caller.is_unstored and (left := caller.store()):
                plain.store(self._source.actor.finish_steps(left), 0)
        finally:
            caller.is_unstored = False
            self._source.actions = None if plain.uncounted is None else caller.arrays.actions.astype(np.intp)
        caller.pass_on_episodes()
        if is_learning:
            plain.count_time(plain.learner.steps - first, time.perf_counter() - started)

    def _take_steps(self, total: int, interrupted: object, deadline: float) -> None:
        plain = self._plain
        learner = plain.learner
        caller = self._caller
        arrays = caller.arrays
        blame = self._source.blame
        finish_step = self._source.journal.finish_step
        is_learning = learner.updates > 0
        if not arrays.has_masks:
            self._mask_history.add(None)
        while True:
            if plain.uncounted is None:
                plain.uncounted = caller.begin()
            if plain.uncounted:
                steps = min(plain.uncounted, total - learner.steps)
                learner.advance(steps)
                plain.uncounted -= steps
                caller.forget_orders()
            if plain.uncounted != 0:  # the state was handed back, or the pause is in the middle of this joint step
                return
            if arrays.has_masks:
                self._mask_history.add(arrays.masks)
            with blame:
                finish_step()
            plain.uncounted = None
            caller.is_unstored = True
            if plain.episode_stats.info_keys:
                ended = (arrays.terminated | arrays.truncated).tolist()
                rows = np.flatnonzero(arrays.is_step).tolist()
                plain.episode_stats.add_infos(self._source.envs.infos(), rows, ended)
            if learner.steps >= total or caller.room <= 0 or interrupted or time.perf_counter() > deadline:
                return
            if learner.updates and not is_learning:  # the run's speed counts from here
                return
