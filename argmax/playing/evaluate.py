"""Scoring a policy."""

import logging
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from typing import Any

from argmax.agents.agent import Agent
from argmax.agents.overrides import is_overridden, takes
from argmax.config.schema import EvalSettings
from argmax.loading import as_agent
from argmax.playing.environments import environments_for
from argmax.playing.episodes import AgentPlayer, Move, play
from argmax.settings.base import Settings
from argmax.settings.validation import validate
from argmax.settings.values import Count, Fraction, PositiveCount

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """An entry for each episode. Returns are unclipped, and for the whole game."""

    returns: list[float]
    lengths: list[int]
    truncated: list[bool]

    @property
    def mean_return(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def std_return(self) -> float:
        return statistics.pstdev(self.returns)

    def __str__(self) -> str:
        return (
            f"mean return {self.mean_return:.2f} ± {self.std_return:.2f} over {len(self.returns)} episodes "
            f"(lowest {min(self.returns):g}, highest {max(self.returns):g})"
        )

    def __repr__(self) -> str:
        return f"<Evaluation: {self}>"


class PlaySettings(Settings):
    episodes: PositiveCount
    seed: Count
    epsilon: Fraction
    max_steps: PositiveCount
    num_envs: PositiveCount


def play_settings(agent: Agent, **given: Any) -> PlaySettings:
    """What is not given is as in the evaluations of the agent's own run."""
    usual = getattr(agent.config, "eval", None) or EvalSettings()
    env = agent.config.env
    defaults = {
        "epsilon": usual.epsilon,
        "max_steps": usual.max_steps,
        "num_envs": usual.environments(env),
    }
    if is_overridden(agent, "act") and not takes(agent, "act", "stream"):
        defaults["num_envs"] = 1
    return validate(PlaySettings, defaults | {key: value for key, value in given.items() if value is not None})


def evaluate(
    agent: Agent | str | PathLike[str],
    episodes: int = 10,
    seed: int = 0,
    *,
    epsilon: float | None = None,
    env: Any = None,
    max_steps: int | None = None,
    trust: bool = False,
) -> Evaluation:
    """Play episodes without learning. It changes nothing in the agent.

    Args:
        agent: An agent, or anything that `load` takes.
        episodes: How many.
        seed: Fixes the episodes.
        epsilon: The chance of a random action. By default, the run's `eval.epsilon`.
        env: Anything that `Trainer` takes. By default, new environments like those of its run's evaluations.
        max_steps: Episodes are cut off here. By default, the run's `eval.max_steps`.
        trust: Import the code that a file names.
    """
    agent = as_agent(agent, trust)
    settings = play_settings(agent, episodes=episodes, seed=seed, epsilon=epsilon, max_steps=max_steps)
    with environments_for(agent, env, min(settings.num_envs, settings.episodes)) as environments:
        player = AgentPlayer(agent, settings.epsilon, settings.seed)
        return score(
            play(environments, player, settings.episodes, settings.seed, settings.max_steps), settings.episodes
        )


def score(moves: Iterable[Move], episodes: int) -> Evaluation:
    result = Evaluation([0.0] * episodes, [0] * episodes, [False] * episodes)
    cut = 0
    for move in moves:
        result.returns[move.episode] += float(move.transitions.scores[move.row])
        result.lengths[move.episode] += 1
        result.truncated[move.episode] = move.ends and not move.transitions.terminated[move.row]
        cut += move.is_cut
    if cut:
        logger.warning(
            "%d of %d episodes were cut off at %d steps (eval.max_steps).", cut, episodes, max(result.lengths)
        )
    return result
