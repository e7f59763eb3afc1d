"""Trains an agent on an environment, with no run folder."""

import contextlib
import numbers
from collections.abc import Iterator
from typing import Any, NoReturn

from argmax.agents.agent import Agent
from argmax.config.schema import EvalSettings
from argmax.envs.making import settings_of
from argmax.errors import ArgmaxError, brief
from argmax.playing.episodes import described, make_or_adopt
from argmax.training.driver.driver import (
    Callbacks,
    any_says_stop,
    as_callbacks,
    next_multiple,
    pretrain_stretch,
    train_stretch,
)
from argmax.training.driver.signals import Interruption
from argmax.training.driver.step_loop import LocalSource, Loop, NoSource
from argmax.training.evaluation.held_out import HeldOut
from argmax.training.logs.episode_returns import Episode, episode_metrics
from argmax.training.logs.progress import Progress
from argmax.training.wrapper_warnings import warn_of_wrappers

STEPS_BETWEEN_CALLBACKS = 1000


class Trainer:
    """Trains `agent` on `env`, which it seeds from the agent's seed.

    If the agent's class overrides `act` or `observe`, that method is called for each step of each environment.

    Args:
        agent: Built for the environment's spaces.
        env: A Gymnasium or legacy Gym environment, a vector environment, a list of environments, a function that
            makes one of those, an id, or a config's `env` section. By default, the environment in the agent's config.
            An agent with demonstrations needs none: `run(0)` then learns from those alone.
        callbacks: One or several. Each is called every 1,000 steps, or with no environment every 1,000 updates, with
            the agent and the latest metrics. Returning True stops the run.
        progress: Whether to show progress on standard error.

    Attributes:
        episodes: The `step`, `score` and `length` of each episode that has ended.
    """

    def __init__(self, agent: Agent, env: Any = None, *, callbacks: Callbacks = (), progress: bool = True) -> None:
        if not isinstance(agent, Agent):
            raise ArgmaxError(f"Trainer takes an agent and then an environment, and its first is {brief(agent)}.")
        self.agent = agent
        self.episodes: list[Episode] = []
        self._callbacks = as_callbacks(callbacks)
        self._show = progress
        self._held_out = HeldOut.of(agent, getattr(agent.config, "eval", EvalSettings()).fqe_updates)
        self._has_env = bool(env is not None or agent.config.env or not agent.config.demos)
        if not self._has_env:
            self._loop = Loop(agent, NoSource(agent))
            return
        self._envs = make_or_adopt(agent, env)
        warn_of_wrappers(agent, self._envs)
        self._source = LocalSource(agent, self._envs, resumable=False)
        self._loop = Loop(agent, self._source)
        self._position = self._envs.position()
        if not agent.config.env and (settings := described(env) or settings_of(env)):
            # so that it, and its saved policy, can be evaluated with nothing more
            agent._settings = agent.config.model_copy(update={"env": settings})

    def run(self, steps: int) -> dict[str, float]:
        """Take that many more steps, and give the latest metrics. Ctrl-C stops between steps, leaving all usable."""
        agent, loop, first = self.agent, self._loop, len(self.episodes)
        total = agent.steps + _whole_steps(steps)
        if steps and not self._has_env:
            raise ArgmaxError("there is no environment to take steps in. Give Trainer one, or call run(0).")
        with Interruption() as interrupted:
            row = self._pretrain(interrupted)
            with Progress(agent.steps, total, show=self._show) as progress:
                while agent.steps < total and not interrupted:
                    pause = min(total, next_multiple(agent.steps, STEPS_BETWEEN_CALLBACKS))
                    with self._using_environments():
                        row, episodes = train_stretch(agent, loop, pause, progress, interrupted)
                    self.episodes += episodes
                    if any_says_stop(self._callbacks, agent, row):
                        break
            measures = self._held_out.measure(lambda: bool(interrupted)) if self._held_out and not interrupted else {}
            row |= {} if interrupted else measures
        return {**episode_metrics(self.episodes[first:]), **loop.take_metrics(), **row}

    def __getstate__(self) -> NoReturn:
        raise ArgmaxError("a Trainer cannot be copied or pickled. Copy its agent, and make a new Trainer for that.")

    def __repr__(self) -> str:
        return f"<Trainer of {self.agent!r}, after {len(self.episodes):,} episodes>"

    def _pretrain(self, interrupted: Interruption) -> dict[str, float]:
        """Gives the last line of metrics."""
        learner, row = self._loop.learner, dict[str, float](step=self.agent.steps)
        total = learner.timetable.pretrain_updates
        with Progress(learner.updates, total, "updates", self._show) as progress:
            while learner.updates < total and not interrupted:
                pause = min(total, next_multiple(learner.updates, STEPS_BETWEEN_CALLBACKS))
                row = pretrain_stretch(learner, pause, progress, interrupted)
                if not self._has_env and any_says_stop(self._callbacks, self.agent, row):
                    break
        return row

    @contextlib.contextmanager
    def _using_environments(self) -> Iterator[None]:
        """Between stretches, an evaluation or the user may have played in them. Our episodes cannot go on then."""
        if self._envs.position() != self._position:
            self._source.restart()
            self._loop.drop_episodes()
        try:
            yield
        finally:
            self._position = self._envs.position()


def _whole_steps(steps: Any) -> int:
    steps = steps.item() if getattr(steps, "shape", None) == () else steps
    if isinstance(steps, bool) or not isinstance(steps, numbers.Real) or not float(steps).is_integer() or steps < 0:
        raise ArgmaxError(f"steps should be a whole number from 0 up, not {steps!r}.")
    return int(float(steps))
