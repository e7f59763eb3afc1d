"""Measures a policy on the logged episodes that it does not learn from."""

from collections.abc import Callable

import numpy as np

from argmax.agents.acting.policy import Policy
from argmax.agents.agent import Agent
from argmax.config.schema import EvalSettings
from argmax.datasets.selections import MID_EPISODE, Selection
from argmax.replay.rewards import CLIPS
from argmax.storage.scores import FITTED_VALUE, LOGGED_VALUE
from argmax.training.driver.signals import Interruption
from argmax.training.evaluation.fitted_q import LoggedTransitions, fitted_value

MOST_STEPS = 100_000  # the most held-out steps that are scored
MOST_BYTES = 2**28  # the most memory that their observations may take
BLOCK_STEPS = 100  # a log that is too long to score whole, and has no episodes to sample, is sampled in such blocks


class HeldOutScorer:
    """Scores an agent's policy on held-out logged episodes. If there are very many, it uses a random sample.

    A value is a mean over the episodes' first observations. It is over all observations if the discount is 0, or if the
    held-out steps are only the end of a long episode, since no step is then more of a start than another.
    """

    def __init__(self, agent: Agent, selection: Selection, fqe_updates: int) -> None:
        self._agent = agent
        self._fqe_updates = fqe_updates
        encoding = agent.core.policy.observations
        row_bytes = int(np.prod(encoding.shape)) * encoding.dtype.itemsize
        most = max(min(MOST_STEPS, MOST_BYTES // row_bytes), 1)
        starts_episodes = np.isin(selection.starts - 1, [-1, *selection.source.ends]).all()
        self._every_step_starts = agent.config.agent.gamma == 0 or not starts_episodes
        if len(selection) > most:
            may_cut = self._every_step_starts and not agent.core.policy.state_size
            _, selection = (_in_blocks(selection) if may_cut else selection).split(most / len(selection))
        self._selection = selection
        self._episodes = selection.encoded(encoding, agent.core.policy.actions, masked=True)
        self._logged_value: float | None = None

    @staticmethod
    def of(agent: Agent, fqe_updates: int | None = None) -> "HeldOutScorer | None":
        """A scorer for the episodes that an agent's dataset keeps back, or None if it keeps none.

        `fqe_updates`, the length of fitted Q evaluation, is by default the agent's `eval.fqe_updates`. A recurrent
        policy gets no fitted Q evaluation.
        """
        selection = agent.core.dataset.held_out() if agent.core.dataset else None
        if selection is None:
            return None
        if fqe_updates is None:
            fqe_updates = getattr(agent.config, "eval", EvalSettings()).fqe_updates  # a bare agent has no `eval`
        return HeldOutScorer(agent, selection, 0 if agent.core.policy.state_size else fqe_updates)

    @property
    def fits_values(self) -> bool:
        """Whether the metrics include fitted Q values."""
        return self._fqe_updates > 0

    def halves(self) -> tuple["HeldOutScorer", "HeldOutScorer"]:
        """Two scorers that share the held-out steps between them. A single step goes to both."""
        first, second = (
            HeldOutScorer(self._agent, half, self._fqe_updates) if len(half) else self
            for half in self._selection.split(0.5)
        )
        return first, second

    def value(self, policy: Policy | None, interrupted: Interruption) -> float:
        """The fitted Q value of `policy`, or of the agent's. If a signal comes meanwhile, it is meaningless."""
        episodes = self._episodes
        starts = episodes.observation_indices[episodes.first]
        _, choices = (policy or self._agent.core.policy).along_episodes(episodes.observations, episodes.masks, starts)
        return self._fitted_value_of(choices, np.ones(len(episodes), bool), lambda: bool(interrupted))

    def measure(self, should_stop: Callable[[], bool]) -> dict[str, float]:
        """The policy's held-out metrics: agreement with the logged actions, and TD error and fitted Q values if used.

        If `should_stop` returns True meanwhile, the result is meaningless.
        """
        episodes = self._episodes
        settings = self._agent.config.agent
        now = episodes.observation_indices
        later = episodes.observation_indices + 1
        starts = episodes.observation_indices[episodes.first]
        estimates, choices = self._agent.core.policy.along_episodes(episodes.observations, episodes.masks, starts)
        metrics = {"holdout/agreement": float(np.mean(choices[now] == episodes.actions))}
        if settings.learns_td:
            value_of = self._agent.core.policy.actions.value_of
            future = settings.gamma * ~episodes.terminal * value_of(estimates[later], choices[later])
            errors = CLIPS[settings.reward_clip](episodes.rewards) + future - value_of(estimates[now], episodes.actions)
            metrics["holdout/td_error"] = float(abs(errors).mean())
        if self._fqe_updates:
            metrics[FITTED_VALUE.metric] = self._fitted_value_of(choices, np.ones(len(episodes), bool), should_stop)
            metrics |= self._value_of_logged_policy(should_stop)
        return metrics

    def _value_of_logged_policy(self, should_stop: Callable[[], bool]) -> dict[str, float]:
        """The fitted Q value of the policy that made the data, as a metric. Empty if it could not be estimated.

        The method is the same as for the agent's policy, so that the two compare. It is computed only once.
        """
        episodes = self._episodes
        is_usable = episodes.terminal | ~episodes.last  # the log has no action after an episode that was cut off
        if self._logged_value is None and is_usable.any():
            choices = np.zeros((len(episodes.observations), *episodes.actions.shape[1:]), np.intp)
            choices[episodes.observation_indices] = episodes.actions
            value = self._fitted_value_of(choices, is_usable, should_stop)
            self._logged_value = None if should_stop() else value
        return {} if self._logged_value is None else {LOGGED_VALUE: self._logged_value}

    def _fitted_value_of(self, choices: np.ndarray, is_usable: np.ndarray, should_stop: Callable[[], bool]) -> float:
        """The fitted Q value, at the episodes' starts, of a policy whose action at each observation is in `choices`.

        It is fitted on the transitions that `is_usable` marks.
        """
        episodes = self._episodes
        observations = self._episodes.observations
        now = episodes.observation_indices[is_usable]
        starts = episodes.observation_indices[episodes.first | self._every_step_starts]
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


def _in_blocks(selection: Selection) -> Selection:
    """The same steps, in spans of at most `BLOCK_STEPS`."""
    counts = (selection.ends - selection.starts) // BLOCK_STEPS + 1
    spans = np.repeat(np.arange(len(counts)), counts)
    starts = selection.starts[spans] + BLOCK_STEPS * (np.arange(len(spans)) - (counts.cumsum() - counts)[spans])
    ends = np.minimum(starts + BLOCK_STEPS - 1, selection.ends[spans])
    finished = np.where(ends == selection.ends[spans], selection.finished_episodes[spans], MID_EPISODE)
    return Selection(selection.source, starts, ends, finished)
