"""Evaluates a policy: plays episodes without learning."""

from os import PathLike
from typing import Any

from argmax.agents.agent import Agent, is_overridden
from argmax.agents.overrides import takes_keyword
from argmax.config.schema import EvalSettings
from argmax.loading import as_agent
from argmax.playing.environments import environments_for
from argmax.playing.episodes import play
from argmax.playing.lineups import Lineup, score_of
from argmax.playing.scoring import Evaluation
from argmax.settings.base import Settings
from argmax.settings.validation import validate
from argmax.settings.values import Count, Fraction, PositiveCount


class PlaySettings(Settings):
    """The validated arguments for playing episodes with a fixed policy."""

    episodes: PositiveCount
    seed: Count
    epsilon: Fraction
    max_steps: PositiveCount
    num_envs: PositiveCount
    opening_moves: Count | None = None


def play_settings(agent: Agent, **given: Any) -> PlaySettings:
    """Validate the `given` arguments for playing episodes. Any that is None comes from the agent's `eval` section."""
    eval_settings = getattr(agent.config, "eval", None) or EvalSettings()
    env = agent.config.env
    defaults = {
        "epsilon": eval_settings.epsilon,
        "max_steps": eval_settings.max_steps,
        "num_envs": eval_settings.environments(env),
    }
    if is_overridden(agent, "act") and not takes_keyword(agent, "act", "stream"):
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
    opponent: Any = None,
    opening_moves: int | None = None,
    trust: bool = False,
) -> Evaluation:
    """Score an agent by playing episodes without learning. Nothing in the agent changes.

    Args:
        agent: An agent, or anything that `load` takes.
        episodes: How many episodes to play.
        seed: Fixes the episodes' random numbers.
        epsilon: The chance of a random action. By default, the run's `eval.epsilon`.
        env: Anything that `Trainer` takes. By default, new environments like those of its run's evaluations.
        max_steps: Episodes are cut off here. By default, the run's `eval.max_steps`.
        opponent: In a game, who has the other seats: `random`, `self`, an agent, anything that `load` takes, or a
            function of the observation. By default, the run's `eval.opponent`.
        opening_moves: A game against an opponent starts with 1 to this many random moves. By default, the run's
            `eval.opening_moves`.
        trust: Import the code that a file names.
    """
    agent = as_agent(agent, trust)
    settings = play_settings(
        agent, episodes=episodes, seed=seed, epsilon=epsilon, max_steps=max_steps, opening_moves=opening_moves
    )
    with environments_for(agent, env, min(settings.num_envs, settings.episodes), seed=settings.seed) as environments:
        lineup = Lineup(agent, environments, opponent, settings.opening_moves, trust)
        player = lineup.player(environments, settings.epsilon, settings.seed)
        steps = play(environments, player, settings.episodes, settings.seed, settings.max_steps)
        return score_of(player, steps, settings.episodes)
