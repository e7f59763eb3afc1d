"""Bonuses for PQN, whose λ-returns are worked out for a whole rollout before its first update.

A λ-return is linear in the rewards. So the bonuses get returns of their own, in the network's units, which an update
adds to those of the scaled rewards.
"""

import numpy as np

from argmax.agents.acting.policy import Policy
from argmax.agents.algorithms.bonuses.rewards import BONUS_RETURNS, AddBonuses
from argmax.agents.algorithms.bonuses.window import single_steps
from argmax.agents.algorithms.lambda_returns import lambda_returns
from argmax.agents.algorithms.pqn import RolloutLearner
from argmax.agents.learning.learner import LearnerParts
from argmax.engine.arrays import to_numpy
from argmax.engine.chainer_loader import Variable
from argmax.engine.devices import Cpu
from argmax.engine.plan.translation import routine
from argmax.engine.programs import Program
from argmax.replay.sampling.columns import Column, ColumnGroup
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.side_tables import Shapes


class BonusReturns(ColumnGroup):
    """Adds each step's λ-return of the bonuses to a rollout's batches."""

    def side_tables(self, layout: Layout) -> Shapes:
        return {BONUS_RETURNS: ((layout.rows,), np.float32)}

    def columns(self, layout: Layout, steps: int) -> dict[str, Column]:
        return {BONUS_RETURNS: Column((steps,), side_table=BONUS_RETURNS)}


class BonusRolloutLearner(RolloutLearner):
    """PQN's learner, which also goes through each rollout once before its updates, to find the steps' bonuses."""

    def __init__(self, parts: LearnerParts, policy: Policy, bonus: AddBonuses) -> None:
        super().__init__(parts, policy)
        assert parts.config.agent.rollout
        update = self.program

        def bonuses(count: Variable, **inputs: Variable) -> dict[str, Variable]:
            with update.nets_and_batch(count, inputs) as (nets, batch):
                return {"bonuses": bonus.of_steps(nets, single_steps(batch, burn_in=0))[0]}

        program = Program(
            bonuses,
            update.inputs,
            update.guards,
            limits=update.limits,
            examples=update.examples,
            keeps_statistics=update.keeps_statistics,
        )
        self._find_bonuses = parts.networks.engine.compile(program, known_as="the bonus")
        with parts.networks.device as device:
            self._sample = device.load(self.replay.feed.before)
        fields = [("reward", np.float32), ("continues", np.float32), ("following", np.int32)]
        self._steps = np.zeros(self._scheme.size, fields).view(np.recarray)
        self._sums = np.zeros(self._scheme.size)
        trace_decay = parts.config.agent.rollout.trace_decay
        self._sum_up = Cpu(1).load([routine(lambda_returns, self._steps, self._sums, self._gamma, trace_decay)])

    def update(self, count: int = 1) -> None:
        """Find the returns of the rollout's bonuses, and then run its `count` updates."""
        replay = self.replay
        with self._networks.device:
            self._reward_scaler.follow_rewards(self.updates)  # a bonus may read the scaled rewards
            for _ in range(self._scheme.minibatches):  # the first epoch, which has each step once
                replay.prepare()
                self._sample()
                bonuses = to_numpy(self._find_bonuses()["bonuses"])
                self._steps["reward"][to_numpy(replay.batch["rows"])] = bonuses
            replay.seek(self.updates)
            for name in ("continues", "following"):
                self._steps[name] = replay.storage.table[name]
            self._sums.fill(0)
            self._sum_up()
            replay.storage.side.write_all(BONUS_RETURNS, self._sums)
            super().update(count)
