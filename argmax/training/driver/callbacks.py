"""What follows a run from outside: its callbacks and its trackers."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from argmax.agents.agent import Agent
from argmax.config.schema import RunConfig
from argmax.errors import Blame
from argmax.plugs.resolver import CALLBACKS, PlugResolver, require_signature
from argmax.settings.base import Plug, plug_name
from argmax.training.driver.driver import Callback, any_says_stop
from argmax.training.logs.metrics import tracked_lines
from argmax.training.logs.trackers import trackers_of
from argmax.training.logs.tracking import Tracker, Tracking, last_sent

logger = logging.getLogger(__name__)


class Observers(NamedTuple):
    from_config: Sequence[Callback]
    from_caller: Sequence[Callback]
    trackers: dict[str, Tracker]


def observers_of(config: RunConfig, given: PlugResolver, from_caller: Sequence[Callback]) -> Observers:
    from_config = [_callback(f"{CALLBACKS}.{number}", plug, given) for number, plug in enumerate(config.callbacks)]
    return Observers(from_config, from_caller, trackers_of(config, given))


def catch_up_trackers(folder: Path, config: RunConfig, given: PlugResolver) -> bool:
    """Send a finished run's log to the trackers that lack some of it. Gives whether any did."""
    lines = tracked_lines(folder) if config.log.trackers else []
    last = max((point for point, _ in lines), default=None)
    behind = [name for name in map(plug_name, config.log.trackers) if last and last_sent(folder, name) < last]
    if not behind:
        return False
    logger.info("The run in %s is finished. Sending its log to %s.", folder, " and ".join(behind))
    trackers = trackers_of(config, given)
    tracking = Tracking({name: trackers[name] for name in behind}, folder, config.model_dump(mode="json"))
    for line in lines:
        tracking.add(*line)
    tracking.send()
    tracking.status = "finished"
    tracking.close()
    return True


def _callback(key: str, plug: Plug, given: PlugResolver) -> Callback:
    """Its errors are told as a command's user wants them: in one line, with the step."""
    callback: Callback = given.make(key, plug)
    require_signature(f"{CALLBACKS}: {plug_name(plug)}", callback, "agent", "metrics")

    def call(agent: Agent, metrics: dict[str, Any]) -> bool | None:
        with Blame(lambda: f"the callback {plug_name(plug)} failed at step {agent.steps:,}"):
            says_stop = any_says_stop([callback], agent, metrics)
        if says_stop:
            logger.info("The callback %s ends the run at step %s.", plug_name(plug), f"{agent.steps:,}")
        return says_stop

    return call
