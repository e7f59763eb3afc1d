"""Decides between a run's current policy, the challenger, and its best one so far, the holder.

Both are measured on the same episodes, so that the luck of those episodes cancels. The score that is reported for the
winner comes from other episodes, since the higher of two noisy scores is too high.
"""

import math
import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from argmax.agents.acting.policy import Policy
from argmax.playing.intervals import margin_of_error
from argmax.storage.scores import FITTED_VALUE, MEAN_RETURN, Score
from argmax.training.driver.signals import Interruption
from argmax.training.evaluation.evaluator import EpisodeScorer, Evaluator, PolicyScores
from argmax.training.evaluation.held_out import HeldOutScorer

PLAIN_MARGINS = 1.5  # a gap of this many margins of error, about 3 standard errors, needs no second look
FEWEST_FOR_A_MARGIN = 8  # with fewer episodes, equal returns may well be chance
FEWEST_PAIRS = 4  # the episodes that both sides must have played for a difference to have a margin of error
# In the final, each side plays at most this many evaluations' worth of episodes, kept within the bounds.
EVALUATIONS_IN_FINAL = 4
BOUNDS_OF_FINAL = (16, 100)


class Standing(NamedTuple):
    """Where the best policy stands after a decision.

    Attributes:
        mean: Its latest score in the contest.
        margin: That score's margin of error, or None if it is unknown.
        lead: The sum of its leads in score over the later policies that it was compared with, never below 0.
    """

    mean: float
    margin: float | None = None
    lead: float = 0.0


class Holder(NamedTuple):
    """The best policy so far.

    Attributes:
        policy: Gives the policy, which is loaded only if it has to be measured.
        standing: Its latest score and lead. None unless it was scored in the same way as the current policy.
    """

    policy: Callable[[], Policy]
    standing: Standing | None


class Judge(ABC):
    """Compares policies by one kind of score. Every result is meaningless if a signal came meanwhile."""

    score: Score

    @abstractmethod
    def challenge(self, scores: PolicyScores, holder: Holder | None, stop: Interruption) -> tuple[bool, Standing]:
        """Whether the current policy beats `holder`, the best one so far, and the winner's score and lead.

        `scores` are from the current policy's latest evaluation. `holder` is None if there is no best policy yet.
        """

    @abstractmethod
    def final(self, holder: Holder, stop: Interruption) -> bool:
        """Whether the run's last policy replaces `holder`, the best one so far."""

    @abstractmethod
    def reported_score(self, winner: Policy | None, last: float, is_last_used: bool, stop: Interruption) -> float:
        """The score to report for the winner, which is None if it is the last policy.

        Args:
            last: The last policy's score in the run's last evaluation.
            is_last_used: Whether that evaluation had a part in choosing the winner or in ending the run.
        """


class EpisodeJudge(Judge):
    """Compares policies by playing them from the same seeds, which are new each time."""

    score = MEAN_RETURN

    def __init__(self, scorer: EpisodeScorer) -> None:
        self._scorer = scorer

    def challenge(self, scores: PolicyScores, holder: Holder | None, stop: Interruption) -> tuple[bool, Standing]:
        """Whether the current policy beats `holder`, the best one so far, and the winner's score and lead.

        It must lead by about one standard error, or by up to two if the policies before it fell short. So a run that
        has collapsed seldom ousts the best policy by luck, and one that luck has kept is soon beaten.
        """
        assert scores.played
        ours = _standing(scores.played.returns)
        if holder is None:
            return True, ours
        theirs = holder.standing
        earlier_lead = theirs.lead if theirs else 0.0
        margin = 0.0
        if not (theirs and _is_plain(ours, theirs)):
            returns = self._scorer.play_both(holder.policy(), stop)
            ours, theirs = map(_standing, returns)
            if self._scorer.episodes >= FEWEST_PAIRS:
                margin = margin_of_error(_differences(*returns))
        gain = ours.mean - theirs.mean
        if gain >= min(margin, margin / 2 + earlier_lead):
            return True, ours
        return False, theirs._replace(lead=max(earlier_lead - gain, 0.0))

    def final(self, holder: Holder, stop: Interruption) -> bool:
        """Whether the run's last policy replaces `holder`, the best one so far.

        Both play until one is clearly better, or up to a limit. At the limit the last policy, which has learned more,
        wins unless it is about a standard error behind.
        """
        gains: list[float] = []
        low, high = BOUNDS_OF_FINAL
        most = min(max(EVALUATIONS_IN_FINAL * self._scorer.episodes, low), high)
        while True:
            gains += _differences(*self._scorer.play_both(holder.policy(), stop, f"final {len(gains)}"))
            gain = statistics.fmean(gains)
            margin = margin_of_error(gains)
            if stop or len(gains) >= most or (len(gains) >= FEWEST_PAIRS and abs(gain) >= margin):
                return gain >= -margin / 2

    def reported_score(self, winner: Policy | None, last: float, is_last_used: bool, stop: Interruption) -> float:
        if is_last_used:
            return self._scorer.mean_return(winner, stop, "report")
        return last if winner is None else self._scorer.mean_return(winner, stop)


class HeldOutJudge(Judge):
    """Compares policies by their fitted Q values on one half of the held-out episodes, and reports from the other."""

    score = FITTED_VALUE

    def __init__(self, scorer: HeldOutScorer) -> None:
        self._for_choosing, self._for_reporting = scorer.halves()

    def challenge(
        self, scores: PolicyScores | None, holder: Holder | None, stop: Interruption
    ) -> tuple[bool, Standing]:
        ours = Standing(self._for_choosing.value(None, stop))
        if holder is None:
            return True, ours
        theirs = holder.standing or Standing(self._for_choosing.value(holder.policy(), stop))
        return (True, ours) if ours.mean >= theirs.mean else (False, theirs)

    def final(self, holder: Holder, stop: Interruption) -> bool:
        return self.challenge(None, holder, stop)[0]

    def reported_score(self, winner: Policy | None, last: float, is_last_used: bool, stop: Interruption) -> float:
        """The last policy's value plus the winner's lead over it, so that the value compares with the run's others."""
        if winner is None:
            return last
        return last + self._for_reporting.value(winner, stop) - self._for_reporting.value(None, stop)


def judge_for(evaluator: Evaluator) -> Judge | None:
    """The judge for a run: by its episodes if it plays any, or else by fitted Q values. None if it has neither."""
    if evaluator.episodes:
        return EpisodeJudge(evaluator.episodes)
    return HeldOutJudge(evaluator.held_out) if evaluator.held_out and evaluator.held_out.fits_values else None


def _standing(returns: list[float]) -> Standing:
    margin = margin_of_error(returns) if len(returns) >= FEWEST_FOR_A_MARGIN else None
    return Standing(statistics.fmean(returns), margin)


def _differences(ours: list[float], theirs: list[float]) -> list[float]:
    return [our - their for our, their in zip(ours, theirs, strict=True)]


def _is_plain(ours: Standing, theirs: Standing) -> bool:
    """Whether two scores from different episodes are too far apart for luck, or both have no spread at all."""
    if ours.margin is None or theirs.margin is None:
        return False
    return abs(ours.mean - theirs.mean) >= PLAIN_MARGINS * math.hypot(ours.margin, theirs.margin)
