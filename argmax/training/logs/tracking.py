"""Sends a run's lines to its trackers: each line once, however often the run is resumed, and never in its way."""

import collections
import logging
import math
import queue
import re
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict, ValidationError

from argmax.errors import explain
from argmax.files import write_atomically
from argmax.storage.metrics_file import LOG_FILES

PRETRAINING_PREFIX = f"{LOG_FILES['updates']}/"  # before the name of a scalar that goes by updates
SECONDS_BETWEEN_TRIES = 60.0  # after a tracker has failed
SECONDS_TO_FINISH = 120.0  # that the end of a run waits for its trackers
SECONDS_TO_STOP = 10.0  # and a run that a signal stops, since its resume sends what is left
_CATCHING_UP = "Resuming the run sends what it lacks, even once the run is finished."

LogPosition = tuple[int, int]
"""A line's step and, until the first step, its updates."""
TrackedLine = tuple[LogPosition, dict[str, float]]
Status = Literal["finished", "stopped", "failed"]

logger = logging.getLogger(__name__)


class Tracker(Protocol):
    """What `log.trackers` names. All its methods are called in one thread of its own."""

    def start(self, folder: Path, config: dict[str, Any], run_id: str | None) -> str:
        """Go on with the tracked run of that id, or begin one. Gives its id."""

    def log(self, step: int, values: dict[str, float]) -> None: ...

    def finish(self, status: Status) -> None: ...


class Tracking:
    """Collects each line until it is complete, and then hands it to every tracker.

    Attributes:
        status: What the trackers are told at the end.
    """

    def __init__(self, trackers: Mapping[str, Tracker], folder: Path, config: dict[str, Any]) -> None:
        self.status: Status = "failed"
        self._lines: dict[LogPosition, dict[str, float]] = {}
        self._senders = [_Sender(name, tracker, folder, config) for name, tracker in trackers.items()]

    def add(self, position: LogPosition, scalars: Mapping[str, float]) -> None:
        if self._senders:
            finite = {name: float(value) for name, value in scalars.items() if math.isfinite(value)}
            self._lines.setdefault(position, {}).update(finite)

    def send(self) -> None:
        """Call when nothing more will be added to the lines so far."""
        for sender in self._senders:
            sender.inbox.put(sorted(self._lines.items()))
        self._lines = {}

    def close(self) -> None:
        deadline = time.monotonic() + (SECONDS_TO_STOP if self.status == "stopped" else SECONDS_TO_FINISH)
        for sender in self._senders:
            sender.inbox.put(self.status)
        for sender in self._senders:
            sender.wait_until(deadline)


class _TrackerRecord(BaseModel):
    """What a run folder remembers of one tracker."""

    model_config = ConfigDict(defer_build=True)

    id: str | None = None
    sent: LogPosition = (-1, -1)  # the last line that it has


class _Sender:
    """The thread that talks to one tracker. Lines that a failure holds up are tried again later, in their order."""

    def __init__(self, name: str, tracker: Tracker, folder: Path, config: dict[str, Any]) -> None:
        self.inbox: queue.SimpleQueue[list[TrackedLine] | Status] = queue.SimpleQueue()
        self._name = name
        self._tracker = tracker
        self._folder = folder
        self._config = config
        self._file = _record_file(folder, name)
        self._record = _read_record(self._file)
        self._unsent: collections.deque[TrackedLine] = collections.deque()
        self._has_started = False
        self._is_abandoned = False
        self._failed_at: float | None = None
        self._thread = threading.Thread(target=self._serve, name=f"tracker {name}", daemon=True)
        self._thread.start()

    def wait_until(self, deadline: float) -> None:
        self._thread.join(min(SECONDS_TO_STOP, max(deadline - time.monotonic(), 0)))
        if self._thread.is_alive() and (left := deadline - time.monotonic()) > 1:
            logger.info("Waiting up to %.0f s more for the tracker %s. The run itself is saved.", left, self._name)
            self._thread.join(left)
        if self._thread.is_alive():
            self._is_abandoned = True
            logger.warning("The tracker %s does not answer. %s", self._name, _CATCHING_UP)

    def _serve(self) -> None:
        while isinstance(message := self.inbox.get(), list):
            self._unsent += message
            if self._failed_at is None or time.monotonic() - self._failed_at >= SECONDS_BETWEEN_TRIES:
                self._send_unsent()
        self._send_unsent()
        if self._unsent and not self._is_abandoned:
            logger.warning("The tracker %s has not taken the whole log. %s", self._name, _CATCHING_UP)
        try:
            if self._has_started:
                self._tracker.finish(message)
        except (Exception, SystemExit) as error:
            logger.warning("The tracker %s failed at the end of the run: %s", self._name, explain(error))

    def _send_unsent(self) -> None:
        try:
            if not self._has_started:
                self._start()
            while self._unsent and not self._is_abandoned:
                self._send(*self._unsent[0])
                self._unsent.popleft()
            self._failed_at = None
        except (Exception, SystemExit) as error:
            if self._failed_at is None:
                cause = explain(error).partition("\n")[0]
                logger.warning("The tracker %s failed, and will be tried again: %s", self._name, cause)
            self._failed_at = time.monotonic()

    def _start(self) -> None:
        run_id = str(self._tracker.start(self._folder, dict(self._config), self._record.id))
        self._has_started = True
        if run_id != self._record.id:
            self._store(_TrackerRecord(id=run_id))

    def _send(self, position: LogPosition, values: dict[str, float]) -> None:
        """The record comes first, so that a kill between the two leaves one line out, and never sends one twice."""
        before = self._record
        if position <= before.sent or not values:
            return
        self._store(_TrackerRecord(id=before.id, sent=position))
        try:
            step, updates = position
            self._tracker.log(step or updates, dict(values))
        except (Exception, SystemExit):
            self._store(before)
            raise

    def _store(self, record: _TrackerRecord) -> None:
        if self._is_abandoned:  # the folder may be another process's by now
            return
        self._file.parent.mkdir(exist_ok=True)
        with write_atomically(self._file) as file:
            file.write(record.model_dump_json().encode())
        self._record = record


def last_sent(folder: Path, tracker: str) -> LogPosition:
    return _read_record(_record_file(folder, tracker)).sent


def _record_file(folder: Path, tracker: str) -> Path:
    return folder / "trackers" / (re.sub(r"[^\w.-]", ".", tracker) + ".json")


def _read_record(path: Path) -> _TrackerRecord:
    try:
        return _TrackerRecord.model_validate_json(path.read_bytes()) if path.exists() else _TrackerRecord()
    except ValidationError:
        logger.warning("%s is damaged, so the whole log goes to a new tracked run.", path)
        return _TrackerRecord()
