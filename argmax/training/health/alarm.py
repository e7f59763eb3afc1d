"""`Alarm`: the periodic task by which a run warns of its own gravest fault."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from argmax.storage.metrics_file import LOG_FILES, parse_row
from argmax.training.driver.driver import Pause, PeriodicTask
from argmax.training.health import names
from argmax.training.health.diagnosis import BAD_RETURNS, diagnose
from argmax.training.health.findings import Cause
from argmax.training.health.history import History
from argmax.warn_once import WarnOnce

SAID_AT_ONCE = (Cause.RATE_TOO_HIGH, Cause.DIVERGENCE, Cause.DEAD_NETWORK, Cause.RATE_TOO_LOW, Cause.NO_REWARD)
FEWEST_UPDATES = 1000  # before which a run says nothing by itself, so that a short trial of a program stays quiet
EARLIER_LINES = 200  # the most that a resume reads of the log so far
PLAIN_LINES = 2000  # after so many, it keeps only the lines with signs or scores

logger = logging.getLogger(__name__)


class Alarm(PeriodicTask):
    """Warns of a run's gravest fault as soon as its vital signs show it, and after that only of a graver one.

    Bad returns wait for the run's end, since a sound run passes through those.

    Args:
        history: An empty one, which this fills from the log in `folder` and then from the run.
        said: The names of the causes that the run warned of before it was resumed.
    """

    def __init__(self, history: History, folder: Path, said: list[str]) -> None:
        self._history = history
        self._lines = 0
        for row in _spaced_rows(folder / f"{LOG_FILES[history.unit]}.jsonl", EARLIER_LINES):
            history.add(row)
        self._warn_once = WarnOnce(logger)
        self._warn_once.topics = set(said)

    def get_state(self) -> list[str]:
        """The names of the causes that have had their warning, so that a resumed run does not repeat them."""
        return sorted(map(str, self._warn_once.topics))

    def run(self, pause: Pause) -> None:
        history = self._history
        if not (pause.row and history.config.log.vital_signs):
            return
        self._lines += 1
        is_checked = pause.is_last or names.WEIGHT_SIZE in pause.row
        if is_checked or self._lines <= PLAIN_LINES or "eval_mean_return" in pause.row:
            history.add(pause.row)
        history.is_finished = pause.is_last
        if history.updates < FEWEST_UPDATES or not is_checked:
            return
        causes = SAID_AT_ONCE + BAD_RETURNS if pause.is_last else SAID_AT_ONCE
        gravest = next((one for one in diagnose(history) if one.cures and one.cause in causes), None)
        if gravest and self._warn_once.topics.isdisjoint(cause.name for cause in list(Cause)[: gravest.cause.rank]):
            self._warn_once(gravest.cause.name, "%s `argmax doctor` on the run's folder shows more.", gravest)


def _spaced_rows(path: Path, most: int) -> Iterator[dict[str, Any]]:
    """Up to `most` evenly spaced lines of a log file. A short log gives them all."""
    if not path.exists():
        return
    size = path.stat().st_size
    with path.open("rb") as file:
        for number in range(most):
            if (offset := size * number // most) > file.tell():
                file.seek(offset - 1)
                file.readline()  # the rest of the line that the offset falls in
            if (line := file.readline()) and (row := parse_row(line)):
                yield row
