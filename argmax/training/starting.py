"""Starts a run, or goes on with the one in its folder."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from argmax.agents.agent import Agent
from argmax.agents.blueprint import Blueprint, Given
from argmax.agents.core import Core
from argmax.config.loading import Overrides, Source, load_config
from argmax.config.schema import RunConfig
from argmax.envs.base import Environments
from argmax.envs.making import make_environments
from argmax.errors import ArgmaxError, TrainingError
from argmax.ray_cluster import LOCAL
from argmax.training.checkpoints import Checkpoints
from argmax.training.folder import RunFolder
from argmax.training.initial_weights import start_from
from argmax.training.loading import load
from argmax.training.run import Run
from argmax.training.runner import Runner, has_reached_target
from argmax.training.signals import Interruption
from argmax.training.stretches import Callback

logger = logging.getLogger(__name__)


def train(
    config: Source,
    overrides: Overrides = None,
    out: str | PathLike[str] | None = None,
    *,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
) -> Run:
    """Train as `train-agent` does. If `out` holds the same run already, go on with it.

    Args:
        config: A file, the name of a shipped config, or a dictionary.
        overrides: Values by dotted key. Here and in a dictionary, `network.torso` may be a link, `env.id` and
            `agent.loss` functions, and `demos.path` demonstrations.
        out: The run folder. By default, a new one under `runs`.
        callbacks: Each is called with the agent and each line of metrics. Returning True ends the run there.
        progress: Whether to show progress on standard error.
    """
    folder, given = None if out is None else RunFolder(Path(out).expanduser()), Given()
    settings = load_config(config, overrides, given, earlier=folder.stored_config() if folder else None)
    return _run(
        settings, given, folder or ("run" if isinstance(config, Mapping) else Path(config).stem), callbacks, progress
    )


def resume(
    path: str | PathLike[str],
    overrides: Overrides = None,
    *,
    trust: bool = False,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
) -> Run:
    """Go on with the run in a folder, to its `steps` or to those in `overrides`.

    The folder is data: code that its config names is imported only with `trust`.
    """
    folder, given = RunFolder(Path(path).expanduser()), Given(trusted=trust)
    if not folder.state.is_dir() or not folder.config_file.exists():
        raise ArgmaxError(f"{folder.path} is not a run folder: it should have config.yaml and state/.")
    return _run(
        load_config(folder.config_file.absolute(), overrides, given, folder.stored_config()),
        given,
        folder,
        callbacks,
        progress,
    )


def plan(config: RunConfig, given: Given, stack: contextlib.ExitStack) -> tuple[Blueprint, Environments]:
    assert config.env
    given.require_trust(config.env.code(without_id=given.env is not None), "")
    if config.distributed and config.distributed.address != LOCAL:  # a cluster can run code in whoever connects
        given.require_trust([f"the Ray cluster at {config.distributed.address}"], "")
    envs = stack.enter_context(make_environments(config.env, config.threads, given.env))
    return Blueprint(envs.observation_encoding.space, envs.action_encoding.space, config, given), envs


def _run(config: RunConfig, given: Given, where: RunFolder | str, callbacks: Sequence[Callback], progress: bool) -> Run:
    """A new run touches the disk only once it has passed every check."""
    with contextlib.ExitStack() as stack:
        folder = where if isinstance(where, RunFolder) and where.state.is_dir() else None
        if folder:
            stack.enter_context(folder.claimed())
        blueprint, envs = plan(config, given, stack)
        assert isinstance(blueprint.config, RunConfig)
        config = blueprint.config
        if folder:
            if stored := folder.stored_config():
                folder.require_same(stored, config)
            if finished := _if_finished(folder, config, given):
                return finished
            checkpoints = Checkpoints(folder.state)
            if (checkpoints.step or 0) > config.steps:
                raise ArgmaxError(
                    f"the run in {folder.path} is at step {checkpoints.step:,}, past steps={config.steps}."
                )
            given.demonstrations = checkpoints.read_demonstrations() or given.demonstrations
        core = Core(blueprint)
        core.check_can_learn()
        if config.init_from and not (folder and checkpoints.step is not None):
            start_from(core, config.init_from)
        if not folder:
            folder = where if isinstance(where, RunFolder) else RunFolder.new(where)
            stack.enter_context(folder.claimed())
            if stored := folder.stored_config():  # another process was quicker
                folder.require_same(stored, config)
            checkpoints = Checkpoints(folder.state)
        logger.info("Training %s on %s, in %s.", config.agent.name, core.device.name, folder.path)
        try:
            runner = Runner(agent := Agent._around(core), envs, folder, checkpoints, callbacks, stack)
            with Interruption() as interrupted:
                summary = runner.run(interrupted, progress)
        except (OSError, TrainingError) as error:
            cause = (
                f"cannot write to {folder.path}: {error.strerror or error}." if isinstance(error, OSError) else error
            )
            kept = (
                "There was no checkpoint yet."
                if checkpoints.step is None
                else f"The checkpoint of step {checkpoints.step:,} is whole."
            )
            raise TrainingError(f"{cause}\n{kept}") from error
        return Run(folder.path, summary, lambda: agent)


def _if_finished(folder: RunFolder, config: RunConfig, given: Given) -> Run | None:
    summary = folder.read_summary()
    if not summary.get("finished") or not (
        summary["steps"] >= config.steps or has_reached_target(config, summary["eval_mean_return"])
    ):
        return None
    logger.warning(
        "The run in %s is finished, at step %s: there is nothing to do.", folder.path, f"{summary['steps']:,}"
    )
    return Run(
        folder.path,
        summary,
        lambda: load(folder.last, config.device, network=given.link, env=given.env, trust=given.trusted),
    )
