"""The built-in tracker for MLflow."""

import contextlib
import json
import logging
import os
import posixpath
import re
import sqlite3
import tempfile
import time
import urllib.parse
import zlib
from pathlib import Path
from typing import Any

import filelock

from argmax.config.layers import flatten, value_text
from argmax.config.public import public_run_name
from argmax.files import write_atomically
from argmax.importing import require_extra
from argmax.plugs import slots
from argmax.settings.base import Settings
from argmax.settings.validation import validate
from argmax.training.logs.log_files import BEFORE_THE_LOG, LogPosition, is_pretraining_line
from argmax.training.logs.tracking import ConfirmingTracker, Status

STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
LONGEST_NAME = 250
LONGEST_VALUE = 500  # a parameter's value is cut to this many characters
MOST_IN_A_BATCH = 100  # the most parameters that one request may carry
LAST_LINE_TAG = "argmax.last_line"  # the position of the last line, which goes in the same request as its metrics
_SQLITE = "sqlite:///"

logger = logging.getLogger(__name__)


class MlflowSettings(Settings):
    """The `kwargs` that the tracker `mlflow` takes: the experiment, and the run's name and tags."""

    experiment: str | None = None
    name: str | None = None
    tags: dict[str, str] = {}


class Mlflow(ConfirmingTracker):
    """Sends a run's config and metrics to MLflow. What its `kwargs` leave open comes from MLflow's variables."""

    def __init__(self, kwargs: dict[str, Any]) -> None:
        self._settings = validate(MlflowSettings, kwargs, lambda _: f"{slots.TRACKERS.key}: the kwargs of mlflow: ")
        self._mlflow = require_extra("mlflow", "mlflow", "The tracker mlflow")
        self._client: Any = None
        self._id = ""
        self._unsent_parameters: list[Any] = []
        self._refused: set[tuple[str, str]] = set()  # the kind and the name of whatever the store has refused

    def start(self, folder: Path, config: dict[str, Any], run_id: str | None) -> str:
        """Resume the MLflow run `run_id` if it still exists, or create one. Returns the id of the run in use.

        No request follows the one that creates a run, so that no failure can lose its id. The parameters go with the
        first line. They can never change, so a resumed run sends only those that are missing.
        """
        self._make_local_store()
        self._client = self._mlflow.MlflowClient()
        run = self._active_run(run_id) if run_id else None
        if run is None and (chosen := os.environ.get("MLFLOW_RUN_ID")):
            run = self._client.get_run(chosen)
        if run is None:
            tags = json.loads(os.environ.get("MLFLOW_RUN_CONTEXT") or "{}") | self._settings.tags
            name = self._settings.name or tags.get("mlflow.runName") or public_run_name(folder)
            run = self._client.create_run(self._experiment_id(), tags=tags, run_name=name)
        else:
            self._client.update_run(run.info.run_id, "RUNNING")
        self._id = str(run.info.run_id)
        self._unsent_parameters = [
            self._mlflow.entities.Param(mlflow_name(key), value_text(value)[:LONGEST_VALUE])
            for key, value in flatten(config).items()
            if mlflow_name(key) not in run.data.params
        ]
        return self._id

    def last_received(self) -> LogPosition | None:
        """The position in the tracked run's tag. None if the run has metrics and no such tag."""
        data = self._client.get_run(self._id).data
        if LAST_LINE_TAG not in data.tags:
            return None if data.metrics else BEFORE_THE_LOG
        step, updates = json.loads(data.tags[LAST_LINE_TAG])
        return step, updates

    def log(self, step: int, values: dict[str, float]) -> None:
        """Send one line of metrics, and wait until the store has it."""
        self._send_parameters()
        entities = self._mlflow.entities
        now = round(time.time() * 1000)
        metrics = [entities.Metric(mlflow_name(name), value, now, step) for name, value in values.items()]
        position = (0, step) if is_pretraining_line(values) else (step, 0)
        self._log_batch("metrics", metrics, tags=[entities.RunTag(LAST_LINE_TAG, json.dumps(position))])

    def finish(self, status: Status) -> None:
        """End the tracked run."""
        self._send_parameters()
        self._client.set_terminated(self._id, STATUSES[status])

    def _send_parameters(self) -> None:
        while self._unsent_parameters:
            self._log_batch("params", self._unsent_parameters[:MOST_IN_A_BATCH])
            del self._unsent_parameters[:MOST_IN_A_BATCH]

    def _log_batch(self, kind: str, entries: list[Any], **others: list[Any]) -> None:
        """Send "metrics" or "params". If the store refuses the batch, send them singly, and go on without the cause."""
        entries = [entry for entry in entries if (kind, entry.key) not in self._refused]
        if self._try_batch(**{kind: entries}, **others) is None:
            return
        for entry in entries:
            if refusal := self._try_batch(**{kind: [entry]}):
                self._refused.add((kind, entry.key))
                logger.warning("MLflow refuses '%s', so it is left out there: %s", entry.key, refusal)
        self._client.log_batch(self._id, synchronous=True, **others)

    def _try_batch(self, **entries: list[Any]) -> str | None:
        """Send one batch, and return the store's reason if it refuses the contents. Any other failure is raised."""
        try:
            self._client.log_batch(self._id, synchronous=True, **entries)
        except self._mlflow.MlflowException as error:
            # A run that was deleted meanwhile gives the same code, for every entry.
            if error.error_code != "INVALID_PARAMETER_VALUE" or self._active_run(self._id) is None:
                raise
            return " ".join(str(error).split())
        return None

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

    def _active_run(self, run_id: str) -> Any:
        """The run of this id in MLflow's store. None if it is deleted, or in another store."""
        try:
            run = self._client.get_run(run_id)
        except self._mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run.info.lifecycle_stage == "active" else None

    def _experiment_id(self) -> str:
        name = self._settings.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return chosen
        name = name or "argmax"
        try:
            found = self._client.get_experiment_by_name(name)
            return str(found.experiment_id if found else self._client.create_experiment(name))
        except self._mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # as when another run of a sweep was quicker
                raise
            return str(self._client.get_experiment_by_name(name).experiment_id)


def mlflow_name(name: str) -> str:
    """A name that MLflow takes on every system. One that has to change gets a checksum, so that no two become one.

    MLflow wants a name to be a plain relative path, of letters, digits, spaces and `_-./`.
    """
    plain = re.sub(r"[^\w./ -]", "_", name)
    if posixpath.normpath(plain) != plain or plain == "." or plain.startswith(("..", "/")):
        plain = re.sub(r"[./]", "_", plain)
    if plain == name and 0 < len(name) <= LONGEST_NAME:
        return name
    checksum = f" {zlib.crc32(name.encode()):08x}"
    return plain[: LONGEST_NAME - len(checksum)] + checksum
