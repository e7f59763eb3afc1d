"""Argmax: fast value-based reinforcement learning, with Q-networks in Chainer."""

import importlib
from typing import TYPE_CHECKING, Any

from argmax.errors import ArgmaxError
from argmax.version import VERSION

if TYPE_CHECKING:
    from argmax.datasets.demonstrations import Demonstrations
    from argmax.engine.chainer_loader import F, L, chainer
    from argmax.experiments.sweeps.sweep import sweep
    from argmax.exporting.export import export
    from argmax.loading import load
    from argmax.playing.evaluate import evaluate
    from argmax.playing.record import record
    from argmax.playing.video import video
    from argmax.reports.plots import plot_filters
    from argmax.reports.report import report
    from argmax.training.train import resume, train
    from argmax.training.trainer import Trainer

__version__ = VERSION
__all__ = [
    "ArgmaxError",
    "Demonstrations",
    "F",
    "L",
    "Trainer",
    "chainer",
    "evaluate",
    "export",
    "load",
    "plot_filters",
    "record",
    "report",
    "resume",
    "sweep",
    "train",
    "video",
]

# The module of each public name. It is imported on first use, so that `--help` does not wait for Chainer and Gymnasium.
_LAZY_IMPORTS = {
    "chainer": "argmax.engine.chainer_loader",
    "F": "argmax.engine.chainer_loader",
    "L": "argmax.engine.chainer_loader",
    "evaluate": "argmax.playing.evaluate",
    "load": "argmax.loading",
    "train": "argmax.training.train",
    "resume": "argmax.training.train",
    "record": "argmax.playing.record",
    "Demonstrations": "argmax.datasets.demonstrations",
    "export": "argmax.exporting.export",
    "plot_filters": "argmax.reports.plots",
    "sweep": "argmax.experiments.sweeps.sweep",
    "report": "argmax.reports.report",
    "video": "argmax.playing.video",
    "Trainer": "argmax.training.trainer",
}


def __getattr__(name: str) -> Any:
    if name in ("agents", "testing"):
        return importlib.import_module(f"argmax.{name}")
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module 'argmax' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY_IMPORTS[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "agents", "testing"]
