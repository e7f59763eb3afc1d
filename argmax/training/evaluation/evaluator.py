"""Evaluates a run's policy: in episodes of the environment, and on held-out episodes of the logged data."""

import contextlib
import itertools
from typing import NamedTuple

from argmax.agents.agent import Agent
from argmax.config.schema import RunConfig
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments
from argmax.envs.running_statistics import freeze
from argmax.errors import ArgmaxError, Blame
from argmax.playing.episodes import AgentPlayer, environments_for, play
from argmax.playing.evaluate import Evaluation, score
from argmax.training.driver.signals import Interruption
from argmax.training.evaluation.held_out import HeldOut


class Report(NamedTuple):
    played: Evaluation | None
    held_out: dict[str, float]

    def __str__(self) -> str:
        measures = ", ".join(f"{name.removeprefix('holdout/')} {value:,.4g}" for name, value in self.held_out.items())
        return "; ".join(str(part) for part in (self.played, measures and f"held out: {measures}") if part)

    def as_metrics(self) -> dict[str, float]:
        if self.played is None:
            return self.held_out
        return {"eval_mean_return": self.played.mean_return, "eval_std_return": self.played.std_return, **self.held_out}


class Evaluator:
    """`envs` are those that the run trains in, if any. A mistake in `eval.env` shows at once."""

    def __init__(self, agent: Agent, config: RunConfig, envs: Environments | None, stack: contextlib.ExitStack) -> None:
        self._agent = agent
        self._config = config
        self._stack = stack
        self._plays = bool(envs and config.eval.episodes)
        self._obeys_masks = bool(envs and envs.obeys_masks)
        self._held_out = HeldOut.of(agent, config.eval.fqe_updates)
        self._envs: Environments | None = None
        if self._plays and config.eval.env:
            try:
                self._environments()
            except ArgmaxError as error:
                raise ArgmaxError(f"eval.env: {error}") from error

    @property
    def has_work(self) -> bool:
        return self._plays or self._held_out is not None

    def examine(self, interrupted: Interruption) -> Report | None:
        """None if it was interrupted."""
        played = self._play(interrupted) if self._plays else None
        held_out = self._held_out.measure(lambda: bool(interrupted)) if self._held_out else {}
        return None if interrupted else Report(played, held_out)

    def _play(self, interrupted: Interruption) -> Evaluation:
        agent, settings, envs = self._agent, self._config.eval, self._environments()
        freeze(envs, agent._statistics)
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
