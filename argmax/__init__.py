"""Argmax: fast value-based reinforcement learning, with Q-networks in Chainer."""

import importlib
from typing import TYPE_CHECKING, Any

from argmax.errors import ArgmaxError
from argmax.version import VERSION

if TYPE_CHECKING:
    from argmax.engine.chainer_loader import F, L, chainer
    from argmax.experiments.exporting import export
    from argmax.experiments.plots import plot_filters
    from argmax.experiments.starting import resume, train
    from argmax.playing.evaluation import evaluate
    from argmax.playing.loading import load
    from argmax.playing.recording import record
    from argmax.playing.video import video
    from argmax.replay.demonstrations import Demonstrations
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
    "resume",
    "train",
    "video",
]

# Imported on first use, so that `--help` does not wait for Chainer and Gymnasium.
_HOMES = {
    "chainer": "argmax.engine.chainer_loader",
    "F": "argmax.engine.chainer_loader",
    "L": "argmax.engine.chainer_loader",
    "evaluate": "argmax.playing.evaluation",
    "load": "argmax.playing.loading",
    "train": "argmax.experiments.starting",
    "resume": "argmax.experiments.starting",
    "record": "argmax.playing.recording",
    "Demonstrations": "argmax.replay.demonstrations",
    "export": "argmax.experiments.exporting",
    "plot_filters": "argmax.experiments.plots",
    "video": "argmax.playing.video",
    "Trainer": "argmax.training.trainer",
}


def __getattr__(name: str) -> Any:
    if name in ("agents", "testing"):
        return importlib.import_module(f"argmax.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'argmax' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "agents", "testing"]
