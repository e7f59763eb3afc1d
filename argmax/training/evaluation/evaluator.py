"""Evaluates a run's policy: in episodes of the environment, and on held-out episodes of the logged data."""

import contextlib
import itertools
from typing import Any, NamedTuple

from argmax.agents.agent import Agent
from argmax.config.schema import RunConfig
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments
from argmax.envs.running_statistics import freeze
from argmax.errors import ArgmaxError, Blame
from argmax.playing.environments import environments_for
from argmax.playing.episodes import AgentPlayer, play
from argmax.playing.evaluate import Evaluation, score
from argmax.storage.scores import FITTED_VALUE, MEAN_RETURN, Score
from argmax.training.driver.signals import Interruption
from argmax.training.evaluation.held_out import HeldOutScorer


class PolicyScores(NamedTuple):
    """The results of one evaluation of a policy during training.

    Attributes:
        played: The results of the episodes that were played, or None if there were none.
        held_out: The metrics on held-out logged data, by name.
    """

    played: Evaluation | None
    held_out: dict[str, float]

    def __str__(self) -> str:
        measures = ", ".join(f"{name.removeprefix('holdout/')} {value:,.4g}" for name, value in self.held_out.items())
        return "; ".join(str(part) for part in (self.played, measures and f"held out: {measures}") if part)

    @property
    def deciding_score(self) -> tuple[Score, float | None]:
        """The score that decides which policy is best, and its value, which is None if it was not measured."""
        if self.played:
            return MEAN_RETURN, self.played.mean_return
        return FITTED_VALUE, self.held_out.get(FITTED_VALUE.metric)

    def as_record(self) -> dict[str, Any]:
        """The mean return and the held-out metrics, in the form that a checkpoint keeps."""
        return {"mean_return": self.played and self.played.mean_return, "holdout": self.held_out}

    def as_metrics(self) -> dict[str, float]:
        """The evaluation's results as entries for a line of the log."""
        if self.played is None:
            return self.held_out
        return {"eval_mean_return": self.played.mean_return, "eval_std_return": self.played.std_return, **self.held_out}


class EpisodeScorer:
    """Plays a run's evaluation episodes, in environments that are made once and that `stack` closes.

    They obey action masks if `training_envs` do, unless `eval.env` says otherwise. With an `eval.env` they are made at
    once, so that a mistake in it raises `ArgmaxError` here. Otherwise the first evaluation makes them.
    """

    def __init__(
        self, agent: Agent, config: RunConfig, training_envs: Environments, stack: contextlib.ExitStack
    ) -> None:
        self._agent = agent
        self._config = config
        self._stack = stack
        self._obeys_masks = training_envs.obeys_masks
        self._envs: Environments | None = None
        if config.eval.env:
            try:
                self._environments()
            except ArgmaxError as error:
                raise ArgmaxError(f"eval.env: {error}") from error

    def play(self, interrupted: Interruption) -> Evaluation:
        """Play one evaluation's episodes, with seeds that follow from the run's seed and its step.

        If a signal comes, it stops early, and the result is meaningless.
        """
        agent = self._agent
        settings = self._config.eval
        envs = self._environments()
        freeze(envs, agent.core.policy.statistics)
        seed = derive_seed(self._config.seed, "evaluation", agent.steps)
        moves = play(envs, AgentPlayer(agent, settings.epsilon, seed), settings.episodes, seed, settings.max_steps)
        with Blame(lambda: f"the evaluation at step {agent.steps:,} failed"):
            return score(itertools.takewhile(lambda move: not interrupted, moves), settings.episodes)

    def _environments(self) -> Environments:
        settings = self._config.eval
        if self._envs is None:
            count = min(settings.environments(self._config.env), settings.episodes)
            self._envs = self._stack.enter_context(environments_for(self._agent, None, count))
            if settings.env is None or settings.env.action_mask is None:
                self._envs.obeys_masks = self._obeys_masks
        return self._envs


class Evaluator:
    """Scores an agent's policy by playing episodes, if given an `EpisodeScorer`, and on any held-out logged data."""

    def __init__(self, agent: Agent, episodes: EpisodeScorer | None = None) -> None:
        self._episodes = episodes
        self._held_out = HeldOutScorer.of(agent)

    @property
    def has_work(self) -> bool:
        """Whether there is any way to score the policy."""
        return self._episodes is not None or self._held_out is not None

    def evaluate(self, interrupted: Interruption) -> PolicyScores | None:
        """Score the policy as it is now. None if a signal came meanwhile."""
        played = self._episodes.play(interrupted) if self._episodes else None
        held_out = self._held_out.measure(lambda: bool(interrupted)) if self._held_out else {}
        return None if interrupted else PolicyScores(played, held_out)
