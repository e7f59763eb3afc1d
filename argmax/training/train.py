"""Starts a run, or goes on with the one in its folder."""

import contextlib
import functools
import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import NamedTuple

from argmax.agents.agent import Agent, settled
from argmax.agents.checks.preflight import check_can_learn, run_facts
from argmax.agents.idle_keys import warn_of_idle_keys
from argmax.config.layers import Overrides
from argmax.config.loading import Source, load_config
from argmax.config.schema import RunConfig
from argmax.config.stored import config_for, require_same, stored_config
from argmax.datasets.demonstrations import Demonstrations
from argmax.datasets.loading import load_demonstrations, spaces_of
from argmax.envs.base import Environments
from argmax.envs.encoding.spaces import Space
from argmax.envs.making import make_environments
from argmax.envs.wrappers.action_masks import has_mask_method
from argmax.errors import ArgmaxError, TrainingError
from argmax.files import as_path
from argmax.loading import load_with
from argmax.plugs.resolver import DEMONSTRATIONS, PlugResolver
from argmax.ray_cluster import LOCAL
from argmax.storage.checkpoints import Checkpoints
from argmax.storage.run_folder import RunFolder, is_whole
from argmax.training.driver.callbacks import Observers, catch_up_trackers, observers_of
from argmax.training.driver.driver import Callback, Callbacks, as_callbacks
from argmax.training.driver.signals import Interruption
from argmax.training.evaluation.evaluator import Evaluator
from argmax.training.folder_run import Runner, is_at_end
from argmax.training.run import Run
from argmax.training.warm_start import start_from
from argmax.training.wrapper_warnings import warn_of_wrappers

logger = logging.getLogger(__name__)


def train(
    config: Source = None,
    overrides: Overrides = None,
    out: str | PathLike[str] | None = None,
    *,
    callbacks: Callbacks = (),
    progress: bool = True,
) -> Run:
    """Train as `train-agent` does. If `out` holds the same run already, go on with it.

    Args:
        config: A file, the name of a shipped config, or a dictionary. With none, the run starts from the shipped
            config that suits the environment or the data in `overrides`.
        overrides: Values by dotted key. Here and in a dictionary, a key that names code may be given the
            object itself, and `demos.path` may be demonstrations.
        out: The run folder. By default, a new one under `runs`.
        callbacks: One or several. Each gets the agent and each line of metrics. Returning True ends the run there.
        progress: Whether to show progress on standard error.
    """
    folder, callbacks = None if out is None else RunFolder(as_path(out, "out")), as_callbacks(callbacks)
    settings, given = config_for(folder, config, overrides)
    name = "run" if isinstance(config, Mapping | None) else as_path(config).stem
    return run_config(settings, given, folder or name, callbacks, progress)


def resume(
    path: str | PathLike[str],
    overrides: Overrides = None,
    *,
    trust: bool = False,
    callbacks: Callbacks = (),
    progress: bool = True,
) -> Run:
    """Go on with the run in a folder, to its `steps` or to those in `overrides`.

    The folder is data: code that its config names is imported only with `trust`.
    """
    folder, given = RunFolder(as_path(path)), PlugResolver(trusted=trust)
    if not folder.state.is_dir() or not folder.config_file.exists():
        raise ArgmaxError(
            f"{folder.path} is not a run folder: it should have config.yaml and state/. If only state/ is gone, "
            "init_from can start a new run from its weights."
        )
    config = load_config(folder.config_file.absolute(), overrides, given, stored_config(folder))
    return run_config(config, given, folder, as_callbacks(callbacks), progress)


class Plan(NamedTuple):
    config: RunConfig  # settled
    envs: Environments | None
    observation_space: Space
    action_space: Space


def plan(config: RunConfig, given: PlugResolver, stack: contextlib.ExitStack) -> Plan:
    """Make the environments, or with none read the logged data, and settle the config for their spaces."""
    if config.env is None:
        assert config.demos
        if DEMONSTRATIONS not in given.objects:
            given.objects[DEMONSTRATIONS] = load_demonstrations(config.demos)
        observations, actions = spaces_of(given.objects[DEMONSTRATIONS], config.demos)
        return Plan(settled(config, observations), None, observations, actions)
    given.require_trust(config.env.code(given.objects))
    if config.distributed and config.distributed.address != LOCAL:  # a cluster can run code in whoever connects
        given.require_trust([f"the Ray cluster at {config.distributed.address}"])
    envs = stack.enter_context(make_environments(config.env, config.threads, given.for_env))
    observations = envs.observation_encoding.space
    return Plan(settled(config, observations), envs, observations, envs.action_encoding.space)


def run_config(
    config: RunConfig,
    given: PlugResolver,
    where: RunFolder | str,
    callbacks: Sequence[Callback],
    progress: bool,
    is_trial: bool = False,
) -> Run:
    """Train in a folder, or in a new one of that name. A new run touches the disk only after every check.

    A trial's config is not the user's own, so its keys get no warnings, and its callbacks and trackers are left out.
    """
    with contextlib.ExitStack() as stack:
        folder = where if isinstance(where, RunFolder) and where.state.is_dir() else None
        if folder:
            stack.enter_context(folder.claimed())
        if folder and config.env is None and (path := Checkpoints(folder.state).demonstrations_file):
            given.objects[DEMONSTRATIONS] = Demonstrations.load(path)  # the spaces are those of the run's own copy
        config, envs, observation_space, action_space = plan(config, given, stack)
        if folder:
            require_same(folder, config)
            if finished := _if_finished(folder, config, given):
                return finished
            checkpoints = Checkpoints(folder.state)
            if (checkpoints.step or 0) > config.steps:
                raise ArgmaxError(
                    f"the run in {folder.path} is at step {checkpoints.step:,}, past steps={config.steps}."
                )
            if envs and checkpoints.lacks_masks and envs.obeys_masks and envs.inspect(has_mask_method):
                logger.warning("The run began without the masks of the environment's action_masks(), and stays so.")
                envs.obeys_masks = False
            if envs and (path := checkpoints.demonstrations_file):
                given.objects[DEMONSTRATIONS] = Demonstrations.load(path)
        stored = checkpoints.stored_numbers if folder else None
        agent = Agent._from_config(observation_space, action_space, config, given, stored)
        check_can_learn(agent)
        if not is_trial:
            run = run_facts(agent, envs.count if envs else None)
            warn_of_idle_keys(config, run, stored_config(folder) if folder else None)
        if envs:
            warn_of_wrappers(agent, envs)
        if config.init_from and not (folder and checkpoints.step is not None):
            start_from(agent, config.init_from, config.init_layers)
        observers = Observers((), callbacks, {}) if is_trial else observers_of(config, given, callbacks)
        examiner = Evaluator(agent, config, envs, stack)
        if not folder:
            folder = where if isinstance(where, RunFolder) else RunFolder.new(where)
            stack.enter_context(folder.claimed())
            require_same(folder, config)  # another process may have been quicker
            checkpoints = Checkpoints(folder.state)
        logger.info("Training %s on %s, in %s.", config.agent.name, agent.device, folder.path)
        try:
            runner = Runner(agent, envs, examiner, folder, checkpoints, observers, stack)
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
        return Run(folder.path, summary, agent)


def _if_finished(folder: RunFolder, config: RunConfig, given: PlugResolver) -> Run | None:
    summary = folder.read_summary()
    if not (is_whole(summary) and summary["finished"] and folder.last.exists() and folder.best.exists()):
        return None
    stored = stored_config(folder) if summary.get("ended_by_callback") else None
    is_ended = stored is not None and stored.callbacks == config.callbacks
    if not (is_ended or is_at_end(config, summary["steps"], summary["updates"], summary["eval_mean_return"])):
        return None
    position = f"update {summary['updates']:,}" if config.goes_by_updates else f"step {summary['steps']:,}"
    if not catch_up_trackers(folder.path, config, given):
        cure = " A callback ended it, and callbacks=[] lets it go on." if is_ended else ""
        logger.warning("The run in %s is finished, at %s: there is nothing to do.%s", folder.path, position, cure)
    return Run(folder.path, summary, functools.partial(load_with, folder.last, config.device, given))
