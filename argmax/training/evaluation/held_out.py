"""Measures a policy on the logged episodes that it does not learn from."""

import logging
from collections.abc import Callable, Iterator

import numpy as np

from argmax.agents.acting.exploration import only_legal
from argmax.agents.agent import Agent
from argmax.agents.algorithms.dqn import TD
from argmax.agents.learning.nets import without_learning
from argmax.datasets.selections import Selection
from argmax.engine.arrays import to_numpy
from argmax.engine.chainer_loader import Variable, chainer
from argmax.engine.frontend.links import run_link
from argmax.networks.q_network import as_float
from argmax.replay.rewards import CLIPS
from argmax.training.evaluation.fitted_q import Steps, fitted_value

FQE_VALUE = "holdout/fqe_value"
MOST_STEPS = 100_000
MOST_BYTES = 2**28  # of their observations
MOST_STARTS = 1024
BYTES_IN_A_PASS = 2**21

logger = logging.getLogger(__name__)


class HeldOut:
    """Of many held-out episodes, it keeps an evenly spaced sample."""

    def __init__(self, agent: Agent, selection: Selection, fqe_updates: int) -> None:
        self._agent = agent
        self._fqe_updates = fqe_updates
        encoding = agent._observations
        self._row_bytes = int(np.prod(encoding.shape)) * encoding.dtype.itemsize
        most = max(min(MOST_STEPS, MOST_BYTES // self._row_bytes), 1)
        self._episodes = selection.thinned(most).encoded(encoding, agent._actions, masked=True)
        self._logged_value: float | None = None

    @staticmethod
    def of(agent: Agent, fqe_updates: int) -> "HeldOut | None":
        """None if the agent holds nothing out."""
        if not (agent.config.demos and agent.config.demos.holdout):
            return None
        if not len(selection := agent._replay_setup.split()[1]):
            logger.warning("demos.holdout: the data is too short to hold any of it out, so nothing is measured on it.")
            return None
        return HeldOut(agent, selection, 0 if agent.config.network.memory else fqe_updates)

    def measure(self, should_stop: Callable[[], bool]) -> dict[str, float]:
        """Once `should_stop` says so, the result means nothing."""
        episodes, settings = self._episodes, self._agent.config.agent
        now, later = episodes.places, episodes.places + 1
        estimates, choices = self._values_and_choices()
        found = {"holdout/agreement": float(np.mean(choices[now] == episodes.actions))}
        if TD not in settings.losses or settings.losses[TD].weight:
            future = settings.gamma * ~episodes.terminal * estimates[later, choices[later]]
            errors = CLIPS[settings.reward_clip](episodes.rewards) + future - estimates[now, episodes.actions]
            found["holdout/td_error"] = float(abs(errors).mean())
        if self._fqe_updates:
            found[FQE_VALUE] = self._value_of(choices, np.ones(len(episodes), bool), should_stop)
            found |= self._value_of_logged_policy(should_stop)
        return found

    def _values_and_choices(self) -> tuple[np.ndarray, np.ndarray]:
        """For each observation: the Q-values in the user's units, and the policy's action."""
        networks, link, seen = self._agent._networks, self._agent._networks.quiet_online(), self._episodes.observations
        values, preferences = np.zeros((2, len(seen), self._agent._actions.count), np.float32)
        state_size = self._agent._actor.state_size
        state: Variable = None
        with networks.device, without_learning():
            xp = networks.device.xp
            for rows, is_start in self._passes():
                x = as_float(chainer.Variable(xp.asarray(seen[rows])), networks.scale)
                if state_size:
                    state = xp.zeros((len(rows), state_size), np.float32) if is_start else state[: len(rows)]
                    output, state = link.step(x, state)
                else:
                    output = run_link(link, x.array)
                values[rows] = to_numpy(networks.in_users_units(networks.head._estimates(output)).array)
                preferences[rows] = to_numpy(networks.head.q(output).array)
        return values, only_legal(preferences, self._episodes.masks).argmax(axis=1)

    def _passes(self) -> Iterator[tuple[np.ndarray, bool]]:
        """The observations in each pass, and whether it starts anew.

        For a memory, passes go along some episodes side by side. The longest comes first, so those that end fall off.
        """
        count, size = len(self._episodes.observations), max(BYTES_IN_A_PASS // max(self._row_bytes, 2**10), 1)
        starts = self._episodes.places[self._episodes.first] if self._agent._actor.state_size else np.arange(count)
        lengths = np.diff(starts, append=count)
        order = np.argsort(-lengths, kind="stable")
        for group in (order[at : at + size] for at in range(0, len(order), size)):
            for step in range(lengths[group[0]]):
                yield starts[group[lengths[group] > step]] + step, step == 0

    def _value_of_logged_policy(self, should_stop: Callable[[], bool]) -> dict[str, float]:
        """By the same method as the agent's, so that the two compare. It is the same at every evaluation."""
        episodes = self._episodes
        is_usable = episodes.terminal | ~episodes.last  # the log has no action after an episode that was cut off
        if self._logged_value is None and is_usable.any():
            choices = np.zeros(len(episodes.observations), np.intp)
            choices[episodes.places] = episodes.actions
            value = self._value_of(choices, is_usable, should_stop)
            self._logged_value = None if should_stop() else value
        return {} if self._logged_value is None else {"holdout/logged_value": self._logged_value}

    def _value_of(self, choices: np.ndarray, is_usable: np.ndarray, should_stop: Callable[[], bool]) -> float:
        """Of the policy that makes these choices, from the episodes' first observations."""
        episodes, seen = self._episodes, self._episodes.observations
        now, starts = episodes.places[is_usable], episodes.places[episodes.first][:MOST_STARTS]
        steps = Steps(
            observations=seen[now],
            actions=episodes.actions[is_usable],
            rewards=episodes.rewards[is_usable],
            terminal=episodes.terminal[is_usable],
            next_observations=seen[now + 1],
        )
        return fitted_value(
            self._agent, steps, choices[now + 1], (seen[starts], choices[starts]), self._fqe_updates, should_stop
        )
