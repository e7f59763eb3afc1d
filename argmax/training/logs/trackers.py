"""Makes the trackers that a config names, and brings them up to date with a finished run.

Where the built-in ones send to, and as whom, is left to their own environment variables. So a config needs no trust to
name them.
"""

import logging
from pathlib import Path
from typing import Any

from argmax.config.schema import RunConfig
from argmax.plugs import slots
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.settings import plug_kwargs, plug_name
from argmax.training.logs.log_files import AFTER_THE_LOG
from argmax.training.logs.mlflow_tracker import Mlflow
from argmax.training.logs.tracking import Tracker, Tracking, may_lack_lines
from argmax.training.logs.wandb_tracker import Wandb

BUILTIN_TRACKERS: dict[str, Any] = {"wandb": Wandb, "mlflow": Mlflow}

logger = logging.getLogger(__name__)


def make_trackers(config: RunConfig, plugs: PlugResolver) -> dict[str, Tracker]:
    """Make the trackers in `log.trackers`, by name. A mistake in one is found here, before the run starts.

    `plugs` finds the user's own functions and objects that the config names.
    """
    trackers = {}
    for number, plug in enumerate(config.log.trackers):
        name = plug_name(plug)
        is_builtin = name in BUILTIN_TRACKERS
        trackers[name] = (
            BUILTIN_TRACKERS[name](plug_kwargs(plug)) if is_builtin else plugs.make(slots.TRACKERS.entry(number), plug)
        )
    return trackers


def catch_up_trackers(folder: Path, config: RunConfig, plugs: PlugResolver) -> bool:
    """Send a finished run's log to the trackers that may lack some of it. Returns whether there were any.

    `plugs` finds the user's own functions and objects that the config names.
    """
    names = map(plug_name, config.log.trackers)
    behind = [name for name in names if may_lack_lines(folder, name, can_confirm=name in BUILTIN_TRACKERS)]
    if not behind:
        return False
    logger.info(
        "The run in %s is finished. Sending whatever is missing of its log to %s.", folder, " and ".join(behind)
    )
    trackers = make_trackers(config, plugs)
    tracking = Tracking({name: trackers[name] for name in behind}, folder, config.model_dump(mode="json"))
    tracking.note_line(AFTER_THE_LOG)
    tracking.send()
    tracking.status = "finished"
    tracking.close()
    return True
