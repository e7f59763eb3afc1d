"""Takes a run from where its folder stands to its last step, logging, evaluating and saving between steps."""

import contextlib
import itertools
import logging
import time
from collections.abc import Sequence
from typing import Any

from argmax.agents.agent import Agent
from argmax.agents.policy_file import read_policy, write_policy
from argmax.config.schema import RunConfig
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments
from argmax.envs.rebuilding import Journal
from argmax.errors import ArgmaxError
from argmax.training.checkpoints import Checkpoints
from argmax.training.diagnosis import versions
from argmax.training.distributed import DistributedLoop
from argmax.training.evaluation import score
from argmax.training.folder import RunFolder
from argmax.training.loop import BaseLoop, Loop
from argmax.training.metrics import MetricsLog
from argmax.training.playing import AgentPlayer, environments_for, play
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
        core, config, state = agent._core, agent.config, checkpoints.read_state()
        assert isinstance(config, RunConfig)
        self._agent, self._core, self._config, self._callbacks = agent, core, config, callbacks
        self._folder, self._checkpoints, self._stack = folder, checkpoints, stack
        self._started, self._is_told_to_stop = time.monotonic(), False
        if state:
            logger.info("Going on from step %s of %s.", f"{checkpoints.step:,}", folder.path)
        self._loop: BaseLoop
        if config.distributed:
            self._loop = DistributedLoop(core, config, envs, stack, state and state["loop"])
        else:
            self._loop = Loop(core, Journal(envs, config.seed), config.log.info_keys, state and state["loop"])
        if state:
            checkpoints.read_replay(self._loop.learner.sampler.storage)
            core.set_state(state["agent"])
        self._evaluated: dict[str, Any] = state["evaluated"] if state else {"step": None, "mean_return": None}
        self._earlier_seconds: float = state["seconds"] if state else 0.0
        self._best = self._stored_best()
        self._eval_envs: Environments | None = None
        folder.start_writing(config)
        self._log = stack.enter_context(contextlib.closing(MetricsLog(folder.path, config, state and state["log"])))

    def run(self, interrupted: Interruption, show: bool) -> dict[str, Any]:
        """Gives the summary. If interrupted, it has saved all that it takes to go on."""
        core, config = self._core, self._config
        self._pretrain(interrupted, show)
        intervals = (config.log.every, config.checkpoint.every, config.eval.every if config.eval.episodes else 0)
        row: dict[str, float] = {}
        with Progress(core.steps, config.steps, show=show) as progress:
            while True:
                with progress.paused():
                    self._pause(row, interrupted, progress)
                    if interrupted or self._is_done():
                        break
                    if _is_due(core.steps, config.checkpoint.every) and core.steps != self._checkpoints.step:
                        self._save()
                pause = min(config.steps, next_multiple(core.steps, *intervals))
                row, _ = train_stretch(self._agent, self._loop, pause, progress, interrupted)
                self._log.write(row := {**row, "seconds": self._seconds()})
        self._loop.scoreboard.warn_of_unseen_keys()
        self._save()
        summary = self._summary(finished=not interrupted)
        self._folder.write_summary(summary)
        if interrupted:
            logger.warning(
                "Stopped at step %s, and saved. To go on: train-agent --resume %s", f"{core.steps:,}", self._folder.path
            )
        return summary

    def _pretrain(self, interrupted: Interruption, show: bool) -> None:
        """Checkpoints come as often, in updates, as they do later."""
        learner, total, agent = self._loop.learner, self._core.blueprint.timetable.pretrain_updates, self._config.agent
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
        if self._is_done() or _is_due(self._core.steps, self._config.eval.every):
            row = {**row, **self._evaluate(interrupted, progress)}
        if row and any_says_stop(self._callbacks, self._agent, row):
            self._is_told_to_stop = True
            self._evaluate(interrupted, progress)

    def _is_done(self) -> bool:
        has_arrived = has_reached_target(self._config, self._evaluated["mean_return"])
        return self._core.steps >= self._config.steps or has_arrived or self._is_told_to_stop

    def _evaluate(self, interrupted: Interruption, progress: Progress) -> dict[str, float]:
        core, settings, step = self._core, self._config.eval, self._core.steps
        if interrupted or not settings.episodes or self._evaluated["step"] == step:
            return {}
        if self._eval_envs is None:
            count = min(settings.num_envs or self._core.env_settings().num_envs, settings.episodes)
            self._eval_envs = self._stack.enter_context(environments_for(core, None, count))
        seed = derive_seed(self._config.seed, "evaluation", step)
        moves = play(
            self._eval_envs, AgentPlayer(core, settings.epsilon, seed), settings.episodes, seed, settings.max_steps
        )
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
            write_policy(self._folder.best, core.policy(mean_return=result.mean_return))
            self._best = self._evaluated
        return row

    def _save(self) -> None:
        core, folder, learner = self._core, self._folder, self._loop.learner
        learner.check_finite()
        policy = core.policy()
        core.refuse_unless_finite_weights(policy.weights)
        state = {"agent": core.get_state(), "loop": self._loop.get_state(), "log": self._log.get_state()}
        state |= {"evaluated": self._evaluated, "seconds": self._seconds()}  # type: ignore[dict-item,unused-ignore]
        write_policy(folder.last, policy)
        if self._best is None:
            write_policy(folder.best, policy)
        if self._config.checkpoint.keep_policies:
            (folder.path / "policies").mkdir(exist_ok=True)
            write_policy(folder.path / "policies" / f"{core.steps}.npz", policy)
        with core.device:
            self._checkpoints.save(core.steps, state, learner.sampler.storage, core.blueprint.given.demonstrations)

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
        core, loop, best = self._core, self._loop, self._best or {}
        steps, seconds = (
            (loop.learning_steps, loop.learning_seconds) if loop.learning_steps else (core.steps, self._seconds())
        )
        return {
            "finished": finished,
            "steps": core.steps,
            "updates": loop.learner.updates,
            "target_syncs": loop.learner.target_syncs,
            "seconds": self._seconds(),
            "steps_per_second": steps / seconds,
            "device": core.device.name,
            "engine": core.model.engine.name,
            "eval_mean_return": self._evaluated["mean_return"],
            "best_mean_return": best.get("mean_return"),
            "best_step": best.get("step"),
            "versions": versions() | {core.device.xp.__name__: core.device.xp.__version__},
        }


def has_reached_target(config: RunConfig, mean_return: float | None) -> bool:
    return config.eval.stop_at is not None and mean_return is not None and mean_return >= config.eval.stop_at


def _is_due(count: int, every: int) -> bool:
    return count > 0 and every > 0 and count % every == 0
