"""Trains an agent on an environment, with no run folder."""

from collections.abc import Sequence
from typing import Any

from argmax.agents.agent import Agent
from argmax.envs.making import resolve, settings_of
from argmax.envs.rebuilding import Journal
from argmax.envs.settings import EnvSettings
from argmax.errors import ArgmaxError
from argmax.playing.episodes import make_or_adopt
from argmax.training.loop import LocalSource, Loop
from argmax.training.progress import Progress
from argmax.training.scores import Episode, episode_metrics
from argmax.training.signals import Interruption
from argmax.training.stretches import Callback, any_says_stop, next_multiple, train_stretch

STEPS_BETWEEN_CALLBACKS = 1000


class Trainer:
    """Trains `agent` on `env`, which it seeds from the agent's seed.

    If the agent's class overrides `act` or `observe`, that method is called for each step of each environment.

    Args:
        agent: Built for the environment's spaces.
        env: A Gymnasium or legacy Gym environment, a vector environment, a list of environments, a function that
            makes one of those, or an id. By default, the environment in the agent's config.
        callbacks: Each is called every 1,000 steps with the agent and the latest metrics. Returning True stops the run.
        progress: Whether to show progress on standard error.

    Attributes:
        episodes: The `step`, `score` and `length` of each episode that has ended.
    """

    def __init__(
        self, agent: Agent, env: Any = None, *, callbacks: Sequence[Callback] = (), progress: bool = True
    ) -> None:
        self.agent = agent
        self.episodes: list[Episode] = []
        self._callbacks = callbacks
        self._show = progress
        settings = resolve(EnvSettings(id=env)) if isinstance(env, str) else settings_of(env)
        journal = Journal(make_or_adopt(agent, env), agent.config.seed, reseeds=False)
        self._loop = Loop(agent, LocalSource(agent, journal))
        if settings and not agent.config.env:  # so that it, and its saved policy, can be evaluated with nothing more
            agent._settings = agent.config.model_copy(update={"env": settings})

    def run(self, steps: int) -> dict[str, float]:
        """Take that many more steps, and give the latest metrics. Ctrl-C stops between steps, leaving all usable."""
        if (
            isinstance(steps, bool)
            or not (isinstance(steps, float) or hasattr(steps, "__index__"))
            or steps < 0
            or steps % 1
        ):
            raise ArgmaxError(f"steps should be a whole number from 0 up, not {steps!r}.")
        agent, loop, first = self.agent, self._loop, len(self.episodes)
        total = agent.steps + int(steps)
        with Interruption() as interrupted:
            pretraining = loop.learner.timetable.pretrain_updates
            with Progress(loop.learner.updates, pretraining, "updates", self._show) as progress:
                while loop.learner.updates < pretraining and not interrupted:
                    loop.learner.pretrain(1)
                    progress.update(loop.learner.updates)
            row: dict[str, float] = {"step": agent.steps}
            with Progress(agent.steps, total, show=self._show) as progress:
                while agent.steps < total and not interrupted:
                    pause = min(total, next_multiple(agent.steps, STEPS_BETWEEN_CALLBACKS))
                    row, episodes = train_stretch(agent, loop, pause, progress, interrupted)
                    self.episodes += episodes
                    if any_says_stop(self._callbacks, agent, row):
                        break
        return {**episode_metrics(self.episodes[first:]), **loop.take_metrics(), **row}

    def __repr__(self) -> str:
        return f"<Trainer of {self.agent!r}, after {len(self.episodes):,} episodes>"
