"""`VitalSigns`: the periodic task that puts a run's vital signs in its log."""

import math

import numpy as np

from argmax.agents.agent import Agent
from argmax.config.schema import RunConfig
from argmax.engine.arrays import State
from argmax.envs.encoding.players import players_of
from argmax.replay.replay import Replay
from argmax.training.driver.driver import Pause, PeriodicTask
from argmax.training.driver.signals import Interruption
from argmax.training.evaluation.evaluator import Evaluator, PolicyScores
from argmax.training.health import names
from argmax.training.health.network_signs import NetworkProbe
from argmax.training.health.random_floor import RandomFloor
from argmax.training.health.update_size import update_signs, weight_size
from argmax.training.health.value_check import ValueCheck, values_are_returns

FEWEST_LINES_BETWEEN = 5  # of the log, from one measurement to the next
FEWEST_STEPS_BETWEEN = 2000
UPDATES_BETWEEN = 1000  # in pretraining


class VitalSigns(PeriodicTask):
    """Adds the vital signs to every few lines of the log, to its last line, and to each evaluation.

    It only reads the agent. Its own state changes only at multiples of its interval and at the first evaluation, so
    stopping a run changes none of the later signs.
    """

    def __init__(self, agent: Agent, config: RunConfig, state: State | None) -> None:
        core = agent.core
        lines = max(FEWEST_LINES_BETWEEN, math.ceil(FEWEST_STEPS_BETWEEN / config.log.every))
        self.every = {"steps": lines * config.log.every, "updates": UPDATES_BETWEEN}
        self._core = core
        self._config = config
        self._probe = NetworkProbe(core, state and state["sample"])
        self._floor = RandomFloor(agent, config, state and state["floor"])
        self._rewards: list[float] = state["rewards"] if state else []  # the lowest and the highest so far
        self._steps_seen: int = state["steps_seen"] if state else 0  # how many of the ring's steps those cover
        self._skipped: Pause | None = None
        with core.device:
            self._first_size: float = state["first_size"] if state else weight_size(core.networks.optimizer)

    def get_state(self) -> State:
        """What the later signs depend on, for a checkpoint."""
        return {
            "sample": self._probe.get_state(),
            "floor": self._floor.get_state(),
            "rewards": self._rewards,
            "steps_seen": self._steps_seen,
            "first_size": self._first_size,
        }

    def run(self, pause: Pause) -> None:
        core = self._core
        is_due = self.is_due(pause)
        if not (self._config.log.vital_signs and pause.row):
            return
        if not (is_due or pause.is_last):
            self._skipped = pause
            return
        if core.learner is None or not core.updates or not len(replay := core.learner.replay):
            return
        with core.device:
            signs = self._probe.measure(replay, remembers=is_due)
            signs |= update_signs(core.networks.optimizer, core.updates, self._first_size)
            signs |= self._reward_signs(replay, remembers=is_due)
        pause.row |= signs

    def has_skipped(self, pause: Pause) -> bool:
        """Whether this pause's line got no signs because they were not due, and the run was not known to end there."""
        return pause is self._skipped

    def evaluate(self, evaluator: Evaluator, interrupted: Interruption) -> tuple[PolicyScores | None, dict[str, float]]:
        """Have the evaluator score the policy, and give its scores and that evaluation's signs.

        The scores are None if a signal came meanwhile.
        """
        scorer = evaluator.episodes
        if not (self._config.log.vital_signs and self._config.length.amount and scorer):
            return evaluator.evaluate(interrupted), {}
        is_game = players_of(self._core.policy.observations.space)  # whose episode has several players' values
        check = ValueCheck(self._core)
        scores = evaluator.evaluate(interrupted, check if values_are_returns(self._config) and not is_game else None)
        if scores is None or scores.played is None:
            return scores, {}
        signs = check.signs() | self._floor.signs(scorer.environments, max(scores.played.lengths), interrupted)
        return None if interrupted else scores, signs

    def _reward_signs(self, replay: Replay, remembers: bool) -> dict[str, float]:
        """The range of the stored rewards so far, for which only the steps since the last measurement are read."""
        storage = replay.storage
        ring = storage.ring
        stored = storage.table["reward"]
        new = stored[ring.row_of(np.arange(max(self._steps_seen, ring.oldest), ring.added))]
        rewards = np.concatenate([self._rewards or stored[: storage.layout.pinned_rows], new])
        lowest = float(rewards.min())
        highest = float(rewards.max())
        if not (lowest or highest) and replay.reward_size:  # the few that were not 0 have left the replay unread
            return {}
        if remembers:
            self._rewards = [lowest, highest]
            self._steps_seen = ring.added
        return {names.LOWEST_REWARD: lowest, names.HIGHEST_REWARD: highest}
