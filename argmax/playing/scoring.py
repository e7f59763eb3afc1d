"""Sums the steps of played episodes into an `Evaluation`."""

import logging
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from argmax.envs.goals import success_in
from argmax.playing.episodes import PlayedStep
from argmax.playing.fingerprints import Fingerprint, involve_chance
from argmax.playing.intervals import margin_of_error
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

    def further_metrics(self) -> dict[str, float]:
        """What a kind of evaluation adds to a run's log, beside the returns."""
        return {}

    def further_fields(self) -> dict[str, Any]:
        """What a kind of evaluation adds to its attributes, when it is printed as JSON."""
        return {}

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
