"""`FolderRun`: takes a run from where its folder stands to its end, and keeps the folder up to date."""

import contextlib
import logging
import os
import shlex
import subprocess
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from argmax.agents.agent import Agent
from argmax.config.schema import RunConfig
from argmax.config.stored import config_text, needs_trust
from argmax.engine.arrays import State
from argmax.envs.base import Environments
from argmax.envs.encoding.players import players_of
from argmax.envs.wrappers.inspection import has_reward_scaling
from argmax.errors import NonFiniteValuesError
from argmax.plugs import slots
from argmax.plugs.slots import Stage
from argmax.storage.checkpoints import Checkpoints
from argmax.storage.policy_file import write_policy
from argmax.storage.run_folder import Request, RunFolder
from argmax.training.apex import RemoteActors
from argmax.training.driver.callback_states import CallbackStates
from argmax.training.driver.callbacks import Callback, CallbackTask
from argmax.training.driver.driver import Driver
from argmax.training.driver.phases import Stepping, remaining_phases
from argmax.training.driver.signals import Interruption
from argmax.training.driver.step_loop import StepLoop
from argmax.training.evaluation.best_policy import BestPolicy
from argmax.training.evaluation.evaluator import Evaluator
from argmax.training.games.choice import source_for
from argmax.training.games.judging import judge_of
from argmax.training.health.alarm import Alarm
from argmax.training.health.history import History
from argmax.training.health.vital_signs import VitalSigns
from argmax.training.logs.metrics import MetricsLog
from argmax.training.logs.tensorboard import TensorBoardWriter
from argmax.training.logs.tracking import Tracker, Tracking
from argmax.training.periodic_tasks import (
    CheckpointTask,
    EvaluationTask,
    LastSignsTask,
    LogTask,
    TrackingTask,
    WatchedTasks,
    position_of,
)
from argmax.version import installed_versions

logger = logging.getLogger(__name__)


class PreparedRun(NamedTuple):
    """The objects of a run that are made and checked before its folder is touched.

    Attributes:
        envs: The training environments, or None if the run has none.
        config_callbacks: The callbacks that the config names.
        caller_callbacks: The callbacks that were passed to `train` or `resume`.
        request: The keys that the user set, to be stored in the folder. None for a resume.
    """

    agent: Agent
    envs: Environments | None
    evaluator: Evaluator
    config_callbacks: Sequence[Callback]
    caller_callbacks: Sequence[Callback]
    trackers: dict[str, Tracker]
    request: Request | None


class FolderRun:
    """A training run that keeps its logs, policies and checkpoints in a run folder.

    It restores the folder's checkpoint, if there is one, and gives the `Driver` the tasks that write there. Whatever
    must be closed at the end goes on `stack`.
    """

    def __init__(
        self, prepared: PreparedRun, folder: RunFolder, checkpoints: Checkpoints, stack: contextlib.ExitStack
    ) -> None:
        agent = prepared.agent
        config = agent.config
        assert isinstance(config, RunConfig)
        state = checkpoints.read_state()
        if state:  # now, since the environments and the logged data give masks before the agent is restored
            agent.core.policy.actions.prefers_tables = state["agent"]["prefers_tables"]
        self._prepared = prepared
        self._agent = agent
        self._config = config
        self._folder = folder
        self._checkpoints = checkpoints
        self._started = time.monotonic()
        self._earlier_seconds: float = state["seconds"] if state else 0.0
        self._loop = self._step_loop(prepared.envs, state and state["loop"], stack) if prepared.envs else None
        self._learner = agent.core.start_learning()
        names = config.callbacks if prepared.config_callbacks else []
        self._callbacks = CallbackStates([*prepared.config_callbacks, *prepared.caller_callbacks], names)
        if state:
            checkpoints.read_replay(self._learner.replay.segments)
            agent.core.set_state(state["agent"])
            self._callbacks.set_state(state["callbacks"])
            self._warn_of_lost_state()
            logger.info("Going on from %s of %s.", position_of(agent), folder.path)
        self._saved_at = (agent.steps, agent.updates) if state else None
        self._best = BestPolicy(agent, config, folder, judge_of(prepared.evaluator), state and state["evaluated"])
        self._vital_signs = VitalSigns(agent, config, state and state["vital_signs"])
        if state and state["predates_statistics"] and prepared.envs:
            self._drop_scores_that_wrappers_spoiled(prepared.envs)
        checkpoints.begin()
        folder.start_writing(config_text(config), prepared.request)
        tensorboard = stack.enter_context(contextlib.closing(TensorBoardWriter(folder.path / "tensorboard", config)))
        self._tracking = Tracking(prepared.trackers, folder.path, config.model_dump(mode="json"))
        stack.callback(self._tracking.close)
        self._log = MetricsLog(folder.path, tensorboard, self._tracking, state and state["log"])
        is_game = bool(players_of(agent.observation_space))
        history = History(config, is_game, self._best.latest.get("measure_changed_at"))
        self._alarm = Alarm(history, folder.path, state["alarms"] if state else [])

    def run(self, interrupted: Interruption, show_progress: bool) -> dict[str, Any]:
        """Train to the end, or until a signal comes. Then save a checkpoint, and return the run's summary."""
        agent = self._agent
        config = self._config
        evaluation = EvaluationTask(agent, config, self._prepared.evaluator, self._best, self._log, self._vital_signs)
        config_callbacks = CallbackTask(agent, self._prepared.config_callbacks)
        callbacks = [config_callbacks, CallbackTask(agent, self._prepared.caller_callbacks)]
        has_callbacks = self._prepared.config_callbacks or self._prepared.caller_callbacks
        tasks = [
            self._vital_signs,
            LogTask(config.log.every, self._log, self._seconds, evaluation),
            evaluation,
            *([WatchedTasks(callbacks, self._best)] if has_callbacks else []),
            evaluation,  # once more, since a callback may have changed the policy, or made this pause the last
            LastSignsTask(self._vital_signs, self._log),
            self._alarm,
            TrackingTask(self._tracking),
            CheckpointTask(config, self._save, is_saved=lambda: self._saved_at == (agent.steps, agent.updates)),
        ]
        stepping = Stepping(self._loop, config.steps) if self._loop else None
        Driver(tasks, show_progress, self._is_finished).run(remaining_phases(self._learner, stepping), interrupted)
        if not interrupted:
            self._best.finish(interrupted)
        if self._loop:
            self._loop.episode_stats.warn_of_unseen_keys()
        self._save()
        summary = self._summary(finished=not interrupted, is_ended_by_config=config_callbacks.has_stopped)
        self._folder.write_summary(summary)
        self._tracking.status = "stopped" if interrupted else "finished"
        if interrupted:
            logger.warning("Stopped at %s, and saved. To go on: %s", position_of(agent), self._how_to_resume())
        return summary

    def _step_loop(self, envs: Environments, state: State | None, stack: contextlib.ExitStack) -> StepLoop:
        agent = self._agent
        config = self._config
        source = (
            RemoteActors(agent, config, envs, stack, state) if config.distributed else source_for(agent, envs, state)
        )
        if scorer := self._prepared.evaluator.episodes:
            scorer.follow(source)
        return StepLoop(agent, source, config.log.info_keys, state)

    def _warn_of_lost_state(self) -> None:
        for key, names in (self._agent.core.builder.made.lost | self._callbacks.plugs.lost).items():
            logger.warning(
                "%s goes on without its earlier %s, which a checkpoint cannot bring back. To keep that, give it "
                "get_state() and set_state(state).",
                key,
                ", ".join(names),
            )

    def _drop_scores_that_wrappers_spoiled(self, envs: Environments) -> None:
        """Warn of a 0.1.0 run's scores, and forget its best one, if wrappers may have made them wrong."""
        has_aid = envs.inspect(has_reward_scaling)
        if has_aid or self._agent.core.policy.statistics:
            logger.warning(
                "The scores so far are from a version that took a wrapper's scaled rewards or fresh statistics for "
                "them. Those from here on are right, and the next one replaces best.npz."
            )
            if self._config.eval.episodes:
                self._best.best = None

    def _is_finished(self) -> bool:
        return self._config.is_finished_at(self._agent.steps, self._agent.updates, self._best.latest["mean_return"])

    def _save(self) -> None:
        """Write the policy files and a checkpoint. Raises an error first if the weights are not finite."""
        core = self._agent.core
        folder = self._folder
        self._learner.check_finite()
        policy = core.saved_policy()
        if names := [name for name, values in policy.weights.items() if not np.isfinite(values).all()]:
            raise NonFiniteValuesError(
                f"the weights {names[0]} are no longer finite, at {position_of(self._agent)}. Lower optimizer.lr."
            )
        state = {
            "agent": core.get_state(),
            "loop": self._loop.get_state() if self._loop else None,
            "log": self._log.get_state(),
            "callbacks": self._callbacks.get_state(),
            "evaluated": self._best.latest,
            "alarms": self._alarm.get_state(),
            "vital_signs": self._vital_signs.get_state(),
            "seconds": self._seconds(),
        }
        folder.write_policy(folder.last, policy)
        self._best.retire_if_unjudged()
        if self._best.best is None:
            folder.write_policy(folder.best, policy)
        if self._config.checkpoint.keep_policies:
            (folder.path / "policies").mkdir(exist_ok=True)
            name = f"0-{core.updates}" if core.updates < self._learner.schedule.updates_by(0) else core.steps
            write_policy(folder.path / "policies" / f"{name}.npz", policy)
        write_dataset = core.dataset.write if core.dataset else None
        self._checkpoints.save(core.steps, state, self._learner.replay.segments, write_dataset)
        self._saved_at = (core.steps, core.updates)

    def _seconds(self) -> float:
        """The run's wall-clock time so far, counting the time before any resume."""
        return self._earlier_seconds + time.monotonic() - self._started

    def _summary(self, finished: bool, is_ended_by_config: bool) -> dict[str, Any]:
        agent = self._agent
        xp = agent.core.device.xp
        if self._loop and self._loop.learning_steps:
            steps_per_second = self._loop.learning_steps / self._loop.learning_seconds
        else:
            steps_per_second = agent.steps / self._seconds()
        return {
            "finished": finished,
            **({"ended_by_callback": True} if is_ended_by_config else {}),
            "steps": agent.steps,
            "updates": agent.updates,
            "target_syncs": agent.target_syncs,
            "seconds": self._seconds(),
            "steps_per_second": steps_per_second,
            "device": agent.device,
            "engine": agent.engine,
            "precision": agent.core.networks.engine.precision_in_use,
            **self._best.summary(),
            **(self._loop.summary() if self._loop else {}),
            "versions": installed_versions() | {xp.__name__: xp.__version__},
        }

    def _how_to_resume(self) -> str:
        path = str(self._folder.path)
        plugs = self._agent.core.plugs
        in_folder = [*plugs.objects_for(Stage.DATA), *([slots.TORSO.key] if self._config.network.graph else [])]
        if plugs.objects.keys() - in_folder:
            return f"call argmax.train again with the same objects and out={path!r}"
        words = ["train-agent", "--resume", f".{os.sep}{path}" if path.startswith("-") else path]
        if needs_trust(self._config):
            words.append("--trust")
        return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
