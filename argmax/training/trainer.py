"""Trains an agent on an environment, with no run folder."""

import numbers
import os
from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

from argmax.agents.agent import Agent
from argmax.envs.atari.environments import AtariEnvironments
from argmax.envs.base import Environments
from argmax.envs.making import instantiate
from argmax.envs.settings import EnvSettings
from argmax.envs.subprocesses import WorkerEnvironments
from argmax.envs.vector.pools import PoolEnvironments
from argmax.errors import ArgmaxError, short_repr
from argmax.playing.environments import env_settings_from, is_made_here, make_or_adopt
from argmax.settings.base import Settings
from argmax.settings.validation import validate
from argmax.settings.values import ONE_OR_LIST, Count, PositiveCount
from argmax.training.driver.callbacks import Callbacks, CallbackTask, as_callbacks
from argmax.training.driver.driver import Driver, Row, Unit
from argmax.training.driver.phases import Stepping, remaining_phases
from argmax.training.driver.signals import Interruption
from argmax.training.driver.step_loop import StepLoop
from argmax.training.evaluation.evaluator import Evaluator
from argmax.training.games.choice import source_for
from argmax.training.logs.episode_returns import Episode, episode_metrics
from argmax.training.logs.progress import Progress
from argmax.training.remembered_environment import remember_environment
from argmax.training.wrapper_warnings import warn_of_wrappers

_WITH_WORKERS = (WorkerEnvironments, AtariEnvironments, PoolEnvironments)  # processes or threads


class _Options(Settings):
    """The arguments of `Trainer` that a run's config has in its sections `log` and `eval`."""

    log_every: PositiveCount
    info_keys: Annotated[list[str], ONE_OR_LIST]
    fqe_updates: Count | None


class Trainer:
    """Trains `agent` on `env`, which it seeds from the agent's seed.

    If it is known how `env` was made, it becomes the environment in the agent's config, where the agent and its saved
    policy play by default. If the agent's class overrides `act` or `observe`, that method is called for each step of
    each environment.

    Args:
        agent: Built for the environment's spaces.
        env: A Gymnasium or legacy Gym environment, a vector environment, a list of environments, a function that
            makes one of those, an id, or a config's `env` section. By default, the environment in the agent's config.
            An agent with logged data needs none: `run(0)` then learns from that alone.
        callbacks: One or several. Each is called with the agent and the latest metrics. Returning True stops the run.
        log_every: The steps between calls of the callbacks, and before the first step the updates.
        info_keys: Numbers in `info` to add to the metrics, as a config's `log.info_keys`.
        fqe_updates: The length of the fitted Q evaluation on held-out data, as a config's `eval.fqe_updates`.
        progress: Whether to show progress on standard error.

    Attributes:
        episodes: The `step`, `score` and `length` of each episode that has ended.
    """

    def __init__(
        self,
        agent: Agent,
        env: Any = None,
        *,
        callbacks: Callbacks = (),
        log_every: int = 1000,
        info_keys: Sequence[str] = (),
        fqe_updates: int | None = None,
        progress: bool = True,
    ) -> None:
        if not isinstance(agent, Agent):
            raise ArgmaxError(f"Trainer takes an agent and then an environment, and its first is {short_repr(agent)}.")
        keys = info_keys if isinstance(info_keys, str) else list(info_keys)
        options = validate(_Options, {"log_every": log_every, "info_keys": keys, "fqe_updates": fqe_updates})
        self.agent = agent
        self._intervals: dict[Unit, int] = {"steps": options.log_every, "updates": options.log_every}
        self.episodes: list[Episode] = []
        self._callbacks = as_callbacks(callbacks)
        self._show_progress = progress
        self._evaluator = Evaluator(agent, fqe_updates=options.fqe_updates)
        self._known_env: tuple[EnvSettings, bool] | None = None  # its settings, and whether the user named it
        self._stepping: _SteppingInSharedEnvironments | None = None
        if env is not None or agent.config.env or not agent.core.dataset:
            env = instantiate(env, agent.config.seed)
            settings = env_settings_from(env, agent)
            if agent.core.dataset and not agent.updates:
                agent.core.dataset.require_same_game(settings or agent.config.env)
            envs = make_or_adopt(agent, env)
            warn_of_wrappers(agent, envs)
            agent.core.take_goal_functions(envs)
            self._stepping = _SteppingInSharedEnvironments(agent, envs, options.info_keys)
            if settings:
                self._known_env = settings, is_made_here(env)
                remember_environment(agent.core, *self._known_env)
        self._learner = agent.core.start_learning()

    def run(self, steps: int) -> dict[str, float]:
        """Train for `steps` more steps, and return the latest metrics.

        Ctrl-C stops between steps, and leaves the agent and the trainer usable.
        """
        agent = self.agent
        first_episode = len(self.episodes)
        end = agent.steps + _whole_steps(steps)
        if self._known_env:  # again, since the agent may have had another trainer meanwhile
            remember_environment(agent.core, *self._known_env)
        if self._stepping:
            self._stepping.end = end
            self._stepping.all_episodes = self.episodes
        elif steps:
            raise ArgmaxError("there is no environment to take steps in. Give Trainer one, or call run(0).")
        driver = Driver([CallbackTask(agent, self._callbacks, self._intervals)], self._show_progress)
        with Interruption() as interrupted:
            driver.run(remaining_phases(self._learner, self._stepping), interrupted)
            scores = None if interrupted else self._evaluator.evaluate(interrupted)
        metrics = episode_metrics(self.episodes[first_episode:]) | agent.core.take_metrics()
        return metrics | {"step": agent.steps} | driver.latest_row | (scores.as_metrics() if scores else {})

    def __getstate__(self) -> NoReturn:
        raise ArgmaxError("a Trainer cannot be copied or pickled. Copy its agent, and make a new Trainer for that.")

    def __repr__(self) -> str:
        return f"<Trainer of {self.agent!r}, after {len(self.episodes):,} episodes>"


class _SteppingInSharedEnvironments(Stepping):
    """The stepping phase, for environments that an evaluation or the user may also play in between two stretches.

    The training's episodes cannot go on after such play, so the phase starts new ones.

    Attributes:
        all_episodes: The list to which each episode is added when it ends.
    """

    def __init__(self, agent: Agent, envs: Environments, info_keys: list[str]) -> None:
        self._source = source_for(agent, envs, resumable=False)
        super().__init__(StepLoop(agent, self._source, info_keys), end=0)
        self.all_episodes: list[Episode] = []
        self._envs = envs
        self._position = envs.position()
        self._process = os.getpid()
        self._is_stepping = False

    def advance(self, until: int, progress: Progress, interrupted: Interruption) -> Row:
        # A forked child has neither the parent's workers and emulator threads, nor the thread that was taking a step.
        is_parents = self._is_stepping or isinstance(self._envs, _WITH_WORKERS)
        if is_parents and os.getpid() != self._process:
            raise ArgmaxError(
                "this Trainer's environments belong to the process that this one was forked from. Make a new Trainer "
                "here, with new environments."
            )
        self._process = os.getpid()
        if self._envs.position() != self._position:
            self._source.restart()
            self._loop.drop_running_episodes()
        self._is_stepping = True
        try:
            row = super().advance(until, progress, interrupted)
        finally:
            self._is_stepping = False
            self._position = self._envs.position()
        self.all_episodes += self.episodes
        return row


def _whole_steps(steps: Any) -> int:
    """A user's count of steps as an int. Raises ArgmaxError unless it is a whole number from 0 up."""
    steps = steps.item() if getattr(steps, "shape", None) == () else steps
    if isinstance(steps, bool) or not isinstance(steps, numbers.Real) or not float(steps).is_integer() or steps < 0:
        raise ArgmaxError(f"steps should be a whole number from 0 up, not {steps!r}.")
    return int(float(steps))
