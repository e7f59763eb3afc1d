"""Takes a run from where its folder stands to its last step, logging, evaluating and saving between steps."""

import contextlib
import logging
import os
import shlex
import subprocess
import time
from typing import Any

import numpy as np

from argmax.agents.agent import Agent
from argmax.cli.diagnosis import versions
from argmax.config.schema import RunConfig
from argmax.config.stored import config_text, needs_trust
from argmax.envs.base import Environments
from argmax.envs.wrappers.inspection import has_learning_aid
from argmax.errors import TrainingError
from argmax.plugs.resolver import DEMONSTRATIONS
from argmax.storage.checkpoints import Checkpoints
from argmax.storage.policy_file import write_policy
from argmax.storage.run_folder import RunFolder
from argmax.training.apex import RemoteActors
from argmax.training.driver.callbacks import Observers
from argmax.training.driver.driver import any_says_stop, next_multiple, pretrain_stretch, train_stretch
from argmax.training.driver.signals import Interruption
from argmax.training.driver.step_loop import LocalSource, Loop, NoSource, Source
from argmax.training.evaluation.best_policy import BestPolicy
from argmax.training.evaluation.evaluator import Evaluator
from argmax.training.logs.metrics import MetricsLog
from argmax.training.logs.progress import Progress
from argmax.training.logs.tensorboard import TensorBoardWriter
from argmax.training.logs.tracking import Tracking

UPDATES_BETWEEN_LINES = 100  # in pretraining

logger = logging.getLogger(__name__)


class Runner:
    def __init__(
        self,
        agent: Agent,
        envs: Environments | None,
        examiner: Evaluator,
        folder: RunFolder,
        checkpoints: Checkpoints,
        observers: Observers,
        stack: contextlib.ExitStack,
    ) -> None:
        config, state = agent.config, checkpoints.read_state()
        assert isinstance(config, RunConfig)
        self._agent = agent
        self._config = config
        self._observers = observers
        self._folder = folder
        self._checkpoints = checkpoints
        self._examiner = examiner
        self._started = time.monotonic()
        self._is_told_to_stop = False
        self._is_ended_by_config = False  # by one of its callbacks, which would end it again
        loop_state = state["loop"] if state else None
        source: Source
        if envs is None:
            source = NoSource(agent)
        elif config.distributed:
            source = RemoteActors(agent, config, envs, stack, loop_state)
        else:
            source = LocalSource(agent, envs, loop_state)
        self._loop = Loop(agent, source, config.log.info_keys, loop_state)
        if state:
            checkpoints.read_replay(self._loop.learner.replay.segments)
            agent._set_state(state["agent"])
            logger.info("Going on from %s of %s.", self._position(), folder.path)
        self._saved_at = (agent.steps, agent.updates) if state else None
        self._earlier_seconds: float = state["seconds"] if state else 0.0
        self._standings = BestPolicy(agent, config, folder, state and state["evaluated"])
        is_from_before_statistics = state and "statistics" not in state["agent"]
        if envs and is_from_before_statistics and (agent._statistics or envs.inspect(has_learning_aid)):
            logger.warning(
                "The scores so far are from a version that took a wrapper's scaled rewards or fresh statistics for "
                "them. Those from here on are right, and the next one replaces best.npz."
            )
            self._standings.best = None if config.eval.episodes else self._standings.best
        checkpoints.begin()
        folder.start_writing(config_text(config))
        board = stack.enter_context(contextlib.closing(TensorBoardWriter(folder.path / "tensorboard", config)))
        self._tracking = Tracking(observers.trackers, folder.path, config.model_dump(mode="json"))
        stack.callback(self._tracking.close)
        self._log = MetricsLog(folder.path, board, self._tracking, state and state["log"])

    def run(self, interrupted: Interruption, show: bool) -> dict[str, Any]:
        """Gives the summary. If interrupted, it has saved all that it takes to go on."""
        if self._config.demos and not self._agent.steps:
            self._pretrain(interrupted, show)
        self._train(interrupted, show)
        self._loop.scoreboard.warn_of_unseen_keys()
        self._save()
        summary = self._summary(finished=not interrupted)
        self._folder.write_summary(summary)
        self._tracking.status = "stopped" if interrupted else "finished"
        if interrupted:
            logger.warning("Stopped at %s, and saved. To go on: %s", self._position(), self._way_to_go_on())
        return summary

    def _way_to_go_on(self) -> str:
        given = self._agent._given
        if given.objects.keys() - {DEMONSTRATIONS}:
            return f"call argmax.train again with the same objects and out={str(self._folder.path)!r}"
        path = str(self._folder.path)
        words = ["train-agent", "--resume", f".{os.sep}{path}" if path.startswith("-") else path]
        words += ["--trust"] if needs_trust(self._config) else []
        return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)

    def _pretrain(self, interrupted: Interruption, show: bool) -> None:
        """The updates on demonstrations alone. Checkpoints come as often, in updates, as they do later."""
        agent, config, total = self._agent, self._config, self._loop.learner.timetable.pretrain_updates
        save_every = -(-config.checkpoint.every * config.agent.updates_per_train // config.agent.train_every)
        evaluate_every = config.eval.every_updates if self._examiner.has_work else 0
        # Other callbacks expect only the lines that steps and evaluations make.
        tells_callbacks = config.env is None or config.eval.every_updates > 0
        row: dict[str, float] = {}
        with Progress(agent.updates, total, "updates", show) as progress:
            while True:
                with progress.paused():
                    is_due = _is_due(agent.updates, evaluate_every)
                    self._pause(row if tells_callbacks else {}, is_due, interrupted, progress)
                    if interrupted or self._is_done() or agent.updates >= total:
                        break
                    self._save_if(_is_due(agent.updates, save_every))
                pause = min(total, next_multiple(agent.updates, UPDATES_BETWEEN_LINES, save_every, evaluate_every))
                row = pretrain_stretch(self._loop.learner, pause, progress, interrupted)
                self._log.write({name: value for name, value in row.items() if name != "step"}, "pretraining")
                if agent.updates == total or _is_due(agent.updates, evaluate_every):
                    self._log.write(row)
        self._save_if(_is_due(agent.updates, save_every) and not (interrupted or self._is_done()))

    def _train(self, interrupted: Interruption, show: bool) -> None:
        agent, config = self._agent, self._config
        intervals = (config.log.every, config.checkpoint.every, config.eval.every if self._examiner.has_work else 0)
        row: dict[str, float] = {}
        with Progress(agent.steps, config.steps, show=show) as progress:
            while True:
                with progress.paused():
                    self._pause(row, _is_due(agent.steps, config.eval.every), interrupted, progress)
                    if interrupted or self._is_done():
                        break
                    self._save_if(_is_due(agent.steps, config.checkpoint.every))
                pause = min(config.steps, next_multiple(agent.steps, *intervals))
                row, _ = train_stretch(agent, self._loop, pause, progress, interrupted)
                self._log.write(row := {**row, "seconds": self._seconds()})

    def _pause(self, row: dict[str, float], evaluates: bool, interrupted: Interruption, progress: Progress) -> None:
        """`row` is the line that has just been logged, if any."""
        if evaluates or self._is_done():
            row = {**row, **self._evaluate(interrupted, progress)}
        if row:
            self._is_ended_by_config = any_says_stop(self._observers.from_config, self._agent, row)
            if any_says_stop(self._observers.from_caller, self._agent, row) or self._is_ended_by_config:
                self._is_told_to_stop = True
                self._evaluate(interrupted, progress)
        if not interrupted:  # or else the resume may still add an evaluation to this line
            self._tracking.send()

    def _is_done(self) -> bool:
        agent, mean_return = self._agent, self._standings.latest["mean_return"]
        return self._is_told_to_stop or is_at_end(self._config, agent.steps, agent.updates, mean_return)

    def _position(self) -> str:
        agent = self._agent
        return f"update {agent.updates:,}" if agent.updates and not agent.steps else f"step {agent.steps:,}"

    def _evaluate(self, interrupted: Interruption, progress: Progress) -> dict[str, float]:
        agent = self._agent
        if interrupted or not self._examiner.has_work or self._standings.is_current:
            return {}
        if (report := self._examiner.examine(interrupted)) is None:  # it is done again on resuming
            return {}
        row = {"step": agent.steps, **({"updates": agent.updates} if self._config.demos else {}), **report.as_metrics()}
        self._log.write(row)
        is_best = self._standings.add(report)
        progress.say(f"{self._position()}: {report}{', the best so far' if is_best else ''}")
        return row

    def _save_if(self, is_due: bool) -> None:
        if is_due and self._saved_at != (self._agent.steps, self._agent.updates):
            self._save()

    def _save(self) -> None:
        agent, folder, learner = self._agent, self._folder, self._loop.learner
        learner.check_finite()
        policy = agent._policy()
        if names := [name for name, values in policy.weights.items() if not np.isfinite(values).all()]:
            raise TrainingError(
                f"the weights {names[0]} are no longer finite, at {self._position()}. Lower optimizer.lr."
            )
        state = {"agent": agent._get_state(), "loop": self._loop.get_state(), "log": self._log.get_state()}
        state |= {"evaluated": self._standings.latest, "seconds": self._seconds()}  # type: ignore[dict-item,unused-ignore]
        folder.write_policy(folder.last, policy)
        if self._standings.best is None:
            folder.write_policy(folder.best, policy)
        if self._config.checkpoint.keep_policies:
            (folder.path / "policies").mkdir(exist_ok=True)
            name = f"0-{agent.updates}" if agent.updates < learner.timetable.pretrain_updates else agent.steps
            write_policy(folder.path / "policies" / f"{name}.npz", policy)
        demonstrations = agent._given.objects.get(DEMONSTRATIONS)
        self._checkpoints.save(agent.steps, state, learner.replay.segments, demonstrations and demonstrations._write)
        self._saved_at = (agent.steps, agent.updates)

    def _seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._started

    def _summary(self, finished: bool) -> dict[str, Any]:
        agent, loop = self._agent, self._loop
        xp = agent._networks.device.xp
        steps, seconds = (
            (loop.learning_steps, loop.learning_seconds) if loop.learning_steps else (agent.steps, self._seconds())
        )
        return {
            "finished": finished,
            **({"ended_by_callback": True} if self._is_ended_by_config else {}),
            "steps": agent.steps,
            "updates": loop.learner.updates,
            "target_syncs": loop.learner.target_syncs,
            "seconds": self._seconds(),
            "steps_per_second": steps / seconds,
            "device": agent.device,
            "engine": agent.engine,
            "precision": agent._networks.engine.precision_in_use,
            **self._standings.summary(),
            "versions": versions() | {xp.__name__: xp.__version__},
        }


def is_at_end(config: RunConfig, steps: int, updates: int, mean_return: float | None) -> bool:
    """Whether a run has gone its length, or has reached `eval.stop_at`."""
    if config.eval.stop_at is not None and mean_return is not None and mean_return >= config.eval.stop_at:
        return True
    return steps >= config.steps and updates >= (config.demos.pretrain_updates if config.demos else 0)


def _is_due(count: int, every: int) -> bool:
    return count > 0 and every > 0 and count % every == 0
