"""Reads the JSON lines of a run's log."""

import json
import logging
import math
import os
from pathlib import Path
from typing import Any

LOG_FILES = {"updates": "pretraining", "step": "metrics"}
"""The name of each log file, without its `.jsonl`, by the counter that its lines go by."""

logger = logging.getLogger(__name__)


def read_rows(path: Path) -> list[dict[str, Any]]:
    """The lines of a log as dictionaries, without any that is damaged, or that a crash cut short at the end."""
    lines = [line for line in path.read_bytes().split(b"\n")[:-1] if line.strip()] if path.exists() else []
    rows = [row for row in map(parse_row, lines) if row]
    if len(rows) < len(lines):
        logger.warning("%s has damaged lines, which are left out: %d of %d.", path, len(lines) - len(rows), len(lines))
    return rows


class LogFollower:
    """Reads a log that another process is writing, in time that grows only with what is new."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._start = 0  # of the last line that was read, in bytes

    def read_on(self) -> list[dict[str, Any]]:
        """The lines since the last call, and the one before them again, since an evaluation may have added to it."""
        with self._path.open("rb") as file:
            if file.seek(0, os.SEEK_END) <= self._start:  # a resume has dropped lines
                self._start = 0
            file.seek(self._start)
            lines = file.read().split(b"\n")[:-1]
        self._start += sum(len(line) + 1 for line in lines[:-1])
        return [row for row in map(parse_row, lines) if row]


def parse_row(line: bytes) -> dict[str, Any] | None:
    """One line of a log as a dictionary of numbers. None if it is damaged."""
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    is_sound = isinstance(row, dict) and all(isinstance(value, int | float | None) for value in row.values())
    is_sound = is_sound and all(math.isfinite(row.get(key) or 0) for key in ("step", "updates"))
    return row if is_sound and row.get("step", row.get("updates")) is not None else None
