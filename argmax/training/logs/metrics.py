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
from argmax.training.logs.tracking import BY_UPDATES, Line, Point, Tracking

_AXES = {name: axis for axis, name in LOG_FILES.items()}  # what the lines of each file go by


def _point(row: Mapping[str, Any]) -> Point:
    """Where in its run a line was written. Until the first step, only the updates tell."""
    step = int(row.get("step") or 0)
    return step, 0 if step else int(row.get("updates") or 0)


class JsonLines:
    """One line for each point of a run: writing the same point again adds to its line."""

    def __init__(self, path: Path, key: str, state: State | None = None) -> None:
        """Lines written after `state` was taken are dropped: those steps are about to be taken again."""
        self.path = path
        self.key = key
        self._last: dict[str, Any] = state["last"] if state else {}
        self._start = 0  # of the last line
        if self._last or path.exists():
            lines = path.read_bytes().split(b"\n")[:-1] if self._last and path.exists() else []
            self._start = sum(len(line) + 1 for line in itertools.takewhile(self._is_earlier, lines))
            self._write_last()

    def write(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Gives the entries that are new."""
        if self._last and _point(self._last) != _point(row):
            self._start = self._start + len(self._line())
            self._last = {}
        new = {name: value for name, value in row.items() if name not in self._last}
        self._last |= new
        self._write_last()
        return new

    def get_state(self) -> State:
        """Puts the file on the disk first."""
        if self._last:
            with self.path.open("ab") as file:
                sync_file(file)
        return {"start": self._start, "last": dict(self._last)}

    def _is_earlier(self, line: bytes) -> bool:
        """Than the last line. By its point and not by its place, which an editor may have moved."""
        return _point(parse_row(line) or {"step": -1}) < _point(self._last)

    def _line(self) -> bytes:
        row = {name: value if math.isfinite(value) else None for name, value in self._last.items()}
        return json.dumps(row).encode() + b"\n" if row else b""

    def _write_last(self) -> None:
        with self.path.open("ab") as file:
            file.truncate(self._start)
            file.write(self._line())


class MetricsLog:
    """Training's scalars go by step. Pretraining's, where the step stays 0, go by update in a file of their own."""

    def __init__(self, folder: Path, board: TensorBoardWriter, tracking: Tracking, state: State | None = None) -> None:
        self._board = board
        self._tracking = tracking
        self._files = {
            name: JsonLines(folder / f"{name}.jsonl", key, state and state[name]) for name, key in _AXES.items()
        }
        for name, lines in self._files.items():
            for row in read_rows(lines.path):
                self._chart(name, _point(row), row)

    def write(self, row: Mapping[str, float], name: str = "metrics") -> None:
        self._chart(name, _point(row), self._files[name].write(row))
        self._board.flush()

    def get_state(self) -> State:
        return {name: lines.get_state() for name, lines in self._files.items()}

    def _chart(self, name: str, point: Point, row: Mapping[str, float | None]) -> None:
        step, updates = point
        if name == "metrics":
            self._board.add(step, _scalars(name, row))
        tracked = _tracked_scalars(name, point, row)
        if updates:
            self._board.add(updates, tracked)
        self._tracking.add(point, tracked)


def tracked_lines(folder: Path) -> list[Line]:
    """A run's whole log, as trackers get it."""
    rows = [(name, row) for name in _AXES for row in read_rows(folder / f"{name}.jsonl")]
    return [(_point(row), scalars) for name, row in rows if (scalars := _tracked_scalars(name, _point(row), row))]


def _scalars(name: str, row: Mapping[str, float | None]) -> dict[str, float]:
    return {key: value for key, value in row.items() if key != _AXES[name] and value is not None}


def _tracked_scalars(name: str, point: Point, row: Mapping[str, float | None]) -> dict[str, float]:
    """Before the first step they go by updates, under names of their own. Of `metrics.jsonl`, only evaluations do."""
    scalars = _scalars(name, row)
    _, updates = point
    if not updates:
        return scalars
    own = [key for key in scalars if name == "pretraining" or key.startswith(("eval_", "holdout/"))]
    return {BY_UPDATES + key: scalars[key] for key in own}
