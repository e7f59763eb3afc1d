"""The table in docs/demonstrations.md: the four margins, none, and no demonstrations, on MountainCar over 5 seeds."""

import argparse
import logging
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import argmax

SEEDS = range(5)
EPISODES = 100
VARIANTS: dict[str, dict[str, Any]] = {
    **{f"DQfD, `{kind}`": {"agent.margin.kind": kind} for kind in ("hard", "soft", "squared", "sum")},
    "DQfD, no margin": {"agent.margin": None},
    "Double DQN, no demonstrations": {"agent.name": "double_dqn", "agent.margin": None, "demos": None},
}


def with_the_motion(observation: Any) -> int:
    """The demonstrator's policy on MountainCar: push the way that the car is moving."""
    return 2 if observation[1] >= 0 else 0


def score(variant: str, seed: int) -> float:
    """Train one of `VARIANTS`, and return its final policy's mean return on new episodes."""
    logging.getLogger("argmax").setLevel(logging.ERROR)  # having no margin is on purpose
    demonstrations = argmax.record(with_the_motion, 20, env="MountainCar-v0")
    settings = {"demos.path": demonstrations, "seed": seed, "threads": 1, "eval.episodes": 0, **VARIANTS[variant]}
    with tempfile.TemporaryDirectory() as folder:
        agent = argmax.train("dqfd.yaml", settings, Path(folder), progress=False).agent
    return argmax.evaluate(agent, EPISODES, seed=1000).mean_return


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(argmax.record(with_the_motion, 20, env="MountainCar-v0"))
    print("| Agent | Mean return | By seed |\n| --- | --- | --- |")
    with ProcessPoolExecutor() as pool:
        pending = {variant: [pool.submit(score, variant, seed) for seed in SEEDS] for variant in VARIANTS}
        for variant, futures in pending.items():
            scores = [future.result() for future in futures]
            print(f"| {variant} | {statistics.fmean(scores):.1f} | {', '.join(f'{one:.0f}' for one in scores)} |")
