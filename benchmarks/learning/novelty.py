"""Trains on a sparse MiniGrid task with no config, once with RND and once with ε-greedy exploration alone.

The second has all the keys that the starting point changes for RND, so that only the bonus differs.

pip install minigrid
python -m benchmarks.learning.novelty
"""

import argparse
import tempfile

import argmax
from argmax.config.layers import value_text
from argmax.config.starting_points import keys_for_novelty

EPISODES = 50
RUNS = {
    "rnd": ["agent.bonus=rnd"],
    "epsilon-greedy": [f"{key}={value_text(value)}" for key, value in keys_for_novelty("images.yaml").items()],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--id", default="minigrid:MiniGrid-KeyCorridorS3R2-v0")
    parser.add_argument("--runs", nargs="+", choices=list(RUNS), default=list(RUNS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    for name in arguments.runs:
        for seed in arguments.seeds:
            keys = [f"env.id={arguments.id}", f"seed={seed}", "threads=1"]
            with tempfile.TemporaryDirectory() as out:
                run = argmax.train(None, [*keys, *RUNS[name], *arguments.set], out, progress=False)
                best, last = (
                    argmax.evaluate(run.path / file, EPISODES, trust=True).mean_return
                    for file in ("best.npz", "last.npz")
                )
            print(
                f"{name}, seed {seed}: best.npz {best:.2f}, last.npz {last:.2f}; "
                f"{run.summary['steps']:,} steps in {run.summary['seconds']:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
