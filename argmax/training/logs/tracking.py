"""Sends a run's log to its trackers, in the background. Each line goes once, however often the run is resumed."""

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

PRETRAINING_PREFIX = f"{LOG_FILES['updates']}/"  # starts the name of a scalar that is plotted by updates
SECONDS_BETWEEN_TRIES = 60.0  # the wait before a tracker that failed is tried again
SECONDS_TO_FINISH = 120.0  # the longest that the end of a run waits for its trackers
SECONDS_TO_STOP = 10.0  # the shorter wait after a signal, since a resume sends what is left
_CATCHING_UP = "Resuming the run sends what it lacks, even once the run is finished."

LogPosition = tuple[int, int]
"""Where in a run a line was logged: its step, and its count of updates before the first step or else 0."""
TrackedLine = tuple[LogPosition, dict[str, float]]
"""A line of the log as trackers are sent it: its position, and its scalars by name."""
Status = Literal["finished", "stopped", "failed"]

logger = logging.getLogger(__name__)


class Tracker(Protocol):
    """An experiment tracker, as named in `log.trackers`. All its methods are called in one thread of its own."""

    def start(self, folder: Path, config: dict[str, Any], run_id: str | None) -> str:
        """Resume the tracked run `run_id`, or begin one if that is None. Returns the id of the run in use."""

    def log(self, step: int, values: dict[str, float]) -> None:
        """Record one line of metrics. During pretraining, `step` is the count of updates."""

    def finish(self, status: Status) -> None:
        """End the tracked run, with the status that the training ended in."""


class Tracking:
    """Collects each line of a run's log until it is complete, and then hands it to every tracker's thread.

    Attributes:
        status: What the trackers are told at the end.
    """

    def __init__(self, trackers: Mapping[str, Tracker], folder: Path, config: dict[str, Any]) -> None:
        self.status: Status = "failed"
        self._lines: dict[LogPosition, dict[str, float]] = {}
        self._senders = [_Sender(name, tracker, folder, config) for name, tracker in trackers.items()]

    def add(self, position: LogPosition, scalars: Mapping[str, float]) -> None:
        """Add scalars to the unsent line at `position`, leaving out those that are not finite."""
        if self._senders:
            finite = {name: float(value) for name, value in scalars.items() if math.isfinite(value)}
            self._lines.setdefault(position, {}).update(finite)

    def send(self) -> None:
        """Hand the collected lines to the trackers. Call it when nothing more will be added to them."""
        for sender in self._senders:
            sender.inbox.put(sorted(self._lines.items()))
        self._lines = {}

    def close(self) -> None:
        """Tell the trackers the run's `status`, and wait a limited time for them to take what is left."""
        deadline = time.monotonic() + (SECONDS_TO_STOP if self.status == "stopped" else SECONDS_TO_FINISH)
        for sender in self._senders:
            sender.inbox.put(self.status)
        for sender in self._senders:
            sender.wait_until(deadline)


class _TrackerRecord(BaseModel):
    """What a run folder remembers of one tracker: the tracked run's id, and the last line that was sent."""

    model_config = ConfigDict(defer_build=True)

    id: str | None = None
    sent: LogPosition = (-1, -1)  # the position of the last line that the tracker was sent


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
        """Wait for the tracker's thread to end, and abandon it with a warning at the `time.monotonic` deadline."""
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
        """Send one line to the tracker, unless it has been sent before.

        The record is stored first, so that a kill between the two leaves one line out, and never sends one twice.
        """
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
    """The position of the last line that a run folder has sent to the named tracker, or (-1, -1) if none."""
    return _read_record(_record_file(folder, tracker)).sent


def _record_file(folder: Path, tracker: str) -> Path:
    return folder / "trackers" / (re.sub(r"[^\w.-]", ".", tracker) + ".json")


def _read_record(path: Path) -> _TrackerRecord:
    try:
        return _TrackerRecord.model_validate_json(path.read_bytes()) if path.exists() else _TrackerRecord()
    except ValidationError:
        logger.warning("%s is damaged, so the whole log goes to a new tracked run.", path)
        return _TrackerRecord()
