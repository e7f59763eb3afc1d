"""Takes a run from where its folder stands to its last step, logging, evaluating and saving between steps."""

import contextlib
import itertools
import logging
import os
import shlex
import subprocess
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from argmax.agents.agent import Agent
from argmax.agents.plugs import DEMONSTRATIONS
from argmax.config.schema import RunConfig
from argmax.config.stored import config_text, needs_trust
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments
from argmax.envs.statistics import freeze
from argmax.envs.wrapper_checks import has_learning_aid
from argmax.errors import ArgmaxError, Blame, TrainingError
from argmax.playing.episodes import AgentPlayer, environments_for, play
from argmax.playing.evaluation import score
from argmax.storage.checkpoints import Checkpoints
from argmax.storage.folder import RunFolder
from argmax.storage.policy_file import read_policy, write_policy
from argmax.training.diagnosis import versions
from argmax.training.distributed import RemoteActors
from argmax.training.loop import LocalSource, Loop, Source
from argmax.training.metrics import MetricsLog
from argmax.training.progress import Progress
from argmax.training.signals import Interruption
from argmax.training.stretches import Callback, any_says_stop, next_multiple, train_stretch

UPDATES_BETWEEN_LINES = 100  # in pretraining

logger = logging.getLogger(__name__)


class Runner:
    def __init__(
        self,
        agent: Agent,
        envs: Environments,
        folder: RunFolder,
        checkpoints: Checkpoints,
        callbacks: Sequence[Callback],
        stack: contextlib.ExitStack,
    ) -> None:
        config, state = agent.config, checkpoints.read_state()
        assert isinstance(config, RunConfig)
        self._agent = agent
        self._config = config
        self._callbacks = callbacks
        self._folder = folder
        self._checkpoints = checkpoints
        self._stack = stack
        self._started = time.monotonic()
        self._is_told_to_stop = False
        if state:
            logger.info("Going on from step %s of %s.", f"{checkpoints.step:,}", folder.path)
        loop_state = state["loop"] if state else None
        source: Source
        if config.distributed:
            source = RemoteActors(agent, config, envs, stack, loop_state)
        else:
            source = LocalSource(agent, envs, loop_state)
        self._loop = Loop(agent, source, config.log.info_keys, loop_state)
        if state:
            checkpoints.read_replay(self._loop.learner.replay.segments)
            agent._set_state(state["agent"])
        self._evaluated: dict[str, Any] = state["evaluated"] if state else {"step": None, "mean_return": None}
        self._earlier_seconds: float = state["seconds"] if state else 0.0
        self._best = self._stored_best()
        if state and "statistics" not in state["agent"] and (agent._statistics or envs.inspect(has_learning_aid)):
            logger.warning(
                "The scores so far are from a version that took a wrapper's scaled rewards or fresh statistics for "
                "them. Those from here on are right, and the next one replaces best.npz."
            )
            self._best = None if config.eval.episodes else self._best
        self._obeys_masks = envs.obeys_masks
        self._eval_envs: Environments | None = None
        checkpoints.begin()
        folder.start_writing(config_text(config))
        self._log = stack.enter_context(contextlib.closing(MetricsLog(folder.path, config, state and state["log"])))

    def run(self, interrupted: Interruption, show: bool) -> dict[str, Any]:
        """Gives the summary. If interrupted, it has saved all that it takes to go on."""
        agent, config = self._agent, self._config
        self._pretrain(interrupted, show)
        intervals = (config.log.every, config.checkpoint.every, config.eval.every if config.eval.episodes else 0)
        row: dict[str, float] = {}
        with Progress(agent.steps, config.steps, show=show) as progress:
            while True:
                with progress.paused():
                    self._pause(row, interrupted, progress)
                    if interrupted or self._is_done():
                        break
                    if _is_due(agent.steps, config.checkpoint.every) and agent.steps != self._checkpoints.step:
                        self._save()
                pause = min(config.steps, next_multiple(agent.steps, *intervals))
                row, _ = train_stretch(self._agent, self._loop, pause, progress, interrupted)
                self._log.write(row := {**row, "seconds": self._seconds()})
        self._loop.scoreboard.warn_of_unseen_keys()
        self._save()
        summary = self._summary(finished=not interrupted)
        self._folder.write_summary(summary)
        if interrupted:
            logger.warning("Stopped at step %s, and saved. To go on: %s", f"{agent.steps:,}", self._way_to_go_on())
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
        """Checkpoints come as often, in updates, as they do later."""
        learner, agent = self._loop.learner, self._config.agent
        total = learner.timetable.pretrain_updates
        updates_between_saves = -(-self._config.checkpoint.every * agent.updates_per_train // agent.train_every)
        with Progress(learner.updates, total, "updates", show) as progress:
            while learner.updates < total and not interrupted:
                learner.pretrain(1)
                progress.update(learner.updates)
                if learner.updates % UPDATES_BETWEEN_LINES == 0 or learner.updates == total:
                    self._log.write({"updates": learner.updates, **(metrics := learner.take_metrics())}, "pretraining")
                    if learner.updates == total:
                        self._log.write({"step": 0, "updates": total, **metrics})
                if _is_due(learner.updates, updates_between_saves):
                    self._save()

    def _pause(self, row: dict[str, float], interrupted: Interruption, progress: Progress) -> None:
        """`row` is the line that has just been logged, if any."""
        if self._is_done() or _is_due(self._agent.steps, self._config.eval.every):
            row = {**row, **self._evaluate(interrupted, progress)}
        if row and any_says_stop(self._callbacks, self._agent, row):
            self._is_told_to_stop = True
            self._evaluate(interrupted, progress)

    def _is_done(self) -> bool:
        has_arrived = has_reached_target(self._config, self._evaluated["mean_return"])
        return self._agent.steps >= self._config.steps or has_arrived or self._is_told_to_stop

    def _evaluate(self, interrupted: Interruption, progress: Progress) -> dict[str, float]:
        agent, settings, step = self._agent, self._config.eval, self._agent.steps
        if interrupted or not settings.episodes or self._evaluated["step"] == step:
            return {}
        if self._eval_envs is None:
            count = min(settings.num_envs or agent._env_settings().num_envs, settings.episodes)
            self._eval_envs = self._stack.enter_context(environments_for(agent, None, count))
            self._eval_envs.obeys_masks = self._obeys_masks
        freeze(self._eval_envs, agent._statistics)
        seed = derive_seed(self._config.seed, "evaluation", step)
        moves = play(
            self._eval_envs, AgentPlayer(agent, settings.epsilon, seed), settings.episodes, seed, settings.max_steps
        )
        with Blame(lambda: f"the evaluation at step {step:,} failed"):
            result = score(itertools.takewhile(lambda move: not interrupted, moves), settings.episodes)
        if interrupted:  # it is played again on resuming
            return {}
        self._evaluated = {"step": step, "mean_return": result.mean_return}
        self._log.write(
            row := {"step": step, "eval_mean_return": result.mean_return, "eval_std_return": result.std_return}
        )
        is_best = self._best is None or result.mean_return >= self._best["mean_return"]
        progress.say(f"step {step:,}: {result}{', the best so far' if is_best else ''}")
        if is_best:
            write_policy(self._folder.best, agent._policy(mean_return=result.mean_return))
            self._best = self._evaluated
        return row

    def _save(self) -> None:
        agent, folder, learner = self._agent, self._folder, self._loop.learner
        learner.check_finite()
        policy = agent._policy()
        if names := [name for name, values in policy.weights.items() if not np.isfinite(values).all()]:
            raise TrainingError(
                f"the weights {names[0]} are no longer finite, at step {agent.steps:,}. Lower optimizer.lr."
            )
        state = {"agent": agent._get_state(), "loop": self._loop.get_state(), "log": self._log.get_state()}
        state |= {"evaluated": self._evaluated, "seconds": self._seconds()}  # type: ignore[dict-item,unused-ignore]
        write_policy(folder.last, policy)
        if self._best is None:
            write_policy(folder.best, policy)
        if self._config.checkpoint.keep_policies:
            (folder.path / "policies").mkdir(exist_ok=True)
            write_policy(folder.path / "policies" / f"{agent.steps}.npz", policy)
        demonstrations = agent._given.objects.get(DEMONSTRATIONS)
        self._checkpoints.save(agent.steps, state, learner.replay.segments, demonstrations and demonstrations._write)

    def _stored_best(self) -> dict[str, Any] | None:
        """The file has the last word: it may be newer than the checkpoint."""
        try:
            notes = read_policy(self._folder.best).notes if self._folder.best.exists() else {}
        except ArgmaxError as error:
            logger.warning("%s The next evaluation replaces it.", error)
            return None
        return {"step": notes["steps"], "mean_return": notes["mean_return"]} if "mean_return" in notes else None

    def _seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._started

    def _summary(self, finished: bool) -> dict[str, Any]:
        agent, loop, best = self._agent, self._loop, self._best or {}
        xp = agent._networks.device.xp
        steps, seconds = (
            (loop.learning_steps, loop.learning_seconds) if loop.learning_steps else (agent.steps, self._seconds())
        )
        return {
            "finished": finished,
            "steps": agent.steps,
            "updates": loop.learner.updates,
            "target_syncs": loop.learner.target_syncs,
            "seconds": self._seconds(),
            "steps_per_second": steps / seconds,
            "device": agent.device,
            "engine": agent.engine,
            "eval_mean_return": self._evaluated["mean_return"],
            "best_mean_return": best.get("mean_return"),
            "best_step": best.get("step"),
            "versions": versions() | {xp.__name__: xp.__version__},
        }


def has_reached_target(config: RunConfig, mean_return: float | None) -> bool:
    return config.eval.stop_at is not None and mean_return is not None and mean_return >= config.eval.stop_at


def _is_due(count: int, every: int) -> bool:
    return count > 0 and every > 0 and count % every == 0
