"""The check at start-up that an update recorded as a CUDA graph learns what eager Chainer learns."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from argmax.engine.arrays import to_numpy
from argmax.engine.not_compilable import NotCompilableError
from argmax.engine.optimizers.optimizer import Optimizer

REPLAYS = 3
# The error allowed, as a share of the change in the weights. Adam's first steps are nearly the sign of the gradient, so
# where that is about zero, rounding alone flips a few. A frozen counter, batch or rate is off by far more.
TOLERANCE = 0.05


def check_graph(
    graph: Callable[[], object],
    eager: Callable[[], object],
    optimizer: Optimizer,
    trial: Callable[[], AbstractContextManager[object]],
) -> None:
    """Raise NotCompilableError unless a few updates by `graph` change the weights as the same updates by `eager` do.

    Each series of updates runs inside `trial()`, which undoes it.
    """

    def weights() -> np.ndarray:
        return np.concatenate([to_numpy(parameter.array).ravel() for parameter in optimizer.parameters])

    def weight_change(update: Callable[[], object]) -> np.ndarray:
        with trial():
            before = weights()
            for _ in range(REPLAYS):
                update()
            return np.asarray(weights() - before, np.float64)

    found = weight_change(graph)
    expected = weight_change(eager)
    with np.errstate(all="ignore"):  # a run that diverges is stopped elsewhere, with the cause
        gap = np.linalg.norm(found - expected)
        size = np.linalg.norm(expected)
    if np.isfinite(size) and not gap <= TOLERANCE * size + 1e-7:
        raise NotCompilableError(f"its CUDA graph gave other weights than plain Chainer ({gap:.2g} off, in {size:.2g})")
