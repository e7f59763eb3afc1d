"""Ape-X on an environment that sleeps 5 ms a step, with 1 actor and with 4: python -m benchmarks.scaling.actors"""

import argparse
import tempfile
import time
from typing import Any

import gymnasium

import argmax


class Slow(gymnasium.Wrapper):
    """CartPole that sleeps 5 ms in each step, like a slow simulator."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        time.sleep(0.005)
        return super().step(action)


def steps_per_second(actors: int) -> float:
    """The speed of an Ape-X run on the slow CartPole, with that many actors."""
    settings = {"env": {"id": Slow, "num_envs": 1}, "distributed.actors": actors, "eval.episodes": 0}
    with tempfile.TemporaryDirectory() as folder:
        run = argmax.train("cartpole.yaml", {**settings, "steps": 1000 + 2000 * actors}, folder, progress=False)
    return run.summary["steps_per_second"]


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    one = steps_per_second(1)
    four = steps_per_second(4)
    print(f"1 actor: {one:.0f} steps/s. 4 actors: {four:.0f} steps/s, {four / one:.2f} times as many.")
