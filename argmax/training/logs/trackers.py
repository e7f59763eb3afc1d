"""The built-in trackers, for Weights & Biases and MLflow, and making those that a config names.

Where they send to, and as whom, is left to their own environment variables. So a config needs no trust to name them.
"""

import contextlib
import logging
import os
import re
import secrets
import sqlite3
import tempfile
import time
import urllib.parse
from pathlib import Path
from typing import Any

import filelock

from argmax.config.layers import flatten, value_text
from argmax.config.schema import RunConfig
from argmax.files import write_atomically
from argmax.importing import require_extra
from argmax.plugs import slots
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.settings import plug_kwargs, plug_name
from argmax.settings.base import Settings
from argmax.settings.validation import validate
from argmax.training.logs.metrics import tracked_lines
from argmax.training.logs.tracking import PRETRAINING_PREFIX, Status, Tracker, Tracking, last_sent

_SQLITE = "sqlite:///"

logger = logging.getLogger(__name__)


def make_trackers(config: RunConfig, plugs: PlugResolver) -> dict[str, Tracker]:
    """Make the trackers in `log.trackers`, by name. A mistake in one is found here, before the run starts."""
    trackers = {}
    for number, plug in enumerate(config.log.trackers):
        name = plug_name(plug)
        is_builtin = name in BUILTIN_TRACKERS
        trackers[name] = (
            BUILTIN_TRACKERS[name](plug_kwargs(plug)) if is_builtin else plugs.make(slots.TRACKERS.entry(number), plug)
        )
    return trackers


def catch_up_trackers(folder: Path, config: RunConfig, plugs: PlugResolver) -> bool:
    """Send a finished run's log to the trackers that lack some of it. Returns whether there were any."""
    lines = tracked_lines(folder) if config.log.trackers else []
    last = max((position for position, _ in lines), default=None)
    behind = [name for name in map(plug_name, config.log.trackers) if last and last_sent(folder, name) < last]
    if not behind:
        return False
    logger.info("The run in %s is finished. Sending its log to %s.", folder, " and ".join(behind))
    trackers = make_trackers(config, plugs)
    tracking = Tracking({name: trackers[name] for name in behind}, folder, config.model_dump(mode="json"))
    for line in lines:
        tracking.add(*line)
    tracking.send()
    tracking.status = "finished"
    tracking.close()
    return True


class WandbSettings(Settings):
    """The `kwargs` that the tracker `wandb` takes, which are passed to `wandb.init`."""

    project: str | None = None
    group: str | None = None
    name: str | None = None
    tags: list[str] = []


class Wandb:
    """The built-in tracker that sends a run's config and metrics to Weights & Biases."""

    def __init__(self, kwargs: dict[str, Any]) -> None:
        self._settings = validate(WandbSettings, kwargs, lambda _: f"{slots.TRACKERS.key}: the kwargs of wandb: ")
        self._wandb = require_extra("wandb", "wandb", "The tracker wandb")
        self._run: Any = None
        self._pretrain_updates = 0

    def start(self, folder: Path, config: dict[str, Any], run_id: str | None) -> str:
        self._pretrain_updates = (config["demos"] or {}).get("pretrain_updates", 0)
        self._run = self._wandb.init(
            **self._settings.model_dump() | {"name": self._settings.name or _run_name(folder)},
            id=run_id or secrets.token_hex(6),
            resume="allow",
            reinit="create_new",  # beside any run that the caller's own program has open
            dir=folder,
            # W&B would take over the terminal, and wait there for a login.
            settings=self._wandb.Settings(console="off", quiet=True, login_timeout=1),
        )
        self._run.config.update(config, allow_val_change=True)
        if self._pretrain_updates:
            self._run.define_metric("*", step_metric="step")
            self._run.define_metric(f"{PRETRAINING_PREFIX}*", step_metric=f"{PRETRAINING_PREFIX}updates")
        return str(self._run.id)

    def log(self, step: int, values: dict[str, float]) -> None:
        """Send one line of metrics to W&B.

        W&B's own step counter may never fall, so it counts the updates of pretraining and then the steps.
        """
        if any(name.startswith(PRETRAINING_PREFIX) for name in values):
            self._run.log({**values, f"{PRETRAINING_PREFIX}updates": step}, step=step, commit=True)
        else:
            self._run.log({**values, "step": step}, step=self._pretrain_updates + step, commit=True)

    def finish(self, status: Status) -> None:
        self._run.finish(exit_code=int(status != "finished"))


class MlflowSettings(Settings):
    """The `kwargs` that the tracker `mlflow` takes: the experiment, and the run's name and tags."""

    experiment: str | None = None
    name: str | None = None
    tags: dict[str, str] = {}


class Mlflow:
    """The built-in tracker that sends a run's config and metrics to MLflow."""

    STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
    LONGEST_VALUE = 500  # a parameter's value is cut to this many characters
    MOST_PARAMETERS = 100  # the most that one request may carry

    def __init__(self, kwargs: dict[str, Any]) -> None:
        self._settings = validate(MlflowSettings, kwargs, lambda _: f"{slots.TRACKERS.key}: the kwargs of mlflow: ")
        self._mlflow = require_extra("mlflow", "mlflow", "The tracker mlflow")
        self._client: Any = None
        self._id = ""

    def start(self, folder: Path, config: dict[str, Any], run_id: str | None) -> str:
        """Resume the MLflow run `run_id` if it still exists, or create one. Returns the id of the run in use.

        MLflow's parameters can never change, so they are the config of the run's first start.
        """
        self._make_local_store()
        self._client = self._mlflow.MlflowClient()
        if run_id and self._has_run(run_id):
            self._id = run_id
            self._client.update_run(run_id, "RUNNING")
            return run_id
        name = self._settings.name or _run_name(folder)
        created = self._client.create_run(self._experiment_id(), tags=self._settings.tags, run_name=name)
        self._id = str(created.info.run_id)
        parameters = [
            self._mlflow.entities.Param(_mlflow_name(key), value_text(value)[: self.LONGEST_VALUE])
            for key, value in flatten(config).items()
        ]
        for first in range(0, len(parameters), self.MOST_PARAMETERS):
            self._client.log_batch(self._id, params=parameters[first : first + self.MOST_PARAMETERS])
        return self._id

    def log(self, step: int, values: dict[str, float]) -> None:
        now = round(time.time() * 1000)
        metrics = [self._mlflow.entities.Metric(_mlflow_name(name), value, now, step) for name, value in values.items()]
        self._client.log_batch(self._id, metrics=metrics)

    def finish(self, status: Status) -> None:
        self._client.set_terminated(self._id, self.STATUSES[status])

    def _make_local_store(self) -> None:
        """Create MLflow's SQLite store atomically, if the tracking URI names one that does not exist yet.

        MLflow would make it in place, where a kill, or a second run that does the same, ruins it for good.
        """
        address = self._mlflow.get_tracking_uri()
        path = Path(urllib.parse.unquote(address.removeprefix(_SQLITE).partition("?")[0]))
        if not address.startswith(_SQLITE) or path.exists():
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            filelock.FileLock(path.with_name(f".{path.name}.lock")),
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        ):
            if not path.exists():
                new = Path(scratch, "new.db")
                self._mlflow.MlflowClient(_SQLITE + new.as_posix())
                with contextlib.closing(sqlite3.connect(new)) as store, write_atomically(path) as file:
                    file.write(store.serialize())

    def _has_run(self, run_id: str) -> bool:
        """Whether MLflow's store has an active run of this id. The run may be deleted, or in another store."""
        try:
            return bool(self._client.get_run(run_id).info.lifecycle_stage == "active")
        except self._mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False

    def _experiment_id(self) -> str:
        name = self._settings.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "argmax"
        try:
            found = self._client.get_experiment_by_name(name)
            return str(found.experiment_id if found else self._client.create_experiment(name))
        except self._mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # as when another run of a sweep was quicker
                raise
            return str(self._client.get_experiment_by_name(name).experiment_id)


BUILTIN_TRACKERS: dict[str, Any] = {"wandb": Wandb, "mlflow": Mlflow}


def _run_name(folder: Path) -> str:
    """The default name of a tracked run: its folder's path, relative to the current folder if it lies inside.

    The last name alone would not do, since the runs of a sweep differ only in the folders above their own.
    """
    folder = folder.absolute()
    return (folder.relative_to(Path.cwd()) if Path.cwd() in folder.parents else folder).as_posix()


def _mlflow_name(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name)
