"""The routines that frame a native step: they check the new steps, pick those to store, and say what is due next."""

import math

import numpy as np

from argmax.agents.acting.random_feed import RandomFeed
from argmax.agents.learning.learner import Learner
from argmax.engine.arrays import Array
from argmax.engine.devices import Device
from argmax.engine.plan.operations import Operation
from argmax.engine.plan.routines import in_blocks, in_parallel, single
from argmax.engine.plan.translation import routine
from argmax.engine.port import Port
from argmax.envs.step_arrays import StepArrays
from argmax.replay.rewards import CompiledRewardCount
from argmax.training.logs.episode_returns import CompiledStatistics

# The entries of `Supervisor.orders`
STEP = 0  # the learner's count of steps
QUIET_UNTIL = 1  # the last step up to which the due updates need no Python
FIRST = 2  # the first of the joint step's steps to store. It is above 0 if a full rollout cut the storing in two
STOP = 3  # the first not to store
# The entries of `Supervisor.levels`
EXPLORATION = 0  # the explorer's ε or temperature
LOWEST_REWARD = 1  # the sizes of the rewards between which the due updates need no Python
HIGHEST_REWARD = 2
# The entries of `Supervisor.report`
BAD_STEP = 0  # set if a reward or an observation is not finite. Nothing is stored then, or chosen
NO_CHOICE = 1  # set if no actions were chosen
STEPS = 2  # how many steps the chosen actions will make
DUE = 3  # how many updates fall due with those, or `ASK_LEARNER`
HAS_CHORES = 4  # set if the random numbers are running out, or the room for ended episodes is

ASK_LEARNER = -1
MOST_UPDATES = 64  # in one call, so that a second Ctrl-C is heard within about a second


class Supervisor:
    """The arrays through which Python directs a native step and hears from it, and the routines that use them.

    Attributes:
        orders: Integers that Python writes.
        levels: Reals that Python writes.
        report: Integers that the routines write.
        rewards: Where Python puts the rewards after clipping, if they are clipped.
        port: Has the device's twins of these and of the environments' arrays.
        is_taken: On the device, whether each row is a step to count.
        has_ended: On the device, whether it is such a step, and ends an episode.
        is_stored: On the device, whether it is a step to store.
    """

    def __init__(self, arrays: StepArrays, learner: Learner, device: Device) -> None:
        self._count = len(arrays.rewards)
        self.orders = np.zeros(4, np.int64)
        self.levels = np.zeros(3)
        self.report = np.zeros(5, np.int64)
        self.rewards = np.zeros(self._count) if learner.replay.clip else arrays.rewards
        inputs = [
            self.orders,
            self.levels,
            self.rewards,
            arrays.rewards,
            arrays.scores,
            arrays.masks,
            arrays.next_masks,
        ]
        inputs += [arrays.terminated, arrays.truncated, arrays.life_lost, arrays.is_step, arrays.will_step]
        self.port = Port(
            device, [*inputs, arrays.observations, arrays.next_observations], [self.report, arrays.actions]
        )
        self.is_taken, self.has_ended, self.is_stored = (device.zeros((self._count,), bool) for _ in range(3))
        self._arrays = arrays
        self._learner = learner
        self._orders = self.port[self.orders]
        self._levels = self.port[self.levels]
        self._report = self.port[self.report]

    def checking(self, observations: Array) -> list[Operation]:
        """The operations that check the steps taken from `observations`, and pick those to count and store."""
        arrays = self._arrays
        port = self.port
        both = [array.reshape(self._count, -1) for array in (observations, port[arrays.next_observations])]
        flags = [port[array] for array in (arrays.is_step, arrays.terminated, arrays.truncated)]
        checks = [routine(self._check_observations, *both)] if observations.dtype.kind == "f" else []
        return [*checks, routine(self._pick, port[arrays.rewards], *flags)]

    def reporting(self, rewards: CompiledRewardCount, random: RandomFeed, scores: CompiledStatistics) -> Operation:
        """The operation that follows the choice of actions, and reports what is due with their steps."""
        return routine(self._report_due, self.port[self._arrays.will_step], rewards, random, scores)

    def _check_observations(self, before: Array, after: Array) -> None:
        for env in in_blocks(self._count):
            for n in in_parallel(before.shape[1]):
                if not (abs(before[env, n]) < math.inf and abs(after[env, n]) < math.inf):
                    self._report[BAD_STEP] = 1

    def _pick(self, rewards: Array, is_step: Array, terminated: Array, truncated: Array) -> None:
        for env in in_parallel(self._count):
            if not abs(single(rewards[env])) < math.inf:
                self._report[BAD_STEP] = 1
        for _ in in_parallel(1):
            place = 0
            for env in range(self._count):
                is_good = is_step[env] and not self._report[BAD_STEP]
                self.is_stored[env] = is_good and place >= self._orders[FIRST] and place < self._orders[STOP]
                self.is_taken[env] = is_good and self._orders[FIRST] == 0
                self.has_ended[env] = self.is_taken[env] and (terminated[env] or truncated[env])
                place += is_step[env]

    def _report_due(
        self, will_step: Array, rewards: CompiledRewardCount, random: RandomFeed, scores: CompiledStatistics
    ) -> None:
        for _ in in_parallel(1):
            steps = 0
            for env in range(self._count):
                steps += will_step[env]
            end = self._orders[STEP] + steps
            due = self._learner.updates_between(self._orders[STEP], end)
            has_chores = random.is_low() or scores.is_full()
            needs_python = has_chores or self._report[BAD_STEP] or self._report[NO_CHOICE]
            is_scaled = due == 0 or rewards.is_within(self._levels[LOWEST_REWARD], self._levels[HIGHEST_REWARD])
            is_quiet = end <= self._orders[QUIET_UNTIL] and due <= MOST_UPDATES and is_scaled and not needs_python
            self._report[STEPS] = steps
            self._report[DUE] = due if is_quiet else ASK_LEARNER
            self._report[HAS_CHORES] = has_chores
