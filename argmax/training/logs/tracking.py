"""Sends a run's log to its trackers, in the background. Each line goes once, however often the run is resumed."""

import abc
import logging
import queue
import re
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict, ValidationError

from argmax.config.public import public_config
from argmax.errors import explain
from argmax.files import write_atomically
from argmax.training.logs.log_files import BEFORE_THE_LOG, LogPosition, tracked_lines

SECONDS_BETWEEN_TRIES = 60.0  # the wait before a tracker that failed is tried again
SECONDS_TO_FINISH = 120.0  # the longest that the end of a run waits for its trackers
SECONDS_TO_STOP = 10.0  # the shorter wait after a signal, since a resume sends what is left
_CATCHING_UP = "Resuming the run sends what it lacks, even once the run is finished."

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


class ConfirmingTracker(abc.ABC):
    """A tracker that can ask its service which lines have arrived. That answer wins over the run folder's record."""

    @abc.abstractmethod
    def last_received(self) -> LogPosition | None:
        """The position of the last line that the started run is known to hold. None if there is nobody to ask."""


class Tracking:
    """Tells each tracker's thread how much of a run's log is complete. The threads read the lines from the log's files.

    Attributes:
        status: What the trackers are told at the end.
    """

    def __init__(self, trackers: Mapping[str, Tracker], folder: Path, config: dict[str, Any]) -> None:
        self.status: Status = "failed"
        self._logged = BEFORE_THE_LOG
        self._senders = [_Sender(name, tracker, folder, config) for name, tracker in trackers.items()]

    def note_line(self, position: LogPosition) -> None:
        """Note that the log now has a line at `position`, to which more may be added."""
        self._logged = position

    def send(self) -> None:
        """Let the trackers have the lines so far. Call it when nothing more will be added to them."""
        for sender in self._senders:
            sender.inbox.put(self._logged)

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
    sent: LogPosition = BEFORE_THE_LOG  # the position of the last line that the tracker was handed
    is_confirmed: bool = False  # whether a `ConfirmingTracker` is known to have that line


class _Sender:
    """The thread that talks to one tracker. Lines that a failure holds up are tried again later, in their order."""

    def __init__(self, name: str, tracker: Tracker, folder: Path, config: dict[str, Any]) -> None:
        self.inbox: queue.SimpleQueue[LogPosition | Status] = queue.SimpleQueue()
        self._name = name
        self._tracker = tracker
        self._folder = folder
        # A tracker of the user's own is their code, and may need the paths.
        self._config = public_config(config).data if isinstance(tracker, ConfirmingTracker) else config
        self._file = _record_file(folder, name)
        self._record = _read_record(self._file)
        self._complete = BEFORE_THE_LOG  # the position up to which the log may be sent
        self._run_id: str | None = None  # what the tracker's `start` returned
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
        while isinstance(message := self.inbox.get(), tuple):
            self._complete = message
            if self._failed_at is None or time.monotonic() - self._failed_at >= SECONDS_BETWEEN_TRIES:
                self._send_unsent()
        self._send_unsent()
        if self._failed_at is not None and not self._is_abandoned:
            logger.warning("The tracker %s has not taken the whole log. %s", self._name, _CATCHING_UP)
        try:
            if self._run_id is not None:
                self._tracker.finish(message)
                self._confirm()
        except (Exception, SystemExit) as error:
            logger.warning("The tracker %s failed at the end of the run: %s", self._name, explain(error))

    def _send_unsent(self) -> None:
        try:
            if self._run_id is None or self._failed_at is not None:
                self._connect()
            for position, values in tracked_lines(self._folder, self._record.sent):
                if position > self._complete or self._is_abandoned:
                    break
                self._send(position, values)
            self._failed_at = None
        except (Exception, SystemExit) as error:
            if self._failed_at is None:
                cause = explain(error).partition("\n")[0]
                logger.warning("The tracker %s failed, and will be tried again: %s", self._name, cause)
            self._failed_at = time.monotonic()

    def _connect(self) -> None:
        """Start the tracker unless that is done, and find the line from which to go on."""
        if self._run_id is None:
            self._run_id = str(self._tracker.start(self._folder, dict(self._config), self._record.id))
        if self._run_id != self._record.id:
            self._store(_TrackerRecord(id=self._run_id))
        if isinstance(self._tracker, ConfirmingTracker) and (received := self._tracker.last_received()):
            self._store(_TrackerRecord(id=self._run_id, sent=received))

    def _send(self, position: LogPosition, values: dict[str, float]) -> None:
        """Send one line to the tracker.

        The record is stored first, so that a kill between the two never sends a line twice. A `ConfirmingTracker` does
        not lose that line either, since the next start asks it.
        """
        before = self._record
        self._store(_TrackerRecord(id=before.id, sent=position))
        try:
            step, updates = position
            self._tracker.log(step or updates, values)
        except (Exception, SystemExit):
            self._record = before
            self._store(before)
            raise

    def _confirm(self) -> None:
        """Record that the service has every line that it was sent, if the tracker knows that or has nobody to ask."""
        if isinstance(self._tracker, ConfirmingTracker) and self._failed_at is None:
            is_confirmed = (self._tracker.last_received() or self._record.sent) >= self._record.sent
            self._store(self._record.model_copy(update={"is_confirmed": is_confirmed}))

    def _store(self, record: _TrackerRecord) -> None:
        if self._is_abandoned:  # the folder may be another process's by now
            return
        self._file.parent.mkdir(exist_ok=True)
        with write_atomically(self._file) as file:
            file.write(record.model_dump_json().encode())
        self._record = record


def may_lack_lines(folder: Path, tracker: str, can_confirm: bool) -> bool:
    """Whether the named tracker may lack some of a run folder's log.

    If it `can_confirm`, a line that it was handed counts only once its service is known to have it.
    """
    record = _read_record(_record_file(folder, tracker))
    return (can_confirm and not record.is_confirmed) or any(tracked_lines(folder, record.sent))


def _record_file(folder: Path, tracker: str) -> Path:
    return folder / "trackers" / (re.sub(r"[^\w.-]", ".", tracker) + ".json")


def _read_record(path: Path) -> _TrackerRecord:
    try:
        return _TrackerRecord.model_validate_json(path.read_bytes()) if path.exists() else _TrackerRecord()
    except ValidationError:
        logger.warning("%s is damaged, so the whole log goes to a new tracked run.", path)
        return _TrackerRecord()
