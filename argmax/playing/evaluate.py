"""Evaluates a policy: plays episodes without learning, and sums their returns."""

import logging
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from argmax.agents.agent import Agent, is_overridden
from argmax.agents.overrides import takes_keyword
from argmax.config.schema import EvalSettings
from argmax.envs.goals import success_in
from argmax.loading import as_agent
from argmax.playing.environments import environments_for
from argmax.playing.episodes import AgentPlayer, PlayedStep, play
from argmax.playing.fingerprints import Fingerprint, involve_chance
from argmax.playing.intervals import margin_of_error
from argmax.settings.base import Settings
from argmax.settings.validation import validate
from argmax.settings.values import Count, Fraction, PositiveCount
from argmax.storage.scores import score_text

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """The result of an evaluation: each episode's return, its length, and whether it was truncated.

    Returns are unclipped, and cover the whole game, not one life. `same_as` has, for each episode, the number of the
    first one with the same observations, actions and rewards. That is its own number unless it repeats an earlier one.
    `involves_chance` says that episodes which started alike went differently, so that a repeat is a coincidence.
    `successes` has each episode's `info["is_success"]` at its last step, and is None if none had that entry.
    """

    returns: list[float]
    lengths: list[int]
    truncated: list[bool]
    same_as: list[int]
    involves_chance: bool = False
    successes: list[bool] | None = None

    @property
    def mean_return(self) -> float:
        """The mean of the episodes' returns."""
        return statistics.fmean(self.returns)

    @property
    def std_return(self) -> float:
        """The population standard deviation of the episodes' returns."""
        return statistics.pstdev(self.returns)

    @property
    def success_rate(self) -> float | None:
        """The share of the episodes that ended in success, or None if the environment does not say."""
        return None if self.successes is None else statistics.fmean(self.successes)

    @property
    def distinct_episodes(self) -> int:
        """How many of the episodes differ. A deterministic game is one, however often it is played."""
        return len(set(self.same_as))

    @property
    def interval(self) -> tuple[float, float] | None:
        """A 95% interval for the mean return. None if all the episodes were one game.

        Where an episode's start decides all of it, only episodes that differ count. That widens the interval, though
        not past the lowest and the highest return.
        """
        if self.distinct_episodes < 2:
            return None
        mean = self.mean_return
        narrow = margin_of_error(self.returns)
        wide = narrow if self.involves_chance else margin_of_error(self.returns, self.distinct_episodes)
        below = max(narrow, min(wide, mean - min(self.returns)))
        above = max(narrow, min(wide, max(self.returns) - mean))
        return mean - below, mean + above

    def describe_episodes(self) -> str:
        """The number of episodes in words, such as "30 episodes" or "30 episodes, of which 4 differ"."""
        count = len(self.returns)
        if self.distinct_episodes == count:
            return f"{count:,} episodes" if count > 1 else "1 episode"
        repeats = "all the same" if self.distinct_episodes == 1 else f"of which {self.distinct_episodes:,} differ"
        return f"{count:,} episodes, {repeats}"

    def __str__(self) -> str:
        details = f"lowest {min(self.returns):g}, highest {max(self.returns):g}"
        if self.interval and self.std_return:
            low, high = (score_text(end, self.interval) for end in self.interval)
            details += f"; 95% interval of the mean {low} to {high}"
        if self.success_rate is not None:
            details += f"; success rate {self.success_rate:.3g}"
        score = f"{score_text(self.mean_return, self.interval or ())} ± {score_text(self.std_return)}"
        return f"mean return {score} over {self.describe_episodes()} ({details})"

    def __repr__(self) -> str:
        return f"<Evaluation: {self}>"


class PlaySettings(Settings):
    """The validated arguments for playing episodes with a fixed policy."""

    episodes: PositiveCount
    seed: Count
    epsilon: Fraction
    max_steps: PositiveCount
    num_envs: PositiveCount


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
        trust: Import the code that a file names.
    """
    agent = as_agent(agent, trust)
    settings = play_settings(agent, episodes=episodes, seed=seed, epsilon=epsilon, max_steps=max_steps)
    with environments_for(agent, env, min(settings.num_envs, settings.episodes), seed=settings.seed) as environments:
        player = AgentPlayer(agent, settings.epsilon, settings.seed)
        steps = play(environments, player, settings.episodes, settings.seed, settings.max_steps)
        return score(steps, settings.episodes)


def score(steps: Iterable[PlayedStep], episodes: int, warns: bool = True) -> Evaluation:
    """Sum played steps into each episode's return and length. It `warns` if the limit on steps cut any episode off."""
    result = Evaluation([0.0] * episodes, [0] * episodes, [False] * episodes, list(range(episodes)))
    fingerprints = [Fingerprint() for _ in range(episodes)]
    successes: dict[int, bool] = {}
    cut = 0
    for step in steps:
        result.returns[step.episode] += float(step.transitions.scores[step.row])
        result.lengths[step.episode] += 1
        result.truncated[step.episode] = step.ends and not step.transitions.terminated[step.row]
        fingerprints[step.episode].add(step)
        cut += step.is_cut
        if step.ends and (infos := step.transitions.infos) and (is_success := success_in(infos[step.row])) is not None:
            successes[step.episode] = is_success
    firsts: dict[bytes, int] = {}
    for episode, fingerprint in enumerate(fingerprints):
        result.same_as[episode] = firsts.setdefault(fingerprint.digest(), episode)
    if cut and warns:
        logger.warning(
            "%d of %d episodes were cut off at %d steps (eval.max_steps).", cut, episodes, max(result.lengths)
        )
    if successes:
        result = replace(result, successes=[successes.get(episode, False) for episode in range(episodes)])
    return replace(result, involves_chance=involve_chance(fingerprints))
