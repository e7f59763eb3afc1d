"""Measures a policy on the logged episodes that it does not learn from."""

import logging
from collections.abc import Callable

import numpy as np

from argmax.agents.agent import Agent
from argmax.config.schema import EvalSettings
from argmax.datasets.selections import Selection
from argmax.replay.rewards import CLIPS
from argmax.storage.scores import FITTED_VALUE, LOGGED_VALUE
from argmax.training.evaluation.fitted_q import LoggedTransitions, fitted_value

MOST_STEPS = 100_000
MOST_BYTES = 2**28  # of their observations
MOST_STARTS = 1024

logger = logging.getLogger(__name__)


class HeldOutScorer:
    """Of many held-out episodes, it keeps an evenly spaced sample."""

    def __init__(self, agent: Agent, selection: Selection, fqe_updates: int) -> None:
        self._agent = agent
        self._fqe_updates = fqe_updates
        encoding = agent.core.policy.observations
        row_bytes = int(np.prod(encoding.shape)) * encoding.dtype.itemsize
        most = max(min(MOST_STEPS, MOST_BYTES // row_bytes), 1)
        self._episodes = selection.thinned(most).encoded(encoding, agent.core.policy.actions, masked=True)
        self._logged_value: float | None = None

    @staticmethod
    def of(agent: Agent, fqe_updates: int | None = None) -> "HeldOutScorer | None":
        """The measure of the episodes that an agent's `demos.holdout` keeps back. None if it keeps none.

        `fqe_updates` is by default that of the agent's run.
        """
        dataset = agent.core.dataset
        if not (dataset and dataset.settings.holdout):
            return None
        _, selection = dataset.split()
        if not len(selection):
            logger.warning("demos.holdout: the data is too short to hold any of it out, so nothing is measured on it.")
            return None
        if fqe_updates is None:
            fqe_updates = getattr(agent.config, "eval", EvalSettings()).fqe_updates  # a bare agent has no `eval`
        return HeldOutScorer(agent, selection, 0 if agent.core.policy.state_size else fqe_updates)

    def measure(self, should_stop: Callable[[], bool]) -> dict[str, float]:
        """Once `should_stop` says so, the result means nothing."""
        episodes = self._episodes
        settings = self._agent.config.agent
        now = episodes.places
        later = episodes.places + 1
        starts = episodes.places[episodes.first]
        estimates, choices = self._agent.core.policy.along_episodes(episodes.observations, episodes.masks, starts)
        metrics = {"holdout/agreement": float(np.mean(choices[now] == episodes.actions))}
        if settings.learns_td:
            future = settings.gamma * ~episodes.terminal * estimates[later, choices[later]]
            errors = CLIPS[settings.reward_clip](episodes.rewards) + future - estimates[now, episodes.actions]
            metrics["holdout/td_error"] = float(abs(errors).mean())
        if self._fqe_updates:
            metrics[FITTED_VALUE.metric] = self._fitted_value_of(choices, np.ones(len(episodes), bool), should_stop)
            metrics |= self._value_of_logged_policy(should_stop)
        return metrics

    def _value_of_logged_policy(self, should_stop: Callable[[], bool]) -> dict[str, float]:
        """By the same method as the agent's, so that the two compare. It is the same at every evaluation."""
        episodes = self._episodes
        is_usable = episodes.terminal | ~episodes.last  # the log has no action after an episode that was cut off
        if self._logged_value is None and is_usable.any():
            choices = np.zeros(len(episodes.observations), np.intp)
            choices[episodes.places] = episodes.actions
            value = self._fitted_value_of(choices, is_usable, should_stop)
            self._logged_value = None if should_stop() else value
        return {} if self._logged_value is None else {LOGGED_VALUE: self._logged_value}

    def _fitted_value_of(self, choices: np.ndarray, is_usable: np.ndarray, should_stop: Callable[[], bool]) -> float:
        """Of the policy that makes these choices, from the episodes' first observations."""
        episodes = self._episodes
        observations = self._episodes.observations
        now = episodes.places[is_usable]
        starts = episodes.places[episodes.first][:MOST_STARTS]
        transitions = LoggedTransitions(
            observations=observations[now],
            actions=episodes.actions[is_usable],
            rewards=episodes.rewards[is_usable],
            terminal=episodes.terminal[is_usable],
            next_observations=observations[now + 1],
        )
        return fitted_value(
            self._agent,
            transitions,
            choices[now + 1],
            (observations[starts], choices[starts]),
            self._fqe_updates,
            should_stop,
        )
