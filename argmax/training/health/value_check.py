"""`ValueCheck`: sets the value that a network predicts in an evaluation beside the return that follows."""

import statistics
from dataclasses import dataclass, field

import numpy as np

from argmax.agents.algorithms.bbf import ResetSchedule
from argmax.agents.core import AgentCore
from argmax.agents.settings.config import AgentConfig
from argmax.engine.chainer_loader import chainer
from argmax.envs.base import allow_all_if_empty
from argmax.networks.layers.normalization import as_float
from argmax.playing.episodes import PlayedStep
from argmax.training.health import names
from argmax.training.health.network_signs import q_values

FOLLOWED_EPISODES = 8  # of each evaluation
NEGLIGIBLE_DISCOUNT = 0.01

Seen = tuple[np.ndarray, np.ndarray | None]
"""One encoded observation, and its action mask if it has one."""


def values_are_returns(config: AgentConfig) -> bool:
    """Whether the Q-values estimate the discounted sum of the environment's rewards, and nothing besides."""
    agent = config.agent
    return agent.learns_td and not (agent.munchausen or agent.has_bonus or agent.target or agent.mixer != "none")


@dataclass
class _Episode:
    """An episode up to the end of its first Bellman backup. `last` is set if it was truncated before that."""

    first: Seen
    rewards: list[float] = field(default_factory=list)
    last: Seen | None = None
    is_over: bool = False


class ValueCheck:
    """Follows an evaluation's first episodes, to set the value predicted at their starts beside what followed.

    Both are in the units of the rewards after any clipping, and both stop at a lost life if the backups do. Where a
    time limit cut an episode short, the network's discounted value for the rest is taken off its prediction.
    """

    episodes = FOLLOWED_EPISODES

    def __init__(self, core: AgentCore) -> None:
        self._core = core
        self._episodes: dict[int, _Episode] = {}

    def add(self, step: PlayedStep) -> None:
        """Take the next step of one of the first `episodes` episodes."""
        transitions = step.transitions
        row = step.row
        episode = self._episodes.get(step.episode)
        if episode is None:
            episode = _Episode(_seen(transitions.observations, transitions.masks, row))
            self._episodes[step.episode] = episode
        if episode.is_over:
            return
        episode.rewards.append(transitions.rewards.item(row))
        if transitions.life_lost.item(row):
            episode.is_over = True
        elif step.ends and not transitions.terminated[row]:
            episode.last = _seen(transitions.next_observations, transitions.next_masks, row)

    def signs(self) -> dict[str, float]:
        """The means of the predictions and of the discounted returns. Empty where the two cannot be compared."""
        core = self._core
        episodes = list(self._episodes.values())
        if not (episodes and core.learner):
            return {}
        annealed = ResetSchedule(core.config).annealed.get("gamma")
        gamma = float(annealed(max(core.updates - 1, 0))) if annealed else core.config.agent.gamma
        rests = [(episode.last, gamma ** len(episode.rewards)) for episode in episodes if episode.last]
        if core.policy.state_size:  # its value at an episode's last step would need the whole episode
            if any(discount > NEGLIGIBLE_DISCOUNT for _, discount in rests):
                return {}
            rests = []
        values = self._values([episode.first for episode in episodes] + [last for last, _ in rests])
        if values is None:
            return {}
        factors = [1.0] * len(episodes) + [-discount for _, discount in rests]
        clip = core.learner.replay.clip or np.asarray
        returns = [(clip(np.array(one.rewards)) * gamma ** np.arange(len(one.rewards))).sum() for one in episodes]
        return {
            names.PREDICTED_VALUE: float((values * factors).sum()) / len(episodes),
            names.DISCOUNTED_RETURN: statistics.fmean(returns),
        }

    def _values(self, seen: list[Seen]) -> np.ndarray | None:
        policy = self._core.policy
        observations, masks = zip(*seen, strict=True)
        inputs = as_float(chainer.Variable(np.array(observations)), policy.observations.scale)
        q = q_values(self._core, inputs.array)
        legal = None if any(mask is None for mask in masks) else allow_all_if_empty(np.array(masks))
        return None if q is None else policy.best_values(q, legal)


def _seen(observations: np.ndarray, masks: np.ndarray | None, row: int) -> Seen:
    return observations[row].copy(), None if masks is None else masks[row].copy()
