"""What `train` and `resume` give for a folder whose run has nothing left to do."""

import functools
import logging
from typing import Any

from argmax.agents.agent import Agent
from argmax.agents.preset_agents import build_agent
from argmax.config.layers import flatten
from argmax.config.measures import measure_of
from argmax.config.schema import RunConfig
from argmax.config.stored import stored_config
from argmax.errors import ArgmaxError
from argmax.loading import load_with
from argmax.plugs.resolver import PlugResolver
from argmax.storage.checkpoints import Checkpoints
from argmax.storage.run_folder import RunFolder, is_complete_summary
from argmax.storage.scores import score_for
from argmax.training.games.choice import stream_count
from argmax.training.logs.trackers import catch_up_trackers
from argmax.training.problem import LearningProblem
from argmax.training.run import Run

logger = logging.getLogger(__name__)


def finished_run(folder: RunFolder, problem: LearningProblem, plugs: PlugResolver) -> Run | None:
    """The run in a folder, if the problem's config leaves it nothing to train or to score, and otherwise None.

    Trackers that lack part of a finished run's log are sent the rest. `plugs` finds the user's own functions and
    objects that the config names.
    """
    config = problem.config
    summary = folder.read_summary()
    if not (is_complete_summary(summary) and summary["finished"] and folder.last.exists() and folder.best.exists()):
        return None
    stored = stored_config(folder) or config
    position = summary["steps"], summary["updates"]
    if config.is_finished_at(*position, None):
        if config.is_scored and _scoring(config) != _scoring(stored):
            return None
        cure = f"To go on, raise {config.length.key}."
    elif summary.get("ended_by_callback") and stored.callbacks == config.callbacks:
        cure = "A callback ended it, and callbacks=[] lets it go on."
    elif config.is_finished_at(*position, summary["eval_mean_return"]):
        cure = "It has reached eval.stop_at, and eval.stop_at=null lets it go on."
    else:
        return None
    if not catch_up_trackers(folder.path, config, plugs):
        unit = config.length.unit
        place = f"{unit.removesuffix('s')} {summary[unit]:,}"
        unused = _changed_keys(stored, config)
        remark = f", and the new {', '.join(unused)} goes unused" if unused else ""
        logger.warning(
            "The run in %s is finished, at %s: there is nothing to do%s. %s", folder.path, place, remark, cure
        )
    return Run(folder.path, summary, functools.partial(_trained_agent, folder, problem, plugs))


def _scoring(config: RunConfig) -> tuple[Any, ...]:
    """The settings that decide a run's final scores."""
    return measure_of(flatten(config.model_dump(mode="json")), score_for(bool(config.env))), config.eval.episodes


def _changed_keys(stored: RunConfig, config: RunConfig) -> list[str]:
    """The keys that `config` sets anew. One at its default is not among them, since a release may have changed that."""
    old = flatten(stored.model_dump(mode="json"))
    new = flatten(config.model_dump(mode="json"))
    chosen = flatten(config.model_dump(mode="json", exclude_defaults=True))
    return [key for key, value in new.items() if key in chosen and repr(value) != repr(old.get(key))]


def _trained_agent(folder: RunFolder, problem: LearningProblem, plugs: PlugResolver) -> Agent:
    """The agent as the run left it, with its counts, its optimizer and its replay.

    If those cannot be had, as when the code that trained it is not trusted, it is the last policy alone.
    """
    try:
        checkpoints = Checkpoints(folder.state)
        if state := checkpoints.read_state():
            spaces = problem.observation_space, problem.action_space
            agent = build_agent(*spaces, problem.config, plugs, checkpoints.max_weight_count)
            actors = problem.config.distributed.actors if problem.config.distributed else 1
            streams = actors * stream_count(problem.envs) if problem.envs else 1
            learner = agent.core.start_learning(not checkpoints.lacks_masks, streams)
            checkpoints.read_replay(learner.replay.segments)
            agent.core.set_state(state["agent"])
            return agent
    except ArgmaxError as error:
        logger.info("The run's agent has only the last policy, and counts its steps from 0: %s", error)
    return load_with(folder.last, problem.config.device, plugs)
