"""The check at start-up that a recorded update does what plain Chainer does."""

from collections.abc import Callable

import numpy as np

from argmax.agents.update import Update
from argmax.engine.base import Engine
from argmax.engine.eager import EagerEngine
from argmax.engine.plan.trace import NotCompilableError, failures_as_reasons
from argmax.replay.sampler import Sampler

REPLAYS = 3
# Of the change in the weights. Adam's first steps are nearly the sign of the gradient, so where that is about zero,
# rounding alone flips a few. A frozen counter, batch or rate is off by far more.
TOLERANCE = 0.05


def record_checked(
    engine: Engine, sampler: Sampler, update: Update, make_update: Callable[[Engine], Update], done: int
) -> Callable[[], None]:
    """Record `update`, after `done` updates. Leaves all state as it was, even on raising NotCompilableError."""
    before, priorities = engine.get_state(), sampler.get_state()

    def restore(which: Engine, its_update: Update) -> None:
        which.set_state(before)
        sampler.set_state(priorities)
        its_update.seek(done)
        its_update.take_totals()

    def outcome(which: Engine, its_update: Update, run: Callable[[], None]) -> tuple[np.ndarray, np.ndarray]:
        restore(which, its_update)
        for _ in range(REPLAYS):
            sampler.prepare()
            run()
            sampler.finish()
        after = which.get_state()["online"]
        change = [
            np.ravel(after[name] - start) for name, start in before["online"].items() if not name.endswith("noise")
        ]
        losses = [total for name, total in its_update.take_totals().items() if name.startswith("loss")]
        return np.concatenate(change), np.array(losses)

    try:
        sampler.prepare()
        with failures_as_reasons("its update failed on the GPU"):
            graph = engine.capture(update)
            found = outcome(engine, update, graph)
        plain = EagerEngine(engine.online.copy(mode="copy"), engine.device, engine.optimizer, engine.rate, seed=0)
        plain_update = make_update(plain)
        expected = outcome(plain, plain_update, plain_update)
    finally:
        restore(engine, update)
    for what, ours, theirs in zip(("weights", "losses"), found, expected, strict=True):
        gap, size = np.linalg.norm(ours - theirs), np.linalg.norm(theirs)
        if np.isfinite(size) and not gap <= TOLERANCE * size + 1e-7:
            raise NotCompilableError(
                f"its CUDA graph gave other {what} than plain Chainer ({gap:.2g} off, in {size:.2g})"
            )
    return graph
