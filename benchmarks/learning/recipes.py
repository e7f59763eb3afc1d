"""Checks the Atari recipes at their full size, on Pong: python -m benchmarks.learning.recipes [CONFIG ...]

Each trains for a few updates, with a reset among them. It is stopped and resumed, and its first update is set beside
that of plain Chainer. The tests do the same with small networks.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import argmax
from argmax.engine.frontend.links import get_weights

RECIPES = ("der", "drq", "spr", "bbf", "btr")
FIRST_UPDATE = 60  # the step at which learning starts
STOP = 61  # the step at which a run is stopped, to be resumed
END = 68  # the step at which the resumed run and the whole run are compared
TOLERANCE = 0.02  # of the update's length. Adam's first step is nearly the gradient's sign, which rounding may flip
SHORT = {
    "env.num_envs": 1,
    "agent": {"learning_starts": FIRST_UPDATE, "train_every": 2, "updates_per_train": 1, "batch_size": 8},
    "agent.resets": {"every_updates": 3, "until": 1000},
    "replay.capacity": 500,
    "eval.episodes": 0,
    "eval.every": 0,
}


def check(config: str, folder: Path) -> tuple[bool, float]:
    """Whether a recipe's resumed run ends with the same bits, and how far its compiled update is from the eager one.

    The distance is a share of the eager update's length.
    """

    def weights(name: str, steps: int, engine: str = "compiled") -> np.ndarray:
        run = argmax.train(config, {**SHORT, "steps": steps, "engine": engine}, folder / name, progress=False)
        return np.concatenate([array.ravel() for array in get_weights(run.agent.network).values()])

    before = weights("before", FIRST_UPDATE - 1, "eager")
    eager = weights("eager", STOP, "eager")
    gap = np.linalg.norm(weights("resumed", STOP) - eager) / np.linalg.norm(eager - before)
    return np.array_equal(weights("resumed", END), weights("whole", END)), float(gap)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning.recipes", description=__doc__)
    parser.add_argument("configs", nargs="*", default=RECIPES)
    failed = []
    for config in parser.parse_args().configs:
        with tempfile.TemporaryDirectory() as folder:
            resumes, gap = check(config, Path(folder))
        print(f"{config}: a resumed run is {'the same' if resumes else 'DIFFERENT'}; {gap:.1e} off eager", flush=True)
        if not (resumes and gap <= TOLERANCE):
            failed.append(config)
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
