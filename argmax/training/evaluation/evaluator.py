"""Evaluates a run's policy: in episodes of the environment, and on held-out episodes of the logged data."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from argmax.agents.acting.policy import Policy
from argmax.agents.agent import Agent
from argmax.config.schema import RunConfig
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments
from argmax.envs.encoding.players import players_of
from argmax.envs.running_statistics import freeze
from argmax.errors import ArgmaxError, Blame
from argmax.playing.environments import environments_for
from argmax.playing.episodes import PlayedStep, play
from argmax.playing.lineups import Lineup, score_of
from argmax.playing.scoring import Evaluation
from argmax.training.driver.signals import Interruption
from argmax.training.driver.sources import StepSource
from argmax.training.evaluation.held_out import HeldOutScorer


class PolicyScores(NamedTuple):
    """The results of one evaluation of a policy during training.

    Attributes:
        played: The results of the episodes that were played, or None if there were none.
        held_out: The metrics on held-out logged data, by name.
        further: Any other metrics of the episodes' scorer, by name.
    """

    played: Evaluation | None
    held_out: dict[str, float]
    further: dict[str, float] = {}

    def __str__(self) -> str:
        measures = ", ".join(f"{name.removeprefix('holdout/')} {value:,.4g}" for name, value in self.held_out.items())
        return "; ".join(str(part) for part in (self.played, measures and f"held out: {measures}") if part)

    def as_record(self) -> dict[str, Any]:
        """The mean return, any success rate and the held-out metrics, in the form that a checkpoint keeps."""
        record = {"mean_return": self.played and self.played.mean_return, "holdout": self.held_out}
        return record | {"success_rate": self.played and self.played.success_rate}

    def as_metrics(self) -> dict[str, float]:
        """The evaluation's results as entries for a line of the log."""
        if self.played is None:
            return self.held_out
        return {
            "eval_mean_return": self.played.mean_return,
            "eval_std_return": self.played.std_return,
            "eval_distinct_episodes": self.played.distinct_episodes,
            **({} if self.played.success_rate is None else {"eval_success_rate": self.played.success_rate}),
            **self.played.further_metrics(),
            **self.further,
            **self.held_out,
        }


class StepWatcher(Protocol):
    """Follows the first `episodes` episodes of an evaluation."""

    episodes: int

    def add(self, step: PlayedStep) -> None:
        """Take the next step of one of those episodes."""


class _Played(NamedTuple):
    """The results of some episodes, and a hash of each one's first observation by its number."""

    result: Evaluation
    starts: dict[int, int]


class EpisodeScorer:
    """Plays a run's evaluation episodes, in environments that are made once and that `stack` closes.

    They obey action masks if `training_envs` do, unless `eval.env` says otherwise. With an `eval.env` they are made at
    once, so that a mistake in it raises `ArgmaxError` here. So they are for a game, whose opponent is found at
    once too. Otherwise the first evaluation makes them.
    """

    def __init__(
        self, agent: Agent, config: RunConfig, training_envs: Environments, stack: contextlib.ExitStack
    ) -> None:
        self._agent = agent
        self._config = config
        self._stack = stack
        self._obeys_masks = training_envs.obeys_masks
        self._envs: dict[str, Environments] = {}  # by who plays in them
        self._latest: _Played | None = None
        self._has_twin_envs: bool | None = None  # whether each side of a contest plays in its own. None until tried
        self.episodes = config.eval.episodes
        if config.eval.env:
            try:
                self._environments("evaluation")
            except ArgmaxError as error:
                raise ArgmaxError(f"eval.env: {error}") from error
        self._lineup = Lineup(agent, self.environments) if players_of(agent.observation_space) else None

    def follow(self, source: StepSource) -> None:
        """Take note of the run's source of steps, for a scorer that also rates what is kept there."""

    def further_metrics(self, interrupted: Interruption) -> dict[str, float]:
        """What else a scorer measures at each evaluation, besides its episodes. By default, nothing."""
        return {}

    @property
    def environments(self) -> Environments:
        """The environments that the evaluations play in."""
        return self._environments("evaluation")

    def play(self, interrupted: Interruption, watcher: StepWatcher | None = None) -> Evaluation:
        """Play one evaluation's episodes, with seeds that follow from the run's seed and its step.

        If a signal comes, it stops early, and the result is meaningless.
        """
        self._latest = self._play(None, interrupted, "evaluation", warns=True, watcher=watcher)
        return self._latest.result

    def mean_return(self, policy: Policy | None, interrupted: Interruption, label: str = "evaluation") -> float:
        """The mean return of `policy`, or of the agent's, from the seeds that `label` gives at the run's step."""
        return self._play(policy, interrupted, label).result.mean_return

    def play_both(self, rival: Policy, interrupted: Interruption, label: str | None = None) -> list[list[float]]:
        """The returns of the agent's policy and of `rival` in the same episodes, as two lists.

        The episodes are those of the latest `play`, or new ones for each `label`.
        """
        if not self._has_twin_envs:
            ours = self._play(None, interrupted, label) if label or not self._latest else self._latest
            theirs = self._play(rival, interrupted, label)
            # Under a normalizing wrapper, two policies see the same start differently.
            if ours.starts == theirs.starts or rival.statistics or interrupted or self._has_twin_envs is False:
                return [ours.result.returns, theirs.result.returns]
            if not (in_twins := self._try_twin_envs(rival, interrupted, label)):
                return [ours.result.returns, theirs.result.returns]
        else:
            in_twins = self._play_in_twin_envs(rival, interrupted, label)
        return [played.result.returns for played in in_twins]

    def _try_twin_envs(self, rival: Policy, interrupted: Interruption, label: str | None) -> list[_Played]:
        """Play both sides in new environments of their own, and keep those if that gives them the same starts.

        It does for an environment that ignores its seeds and goes through a list of cases, since the two then keep in
        step. Otherwise the result is empty.
        """
        with contextlib.ExitStack() as stack, contextlib.suppress(ArgmaxError):  # there may be room for no more
            self._has_twin_envs = False
            self._envs |= {side: self._make_environments(stack) for side in ("challenger", "holder")}
            ours, theirs = self._play_in_twin_envs(rival, interrupted, label)
            if ours.starts == theirs.starts:
                self._has_twin_envs = True
                self._stack.enter_context(stack.pop_all())
                return [ours, theirs]
        return []

    def _play_in_twin_envs(self, rival: Policy, interrupted: Interruption, label: str | None) -> list[_Played]:
        return [self._play(None, interrupted, label, "challenger"), self._play(rival, interrupted, label, "holder")]

    def _play(
        self,
        policy: Policy | None,
        interrupted: Interruption,
        label: str | None,
        side: str = "evaluation",
        warns: bool = False,
        watcher: StepWatcher | None = None,
    ) -> _Played:
        agent = self._agent
        settings = self._config.eval
        envs = self._environments(side)
        freeze(envs, (policy or agent.core.policy).statistics)
        label = label or "evaluation"
        if not agent.steps and agent.updates:  # or every evaluation during pretraining would play the same episodes
            label += f" at update {agent.updates}"
        seed = derive_seed(self._config.seed, label, agent.steps)
        player = (self._lineup or Lineup(agent, envs)).player(envs, settings.epsilon, seed, policy)
        starts: dict[int, int] = {}

        def steps() -> Iterator[PlayedStep]:
            for step in play(envs, player, settings.episodes, seed, settings.max_steps):
                if interrupted:
                    return
                if step.episode not in starts:
                    starts[step.episode] = hash(step.transitions.observations[step.row].tobytes())
                if watcher and step.episode < watcher.episodes:
                    watcher.add(step)
                yield step

        with Blame(lambda: f"the evaluation at step {agent.steps:,} failed"):
            return _Played(score_of(player, steps(), settings.episodes, warns), starts)

    def _environments(self, side: str) -> Environments:
        if side not in self._envs:
            self._envs[side] = self._make_environments(self._stack)
        return self._envs[side]

    def _make_environments(self, stack: contextlib.ExitStack) -> Environments:
        settings = self._config.eval
        count = min(settings.environments(self._config.env), settings.episodes)
        envs = stack.enter_context(environments_for(self._agent, None, count))
        if settings.env is None or settings.env.action_mask is None:
            envs.obeys_masks = self._obeys_masks
        return envs


class Evaluator:
    """Scores an agent's policy by playing episodes, if given an `EpisodeScorer`, and on any held-out logged data."""

    def __init__(self, agent: Agent, episodes: EpisodeScorer | None = None, fqe_updates: int | None = None) -> None:
        self.episodes = episodes
        self.held_out = HeldOutScorer.of(agent, fqe_updates)

    @property
    def has_work(self) -> bool:
        """Whether there is any way to score the policy."""
        return self.episodes is not None or self.held_out is not None

    def evaluate(self, interrupted: Interruption, watcher: StepWatcher | None = None) -> PolicyScores | None:
        """Score the policy as it is now. None if a signal came meanwhile."""
        played = self.episodes.play(interrupted, watcher) if self.episodes else None
        held_out = self.held_out.measure(lambda: bool(interrupted)) if self.held_out else {}
        further = self.episodes.further_metrics(interrupted) if self.episodes else {}
        return None if interrupted else PolicyScores(played, held_out, further)
