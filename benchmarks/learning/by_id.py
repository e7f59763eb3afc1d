"""Trains on other packages' environments from their ids alone, and scores the result beside random play.

pip install minigrid highway-env
python -m benchmarks.learning.by_id minigrid:MiniGrid-Empty-8x8-v0 highway_env:highway-fast-v0
"""

import argparse
import tempfile
from pathlib import Path

import argmax

EPISODES = 100


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="+")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    for env_id in arguments.ids:
        with tempfile.TemporaryDirectory() as out:
            overrides = [f"env.id={env_id}", f"seed={arguments.seed}", "threads=1", *arguments.set]
            summary = argmax.train(None, overrides, out).summary
            best, last, random = (
                argmax.evaluate(Path(out, name), EPISODES, epsilon=epsilon, trust=True).mean_return
                for name, epsilon in [("best.npz", 0), ("last.npz", 0), ("last.npz", 1)]
            )
        print(
            f"{env_id}: best.npz {best:.3f}, last.npz {last:.3f}, random {random:.3f}; "
            f"{summary['steps']:,} steps in {summary['seconds']:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
