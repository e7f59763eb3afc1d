"""Writes a run's config and scalars as TensorBoard events."""

import contextlib
import importlib
import json
import math
import textwrap
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from argmax.config.layers import flatten
from argmax.config.schema import RunConfig
from argmax.config.stored import config_text
from argmax.engine.deferred_imports import deferring, hiding
from argmax.files import remove_unless_held

SCORES = ("eval_mean_return", "return")  # the metrics that the HParams tab shows beside the config


class TensorBoardWriter:
    """Writes a run's config and scalars to a folder of TensorBoard events, which it first clears of old events.

    Events cannot be taken back, so a resumed run writes them anew from the lines that it keeps.
    """

    def __init__(self, folder: Path, config: RunConfig) -> None:
        tensorboardx = _import_tensorboardx()
        for old in folder.glob("events.out.tfevents.*"):
            remove_unless_held(old)
        self._writer = tensorboardx.SummaryWriter(
            str(folder.absolute()),
            purge_step=0,  # TensorBoard then drops the events of a file that had to stay
            max_queue=0,  # no limit: with one, a full disk would end the writer's thread and leave training waiting
            flush_secs=2,
            filename_suffix=f".{time.time_ns()}",  # two starts in one second would share a name
        )
        # Markdown shows indented text as it is, whatever the config holds.
        self._writer.add_text("config", textwrap.indent(config_text(config), "    "), 0)
        flat = flatten(config.model_dump(mode="json"))
        values = {key: value if _is_plottable(value) else json.dumps(value) for key, value in flat.items()}
        # `add_hparams` would want the scores now, and would file them under a run of their own.
        experiment, start, _ = tensorboardx.summary.hparams(values, dict.fromkeys(SCORES))
        for summary in (experiment, start):
            self._writer.file_writer.add_summary(summary, 0)

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        """Add one point at `step` to the curve of each scalar."""
        for name, value in scalars.items():
            self._writer.add_scalar(name, value, step)

    def flush(self) -> None:
        """Write the queued events to the file."""
        self._writer.flush()

    def close(self) -> None:
        """Close the event file, ignoring a full disk.

        A full disk has been reported by `flush`, or costs only events that a resume writes anew.
        """
        with contextlib.suppress(OSError):
            self._writer.close()


def _is_plottable(value: Any) -> bool:
    return math.isfinite(value) if isinstance(value, float) else not isinstance(value, list)


def _import_tensorboardx() -> Any:
    """Import tensorboardX, without the seconds that it would spend on PyTorch and the clients of cloud services.

    It wants PyTorch for only one type annotation.
    """
    with hiding("torch"), deferring("boto3", "comet_ml", "google.cloud.storage", "PIL.Image"):
        return importlib.import_module("tensorboardX")
