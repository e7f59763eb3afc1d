"""Writes a run's config and scalars as TensorBoard events."""

import contextlib
import importlib
import json
import math
import os
import struct
import textwrap
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from argmax.config.layers import flatten
from argmax.config.schema import RunConfig
from argmax.config.stored import config_text
from argmax.engine.deferred_imports import deferring, hiding
from argmax.files import remove_unless_held, sync_file

SCORES = ("eval_mean_return", "return")  # the metrics that the HParams tab shows beside the config
PREFIX = "events.out.tfevents."
FILE_VERSION = "brain.Event:2"

Points = tuple[int, Mapping[str, float]]
"""A place on the x-axis, and the value there of each scalar, by name."""


class TensorBoardWriter:
    """Writes a run's config and scalars to a folder of TensorBoard events.

    Each start of the run adds a file of scalars, and replaces the file with the config. A checkpoint has the sizes of
    the files of scalars, and a resume cuts them back to those.

    tensorboardX gives only the formats. Its own writer has a thread, whose errors no caller can catch, and it turns
    different names into one.
    """

    def __init__(self, folder: Path, config: RunConfig) -> None:
        self._tensorboardx = _import_tensorboardx()
        self._folder = folder
        self._config = config
        self._earlier: dict[str, int] = {}  # the size of each file of scalars that an earlier start wrote
        self._file: BinaryIO | None = None

    def start(self, sizes: Mapping[str, int], last_x: int, history: Iterable[Points]) -> None:
        """Take the folder back to a checkpoint, write the config, and open a new file for the scalars.

        Args:
            sizes: What `get_state` returned for the checkpoint. Empty if there is none.
            last_x: The largest step or count of updates that was logged before the checkpoint.
            history: All that was logged before it. This is read only if the files of `sizes` are not there in full.
        """
        self._folder.mkdir(exist_ok=True)
        found = {path.name: path.stat().st_size for path in self._folder.glob(f"{PREFIX}*")}
        is_whole = bool(sizes) and all(found.get(name, -1) >= size for name, size in sizes.items())
        self._earlier = dict(sizes) if is_whole else {}
        for name, size in found.items():
            if size > self._earlier.get(name, 0):
                with contextlib.suppress(PermissionError):  # on Windows, while TensorBoard has it open
                    os.truncate(self._folder / name, self._earlier.get(name, 0))
            if name not in self._earlier:
                remove_unless_held(self._folder / name)
        # TensorBoard reads the files in the order of their names, which must hold even if the clock was set back.
        numbers = [int(number) + 1 for name in found if (number := name.removeprefix(PREFIX).split(".")[0]).isdecimal()]
        stem = f"{PREFIX}{max([time.time_ns(), *numbers])}"
        with self._new_file(f"{stem}.config") as file:
            self._write_config(file, purge_step=last_x + 1 if is_whole else 0)
        self._file = self._new_file(f"{stem}.scalars")
        self.write([] if is_whole else history)

    def write(self, points: Iterable[Points]) -> None:
        """Add points to the scalars' curves, and flush them to the file."""
        assert self._file
        summary = self._tensorboardx.summary.Summary
        for x, scalars in points:
            if values := [summary.Value(tag=name, simple_value=float(value)) for name, value in scalars.items()]:
                self._write_event(self._file, step=x, summary=summary(value=values))
        self._file.flush()

    def get_state(self) -> dict[str, int]:
        """Flush the events to disk, and return the size of each file of scalars, for a checkpoint."""
        assert self._file
        sync_file(self._file)
        return self._earlier | {Path(self._file.name).name: self._file.tell()}

    def close(self) -> None:
        """Close the event file. If the disk is full, `write` has raised that already."""
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()

    def _new_file(self, name: str) -> BinaryIO:
        file = (self._folder / name).open("wb")
        self._write_event(file, file_version=FILE_VERSION)
        return file

    def _write_config(self, file: BinaryIO, purge_step: int) -> None:
        """Write the config, after an event that makes a running TensorBoard forget the steps from `purge_step` on."""
        formats = self._tensorboardx.summary
        session_log = self._tensorboardx.proto.event_pb2.SessionLog
        self._write_event(file, step=purge_step, session_log=session_log(status=session_log.START))
        # Markdown shows indented text as it is, whatever the config holds.
        text = formats.text("config", textwrap.indent(config_text(self._config), "    "))
        flat = flatten(self._config.model_dump(mode="json"))
        values = {key: value if _is_plottable(value) else json.dumps(value) for key, value in flat.items()}
        experiment, session_start, _ = formats.hparams(values, dict.fromkeys(SCORES))
        for summary in (text, experiment, session_start):
            self._write_event(file, step=0, summary=summary)

    def _write_event(self, file: BinaryIO, **fields: Any) -> None:
        """Write an event as a TFRecord: its length and then its bytes, each followed by its checksum."""
        event = self._tensorboardx.proto.event_pb2.Event(wall_time=time.time(), **fields).SerializeToString()
        for part in (struct.pack("<Q", len(event)), event):
            file.write(part + struct.pack("<I", self._tensorboardx.record_writer.masked_crc32c(part)))


def _is_plottable(value: Any) -> bool:
    return math.isfinite(value) if isinstance(value, float) else not isinstance(value, list)


def _import_tensorboardx() -> Any:
    """Import tensorboardX, without the seconds that it would spend on PyTorch and the clients of cloud services.

    It wants PyTorch for only one type annotation.
    """
    with hiding("torch"), deferring("boto3", "comet_ml", "google.cloud.storage", "PIL.Image"):
        return importlib.import_module("tensorboardX")
