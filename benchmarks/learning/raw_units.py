"""Trains on the tasks in `own_tasks.py` with no config, in raw units and scaled by hand, and scores both and the rule.

python -m benchmarks.learning.raw_units Inventory Battery Courier
"""

import argparse
import multiprocessing
import tempfile

import numpy as np

import argmax
from benchmarks.learning import own_tasks

EPISODES = 500
NO_SCALING = {"env.kwargs.by_hand": True, "network.normalize": False, "agent.reward_scale": 1}


def mean_return(env, choose, episodes=EPISODES):
    """The mean return, in raw units, of `choose`, a function from an observation to an action.

    Every policy plays the same episodes.
    """
    total = 0.0
    for episode in range(episodes):
        observation, _ = env.reset(seed=10**6 + episode)
        is_over = False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(choose(observation))
            total = total + reward
            is_over = terminated or truncated
    return total / episodes * env.reward_unit


def random_return(env):
    """The mean return, in raw units, of legal actions picked at random."""
    env.action_space.seed(0)
    return mean_return(
        env, lambda seen: env.action_space.sample(seen["action_mask"] if isinstance(seen, dict) else None)
    )


def learned_return(name, seed, by_hand, overrides):
    """Train on a task, and return the last policy's mean return and the run's seconds.

    The last policy is scored, so that no score was chosen for being high.
    """
    keys = {
        "env.id": f"benchmarks.learning.own_tasks:{name}",
        "seed": seed,
        "threads": 1,
        **(NO_SCALING if by_hand else {}),
    }
    with tempfile.TemporaryDirectory() as out:
        run = argmax.train(None, [*(f"{key}={value}" for key, value in keys.items()), *overrides], out, progress=False)
    return mean_return(getattr(own_tasks, name)(by_hand), run.agent.act), run.summary["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=["Inventory", "Battery", "Courier"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    pool = multiprocessing.get_context("spawn").Pool()
    for name in arguments.tasks:
        runs = {
            by_hand: [
                pool.apply_async(learned_return, (name, seed, by_hand, arguments.set))
                for seed in range(arguments.seeds)
            ]
            for by_hand in (False, True)
        }
        env = getattr(own_tasks, name)()
        rule = mean_return(env, lambda _, env=env: env.rule())
        print(f"{name}: random {random_return(env):,.0f}, rule {rule:,.0f}", flush=True)
        for by_hand in (False, True):
            scores, seconds = np.transpose([run.get() for run in runs[by_hand]])
            print(
                f"  {'scaled by hand' if by_hand else 'raw units'}: mean {scores.mean():,.0f}, as shares of the rule's "
                f"{' '.join(f'{score / rule:.3f}' for score in scores)}, in {seconds.mean():.0f} s each",
                flush=True,
            )


if __name__ == "__main__":
    main()
