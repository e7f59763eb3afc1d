"""A run's log: JSON lines, whose scalars also go to TensorBoard and to any trackers."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from argmax.engine.arrays import State
from argmax.training.logs.log_files import (
    AXES,
    BEFORE_THE_LOG,
    JsonLines,
    LogPosition,
    plotted_scalars,
    row_position,
    rows_after,
    tracked_scalars,
)
from argmax.training.logs.tensorboard import Points, TensorBoardWriter
from argmax.training.logs.tracking import Tracking


class MetricsLog:
    """Writes a run's metrics to its JSON-lines files and to TensorBoard, and tells the trackers how far the log is.

    Training's metrics go by step. Pretraining's, where the step stays 0, go by update in a file of their own.
    """

    def __init__(
        self, folder: Path, tensorboard: TensorBoardWriter, tracking: Tracking, state: State | None = None
    ) -> None:
        self._tensorboard = tensorboard
        self._tracking = tracking
        self._files = {name: JsonLines(folder / f"{name}.jsonl", state and state[name]) for name in AXES}
        ends = [lines.position for lines in self._files.values()]
        history = (
            points
            for name, row in rows_after(folder, BEFORE_THE_LOG)
            for points in _points(name, row_position(row), row)
        )
        tensorboard.start(state["tensorboard"] if state else {}, max(map(max, ends)), history)
        tracking.note_line(max(ends))

    def write(self, row: Mapping[str, float], name: str = "metrics", replace: bool = False) -> None:
        """Log a row of metrics to the file `name`.jsonl, and pass its new entries on to TensorBoard.

        With `replace`, they take the place of any that were logged under the same names at the same position.
        """
        position = row_position(row)
        self._tensorboard.write(_points(name, position, self._files[name].write(row, replace)))
        self._tracking.note_line(position)

    def get_state(self) -> State:
        """Flush the log files to disk, and return where each ends, for a checkpoint."""
        ends = {name: lines.get_state() for name, lines in self._files.items()}
        return ends | {"tensorboard": self._tensorboard.get_state()}


def _points(name: str, position: LogPosition, row: Mapping[str, float | None]) -> Iterator[Points]:
    """What TensorBoard shows of a row of the log file `name`: scalars by step, and those of pretraining by update."""
    step, updates = position
    if name == "metrics":
        yield step, plotted_scalars(name, row)
    if updates:
        yield updates, tracked_scalars(name, position, row)
