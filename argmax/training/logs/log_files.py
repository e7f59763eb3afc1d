"""Writes a run's JSON-lines files, and finds a place in them without reading all that comes before it."""

import bisect
import heapq
import itertools
import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from argmax.engine.arrays import State
from argmax.files import sync_file
from argmax.storage.metrics_file import LOG_FILES, parse_row

AXES = {name: axis for axis, name in LOG_FILES.items()}
"""For each log file, the count that its lines are plotted against."""
PRETRAINING_PREFIX = f"{LOG_FILES['updates']}/"  # starts the name of a scalar that is plotted by updates

LogPosition = tuple[int, int]
"""Where in a run a line was logged: its step, and its count of updates before the first step or else 0."""
BEFORE_THE_LOG: LogPosition = (-1, -1)
AFTER_THE_LOG: LogPosition = (sys.maxsize, 0)
TrackedLine = tuple[LogPosition, dict[str, float]]
"""A line of the log as trackers are sent it: its position, and its scalars by name."""


def row_position(row: Mapping[str, Any]) -> LogPosition:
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
        if self._last and path.exists():
            with path.open("rb") as file:  # the line is found by its position, since an editor may have moved it
                self._last_offset = _offset_of(file, self.position)
        if self._last or path.exists():
            self._write_last()

    @property
    def position(self) -> LogPosition:
        """The position of the last line, or `BEFORE_THE_LOG` if there is none."""
        return row_position(self._last) if self._last else BEFORE_THE_LOG

    def write(self, row: Mapping[str, Any], replace: bool = False) -> dict[str, Any]:
        """Write a row as a new line, or add it to the last line at the same position. Returns the new entries.

        An entry that the line has already stays as it is, unless `replace` is set.
        """
        if self._last and self.position != row_position(row):
            self._last_offset = self._last_offset + len(self._line())
            self._last = {}
        new = {name: value for name, value in row.items() if name not in self._last}
        if replace:
            new |= {name: value for name, value in row.items() if self._last.get(name) != value}
        self._last |= new
        self._write_last()
        return new

    def get_state(self) -> State:
        """Flush the file to disk, and return the last line and its offset for a checkpoint."""
        if self._last:
            with self.path.open("ab") as file:
                sync_file(file)
        return {"start": self._last_offset, "last": dict(self._last)}

    def _line(self) -> bytes:
        row = {name: value if value is None or math.isfinite(value) else None for name, value in self._last.items()}
        return json.dumps(row).encode() + b"\n" if row else b""

    def _write_last(self) -> None:
        with self.path.open("ab") as file:
            file.truncate(self._last_offset)
            file.write(self._line())


def rows_after(folder: Path, position: LogPosition) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each sound line after `position` in a run folder's log, in the run's order, with the name of its file."""
    step, updates = position

    def rows_in(name: str) -> Iterator[tuple[str, dict[str, Any]]]:
        if (path := folder / f"{name}.jsonl").exists():
            with path.open("rb") as file:
                file.seek(_offset_of(file, (step, updates + 1)))
                yield from ((name, row) for line in file if line.endswith(b"\n") and (row := parse_row(line)))

    return heapq.merge(*map(rows_in, AXES), key=lambda named: row_position(named[1]))


def tracked_lines(folder: Path, after: LogPosition) -> Iterator[TrackedLine]:
    """Yield the lines after a position in a run folder's log, as trackers are sent them. Empty ones are left out."""
    for position, rows in itertools.groupby(rows_after(folder, after), lambda named: row_position(named[1])):
        scalars = {key: value for name, row in rows for key, value in tracked_scalars(name, position, row).items()}
        if finite := {key: float(value) for key, value in scalars.items() if math.isfinite(value)}:
            yield position, finite


def plotted_scalars(name: str, row: Mapping[str, float | None]) -> dict[str, float]:
    """The entries of a row to plot, without None values and without the x-axis of the log file `name`."""
    return {key: value for key, value in row.items() if key != AXES[name] and value is not None}


def tracked_scalars(name: str, position: LogPosition, row: Mapping[str, float | None]) -> dict[str, float]:
    """The entries of a row of the log file `name` that trackers are sent, under the names that they get.

    Before the first step, the names get a prefix, and of `metrics.jsonl` only the evaluations are sent.
    """
    scalars = plotted_scalars(name, row)
    _, updates = position
    if not updates:
        return scalars
    keys = [key for key in scalars if name == "pretraining" or key.startswith(("eval_", "holdout/"))]
    return {PRETRAINING_PREFIX + key: scalars[key] for key in keys}


def is_pretraining_line(scalars: Mapping[str, float]) -> bool:
    """Whether a line that a tracker is sent comes from before the first step, and so goes by updates."""
    return all(name.startswith(PRETRAINING_PREFIX) for name in scalars)


def _offset_of(file: BinaryIO, position: LogPosition) -> int:
    """The byte at which the first sound line at or after `position` starts, found by bisection.

    If there is no such line, it is the end of the last whole line.
    """

    def next_line(offset: int) -> tuple[int, bool]:
        """The start of the first sound line from `offset` on, and whether that line has reached `position`."""
        file.seek(max(offset - 1, 0))
        if offset:
            file.readline()  # the rest of the line that `offset` falls in
        while (line := file.readline()).endswith(b"\n"):
            if row := parse_row(line):
                return file.tell() - len(line), row_position(row) >= position
        return file.tell() - len(line), True

    size = file.seek(0, os.SEEK_END)
    return next_line(bisect.bisect_left(range(size), True, key=lambda offset: next_line(offset)[1]))[0]
