"""`NativeCaller`: makes a joint step's native calls, and sees to it that they stay right."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from argmax.agents.core import AgentCore
from argmax.agents.learning.learner import Learner
from argmax.agents.settings.schedule import NEVER
from argmax.engine.not_compilable import NotCompilableError
from argmax.envs.base import Transitions
from argmax.training.driver.native import supervisor
from argmax.training.driver.native.joint_step import JointStep, NeedsPythonError
from argmax.training.driver.native.supervisor import ASK_LEARNER, BAD_STEP, DUE, EXPLORATION, NO_CHOICE, STEP, STEPS
from argmax.training.driver.sources import LocalSource
from argmax.training.logs.episode_returns import EpisodeStatistics

NO_ORDERS = -1


class NativeCaller:
    """Stores, acts and starts updates by native calls, for as long as it has borrowed the agent's state.

    It hands the state back if a call meets an error, if a part now needs Python, or if other code asks for the state.
    Nothing is then half done, so the plain path can go on. Making it raises `NeedsPythonError` as `JointStep` does.

    Attributes:
        is_unstored: Whether the environments' arrays hold a finished step that is yet to be stored.
        room: How many more steps the learner can store, after those under way, before it must make room.
    """

    def __init__(self, core: AgentCore, learner: Learner, source: LocalSource, scores: EpisodeStatistics) -> None:
        self.arrays = source.envs.arrays
        self.is_borrowing = False
        self.is_unstored = False
        self.room = 0
        self._learner = learner
        self._source = source
        self._device = core.device
        self._overlap = core.networks.engine.overlap
        with self._device:
            self._step = JointStep(source.actor, core.exploration(), learner, self.arrays, scores)
        self._port = self._step.supervisor.port
        # Python reads and writes a memoryview in a fraction of an array's time.
        self._orders = self._step.supervisor.orders.data
        self._levels = self._step.supervisor.levels.data.cast("B").cast("d")
        self._report = self._step.supervisor.report.data
        self._level_at = self._step.actor.exploration.explorer.level
        self._clip = learner.replay.clip
        self._total = 0
        self._joint_steps = 0  # since the step was last refreshed
        self._updates = NO_ORDERS  # the learner's count of updates, for as long as the orders hold

    def borrow(self, total: int) -> None:
        """Take over the agent's state, if that can be done, to train up to the step `total` at most."""
        source = self._source
        under_way = () if source.actions is None else source.envs.streams
        if source.actor.lacks_states(under_way):
            return
        with self._device:
            self._device.recall()
            self._step.borrow(source.actions)
            self._device.borrower = self._hand_back
            self.is_borrowing = True
            self.room = self._learner.room() - len(under_way)
        self._total = total
        self.forget_orders()
        self._store_only(0, NEVER)

    def begin(self) -> int | None:
        """Store any finished step, act, start the environments, and begin the updates that fall due with their steps.

        Returns how many steps the learner has yet to count, which is 0 unless more than updates is due. None if no step
        was started, and the state is handed back.
        """
        learner = self._learner
        report = self._report
        with self._device.lock:
            if not self._is_ready():
                return None
            joined = self._step.calls.store_and_act if self.is_unstored else self._step.calls.act
            self._levels[EXPLORATION] = self._level_at(learner.steps)
            self._call(joined.begin)
            due = report[DUE]
            steps = report[STEPS]
            self.is_unstored = False
            if due == ASK_LEARNER and not self._attend():
                return None
            self._joint_steps += 1
            self.room -= steps
            try:
                with self._source.blame:
                    self._source.envs.start_step()
            finally:  # the updates have begun, even if the step could not
                if due != ASK_LEARNER:
                    learner.count(steps, due)
                    self._updates += due
                if due > 0:
                    joined.go_on(due, self._overlap.is_allowed)
        return steps if due == ASK_LEARNER else 0

    def store(self) -> Transitions | None:
        """Store the finished step, and have the learner make room whenever it has none left.

        Returns the step if the plain path must store and score it instead.
        """
        steps = int(np.count_nonzero(self.arrays.is_step))
        first = 0
        self.is_unstored = False
        with self._device:
            while self._is_ready():
                stop = first + self._learner.room()
                self._store_only(first, stop)
                self._call(self._step.calls.store.begin)
                self._store_only(0, NEVER)
                if self._report[BAD_STEP]:
                    break
                if stop <= steps:
                    self._learner.make_room()
                first = stop
                if first >= steps:
                    self.room = self._learner.room()
                    return None
            self._device.recall()
            transitions = self._step.transitions()
        if not first:
            return transitions
        self._learner.store(replace(transitions, streams=transitions.streams[first:]))
        return None

    def forget_orders(self) -> None:
        """Note that the learner has done some of its own work, which changes when it must next be asked."""
        self._updates = NO_ORDERS

    def pass_on_episodes(self) -> None:
        """Add the episodes that have ended to the statistics."""
        with self._device:
            self._step.scores.catch_up()

    def _call(self, native: Callable[[], None]) -> None:
        self._orders[STEP] = self._learner.steps
        if self._clip:
            self._step.supervisor.rewards[...] = self._clip(self.arrays.rewards)
        if self._port.copies:
            self._port.upload()
            native()
            self._port.download()
        else:
            native()
        self._step.storing.is_ahead = True

    def _attend(self) -> bool:
        """Do what a call that acts has asked Python for. Returns whether it chose the actions."""
        report = self._report
        if report[BAD_STEP] or report[NO_CHOICE]:
            self.is_unstored = bool(report[BAD_STEP])
            with self._device:
                self._device.recall()
                self._step.take_back_noise()
            return False
        if report[supervisor.HAS_CHORES]:
            with self._device:
                self._step.scores.catch_up()
                self._step.actor.exploration.random.refill()
        return True

    def _store_only(self, first: int, stop: int) -> None:
        self._orders[supervisor.FIRST] = first
        self._orders[supervisor.STOP] = stop

    def _is_ready(self) -> bool:
        """Whether the native calls can be made. If anything has changed, they are first brought up to date."""
        step = self._step
        if not self.is_borrowing:
            return False
        if self.arrays.has_masks != step.is_masked:
            self._device.recall()
        elif self._joint_steps >= step.steps_left or not step.watch.holds():
            self._refresh()
        elif self._updates != self._learner.updates:
            self._give_orders()
        return self.is_borrowing

    def _refresh(self) -> None:
        with self._device:
            self._step.count_steps(self._joint_steps)
            self._joint_steps = 0
            try:
                self._step.refresh()
            except (NeedsPythonError, NotCompilableError):
                self._device.recall()
            else:
                self._give_orders()

    def _give_orders(self) -> None:
        """Tell the native step how far it may go before the learner must be asked."""
        learner = self._learner
        self._orders[supervisor.QUIET_UNTIL] = min(learner.quiet_until(self._step.has_update), self._total)
        self._levels[supervisor.LOWEST_REWARD], self._levels[supervisor.HIGHEST_REWARD] = learner.quiet_reward_sizes()
        self._updates = learner.updates

    def _hand_back(self) -> None:
        self._device.borrower = None
        self.is_borrowing = False
        self._step.hand_back()
