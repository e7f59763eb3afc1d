"""Judges the policies of a run between rivals by their games against each other, and rates them."""

import contextlib
import itertools
import statistics

from argmax.agents.acting.policy import Policy
from argmax.agents.agent import Agent
from argmax.config.schema import RunConfig
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments
from argmax.envs.encoding.players import players_of
from argmax.errors import Blame
from argmax.playing.episodes import Player, play
from argmax.playing.games.match import Match
from argmax.playing.games.opponents import RandomOpponent
from argmax.playing.games.results import MatchEvaluation
from argmax.playing.games.seats import SeatedPlayer
from argmax.training.driver.signals import Interruption
from argmax.training.driver.sources import StepSource
from argmax.training.evaluation.evaluator import EpisodeScorer, Evaluator, PolicyScores
from argmax.training.evaluation.judges import EpisodeJudge, Holder, Judge, Standing, judge_for
from argmax.training.games.pool import Member, Twin
from argmax.training.games.ratings import elo_rating
from argmax.training.games.source import GameSource

OPENING_MOVES = 4  # the most random moves before two policies play each other, who would otherwise repeat one game
RATED_AGAINST = 3  # the number of the pool's members that a policy plays for its rating, besides random play


class RivalScorer(EpisodeScorer):
    """Plays a run's evaluations in a game between rivals, where it also has policies play each other."""

    def __init__(
        self, agent: Agent, config: RunConfig, training_envs: Environments, stack: contextlib.ExitStack
    ) -> None:
        super().__init__(agent, config, training_envs, stack)
        self._seats = len(players_of(agent.observation_space))
        self._source: GameSource | None = None
        self._twins = Twin(agent.core), Twin(agent.core)

    def follow(self, source: StepSource) -> None:
        self._source = source if isinstance(source, GameSource) else None

    def further_metrics(self, interrupted: Interruption) -> dict[str, float]:
        """The Elo rating of the agent's policy. Each member of the pool that has no rating yet gets one first."""
        members = self._source.pool.members if self._source and self._source.pool else []
        for index, member in enumerate(members):
            if member.rating is None and not interrupted:
                rating = self._rating(self._twins[0].playing(member), members[:index], member.step, interrupted)
                member.rating = None if interrupted else rating
        return {} if interrupted else {"eval_rating": self._rating(None, members, self._agent.steps, interrupted)}

    def play_both(self, rival: Policy, interrupted: Interruption, label: str | None = None) -> list[list[float]]:
        """The returns of the agent's policy and of `rival` in games against each other, as two lists."""
        seed = derive_seed(self._config.seed, label or "challenge", self._agent.steps)
        result = self._match(None, rival, self.episodes, seed, interrupted)
        return [result.returns, result.opponent_returns]

    def _rating(self, policy: Policy | None, earlier: list[Member], step: int, interrupted: Interruption) -> float:
        """The rating of a policy, or of the agent's, by its games against random play and the latest of `earlier`."""
        results = []
        for number, member in enumerate([None, *earlier[-RATED_AGAINST:]]):
            rival = self._twins[1].playing(member) if member else None
            seed = derive_seed(self._config.seed, f"rating {number}", step)
            result = self._match(policy, rival, self.episodes // (RATED_AGAINST + 1), seed, interrupted)
            pairs = zip(result.returns, result.opponent_returns, strict=True)
            points = [(ours > theirs) + (ours == theirs) / 2 for ours, theirs in pairs]
            results.append(((member and member.rating) or 0.0, points))
        return elo_rating(results)

    def _match(
        self, policy: Policy | None, rival: Policy | None, games: int, seed: int, interrupted: Interruption
    ) -> MatchEvaluation:
        """At least so many games, and as many from each seat, against `rival` or else against random play."""
        agent = self._agent
        envs = self.environments
        games = max(-(-games // self._seats), 1) * self._seats
        theirs: Player = SeatedPlayer(agent, envs, 0.0, seed, rival) if rival else RandomOpponent().player(envs, seed)
        match = Match(envs, SeatedPlayer(agent, envs, 0.0, seed, policy), theirs, "a rival", seed, OPENING_MOVES)
        with Blame(lambda: f"the evaluation at step {agent.steps:,} failed"):
            steps = play(envs, match, games, seed, self._config.eval.max_steps)
            return match.score(itertools.takewhile(lambda _: not interrupted, steps), games, warns=False)


class RivalJudge(EpisodeJudge):
    """Keeps the policy that wins their match, since any two good ones score alike against a weak opponent."""

    def challenge(self, scores: PolicyScores, holder: Holder | None, stop: Interruption) -> tuple[bool, Standing]:
        assert scores.played
        ours = Standing(scores.played.mean_return)
        if holder is None:
            return True, ours
        our_returns, their_returns = self._scorer.play_both(holder.policy(), stop)
        if statistics.fmean(our_returns) >= statistics.fmean(their_returns):
            return True, ours
        return False, holder.standing or ours


def scorer_for(agent: Agent, config: RunConfig, envs: Environments, stack: contextlib.ExitStack) -> EpisodeScorer:
    """The scorer of a run that trains in `envs`. The arguments are those of `EpisodeScorer`."""
    has_rivals = len(players_of(agent.observation_space)) > 1 and config.self_play.has_rivals(envs)
    return (RivalScorer if has_rivals else EpisodeScorer)(agent, config, envs, stack)


def judge_of(evaluator: Evaluator) -> Judge | None:
    """The judge that goes with a run's evaluator, if any does."""
    return RivalJudge(evaluator.episodes) if isinstance(evaluator.episodes, RivalScorer) else judge_for(evaluator)
