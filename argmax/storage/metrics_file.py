"""Reads the JSON lines of a run's log."""

import json
import logging
import math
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


def parse_row(line: bytes) -> dict[str, Any] | None:
    """One line of a log as a dictionary of numbers. None if it is damaged."""
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    is_sound = isinstance(row, dict) and all(isinstance(value, int | float | None) for value in row.values())
    is_sound = is_sound and all(math.isfinite(row.get(key) or 0) for key in ("step", "updates"))
    return row if is_sound and row.get("step", row.get("updates")) is not None else None
