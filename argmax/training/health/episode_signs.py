"""The vital signs of an evaluation: the predicted value beside the return that followed, and random play's score."""

import statistics
from dataclasses import dataclass, field

import numpy as np

from argmax.agents.acting.policy import Policy
from argmax.agents.algorithms.bbf import ResetSchedule
from argmax.agents.core import AgentCore
from argmax.agents.settings.config import AgentConfig
from argmax.config.layers import flatten
from argmax.config.measures import measure_of
from argmax.config.schema import RunConfig
from argmax.engine.arrays import State
from argmax.engine.chainer_loader import chainer
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments, allow_all_if_empty
from argmax.networks.layers.normalization import as_float
from argmax.playing.episodes import PlayedStep, play
from argmax.playing.intervals import margin_of_error
from argmax.storage.scores import MEAN_RETURN
from argmax.training.driver.signals import Interruption
from argmax.training.health import names
from argmax.training.health.network_signs import q_values

FOLLOWED_EPISODES = 8  # of each evaluation
NEGLIGIBLE_DISCOUNT = 0.01
MOST_RANDOM_EPISODES = 20
RANDOM_SHARE = 0.01  # the steps that random play aims at, as a share of the run's

Seen = tuple[np.ndarray, np.ndarray | None]
"""One encoded observation, and its action mask if it has one."""


def values_are_returns(config: AgentConfig) -> bool:
    """Whether the Q-values estimate the discounted sum of the environment's rewards, and nothing besides."""
    agent = config.agent
    return agent.learns_td and not (agent.munchausen or agent.has_bonus or agent.target)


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


class RandomFloor:
    """The score of uniformly random legal actions, which is measured once, in the evaluation's environments.

    It plays whole episodes, for about a hundredth of the run's steps, or else just one. If they turn out far longer
    than that and than the policy's, it gives up, and the run has no floor.
    """

    def __init__(self, policy: Policy, config: RunConfig, state: State | None) -> None:
        self._policy = policy
        self._config = config
        self._measure = measure_of(flatten(config.model_dump(mode="json")), MEAN_RETURN)
        self._returns: list[float] | None = state["returns"] if state and state["measure"] == self._measure else None

    def get_state(self) -> State:
        """The returns, if they have been measured, and the settings that they hold for."""
        return {"returns": self._returns, "measure": self._measure}

    def signs(self, envs: Environments, longest: int, interrupted: Interruption) -> dict[str, float]:
        """The mean return and its margin of error. `longest` is the length of the policy's longest episode."""
        if self._returns is None:
            # An environment that goes through a list of cases must keep its place in it for the next evaluation.
            returns = [] if envs.goes_through_cases else self._play(envs, longest, interrupted)
            self._returns = None if interrupted else returns
        if not self._returns:
            return {}
        margin = {names.RANDOM_MARGIN: margin_of_error(self._returns)} if len(self._returns) > 1 else {}
        return {names.RANDOM_RETURN: statistics.fmean(self._returns), **margin}

    def _play(self, envs: Environments, longest: int, interrupted: Interruption) -> list[float]:
        """Play one episode to learn how long they take, and then as many more as there are steps for."""
        budget = max(int(RANDOM_SHARE * self._config.steps), longest)
        first = self._episodes(envs, 1, 10 * budget, "first", interrupted)
        if first is None:
            return []
        returns, steps = first
        count = min(budget // steps, MOST_RANDOM_EPISODES) - 1
        more = self._episodes(envs, count, 10 * budget, "more", interrupted) if count > 0 else ([], 0)
        return [] if more is None else returns + more[0]

    def _episodes(
        self, envs: Environments, count: int, most_steps: int, label: str, interrupted: Interruption
    ) -> tuple[list[float], int] | None:
        """The returns of `count` episodes, and their steps in all. None if they need more than `most_steps`."""
        seed = derive_seed(self._config.seed, f"random play, {label}")
        random = np.random.default_rng(seed)
        policy = self._policy

        def player(envs: Environments, playing: dict[int, int]) -> np.ndarray:
            masks = None if envs.masks is None else allow_all_if_empty(envs.masks)
            # Resting environments get a legal action too, since those of a vector step regardless.
            actions = policy.greedy(np.zeros((envs.count, policy.actions.count), np.float32), masks)
            for row in playing:
                mask = None if masks is None else masks[row]
                actions[row] = policy.head.random_action(policy.actions.count, mask, random)
            return actions

        returns = [0.0] * count
        steps = 0
        for steps, step in enumerate(play(envs, player, count, seed, self._config.eval.max_steps), 1):
            if interrupted or steps > most_steps:
                return None
            returns[step.episode] += float(step.transitions.scores[step.row])
        return returns, steps
