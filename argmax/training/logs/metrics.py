"""A run's log: JSON lines, whose scalars also go to TensorBoard and to any trackers."""

import itertools
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from argmax.engine.arrays import State
from argmax.files import sync_file
from argmax.storage.metrics_file import LOG_FILES, parse_row, read_rows
from argmax.training.logs.tensorboard import TensorBoardWriter
from argmax.training.logs.tracking import PRETRAINING_PREFIX, LogPosition, TrackedLine, Tracking

_AXES = {
    name: axis for axis, name in LOG_FILES.items()
}  # for each log file, the count that its lines are plotted against


def _position(row: Mapping[str, Any]) -> LogPosition:
    """Where in its run a line was written: (step, 0) or, before the first step, (0, count of updates)."""
    step = int(row.get("step") or 0)
    return step, 0 if step else int(row.get("updates") or 0)


class JsonLines:
    """A log file with one JSON line for each position in a run. Writing the same position again adds to its line."""

    def __init__(self, path: Path, state: State | None = None) -> None:
        """Open the log, and drop the lines written after the checkpoint `state`, whose steps will be taken again."""
        self.path = path
        self._last: dict[str, Any] = state["last"] if state else {}
        self._last_offset = 0  # the byte at which the last line starts
        if self._last or path.exists():
            lines = path.read_bytes().split(b"\n")[:-1] if self._last and path.exists() else []
            self._last_offset = sum(len(line) + 1 for line in itertools.takewhile(self._is_earlier, lines))
            self._write_last()

    def write(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Write a row as a new line, or add it to the last line at the same position. Returns the new entries."""
        if self._last and _position(self._last) != _position(row):
            self._last_offset = self._last_offset + len(self._line())
            self._last = {}
        new = {name: value for name, value in row.items() if name not in self._last}
        self._last |= new
        self._write_last()
        return new

    def get_state(self) -> State:
        """Flush the file to disk, and return the last line and its offset for a checkpoint."""
        if self._last:
            with self.path.open("ab") as file:
                sync_file(file)
        return {"start": self._last_offset, "last": dict(self._last)}

    def _is_earlier(self, line: bytes) -> bool:
        """Whether a line's position in the run comes before that of the last saved line.

        It compares positions and not byte offsets, which an editor may have moved.
        """
        return _position(parse_row(line) or {"step": -1}) < _position(self._last)

    def _line(self) -> bytes:
        row = {name: value if math.isfinite(value) else None for name, value in self._last.items()}
        return json.dumps(row).encode() + b"\n" if row else b""

    def _write_last(self) -> None:
        with self.path.open("ab") as file:
            file.truncate(self._last_offset)
            file.write(self._line())


class MetricsLog:
    """Writes a run's metrics to its JSON-lines files, to TensorBoard and to the trackers.

    Training's metrics go by step. Pretraining's, where the step stays 0, go by update in a file of their own.
    """

    def __init__(
        self, folder: Path, tensorboard: TensorBoardWriter, tracking: Tracking, state: State | None = None
    ) -> None:
        self._tensorboard = tensorboard
        self._tracking = tracking
        self._files = {name: JsonLines(folder / f"{name}.jsonl", state and state[name]) for name in _AXES}
        for name, lines in self._files.items():
            for row in read_rows(lines.path):
                self._forward(name, _position(row), row)

    def write(self, row: Mapping[str, float], name: str = "metrics") -> None:
        """Log a row of metrics to the file `name`.jsonl, and pass its new entries to TensorBoard and the trackers."""
        self._forward(name, _position(row), self._files[name].write(row))
        self._tensorboard.flush()

    def get_state(self) -> State:
        """Flush the log files to disk, and return where each ends, for a checkpoint."""
        return {name: lines.get_state() for name, lines in self._files.items()}

    def _forward(self, name: str, position: LogPosition, row: Mapping[str, float | None]) -> None:
        """Pass a row of the log file `name` on to TensorBoard and the trackers."""
        step, updates = position
        if name == "metrics":
            self._tensorboard.add(step, _scalars(name, row))
        tracked = _tracked_scalars(name, position, row)
        if updates:
            self._tensorboard.add(updates, tracked)
        self._tracking.add(position, tracked)


def tracked_lines(folder: Path) -> list[TrackedLine]:
    """Read the whole log in a run folder as trackers are sent it: a (position, scalars) pair for each line.

    A position is (step, 0), or (0, updates) during pretraining. Lines with nothing to send are left out.
    """
    rows = [(name, row) for name in _AXES for row in read_rows(folder / f"{name}.jsonl")]
    return [(_position(row), scalars) for name, row in rows if (scalars := _tracked_scalars(name, _position(row), row))]


def _scalars(name: str, row: Mapping[str, float | None]) -> dict[str, float]:
    """The entries of a row to plot, without None values and without the x-axis of the log file `name`."""
    return {key: value for key, value in row.items() if key != _AXES[name] and value is not None}


def _tracked_scalars(name: str, position: LogPosition, row: Mapping[str, float | None]) -> dict[str, float]:
    """The entries of a row of the log file `name` that trackers are sent, under the names that they get.

    Before the first step, the names get a prefix, and of `metrics.jsonl` only the evaluations are sent.
    """
    scalars = _scalars(name, row)
    _, updates = position
    if not updates:
        return scalars
    keys = [key for key in scalars if name == "pretraining" or key.startswith(("eval_", "holdout/"))]
    return {PRETRAINING_PREFIX + key: scalars[key] for key in keys}
