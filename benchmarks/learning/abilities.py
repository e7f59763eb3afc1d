"""Trains the agents with a memory, with rollouts and with an ensemble on the tasks that they are for, beside controls.

pip install popgym minatar
python -m benchmarks.learning.abilities memory-chain deep-sea
"""

import argparse
import multiprocessing
import tempfile

import numpy as np

import argmax

EPISODES = 200
CHAIN = ["env.id=benchmarks.learning.hard_tasks:MemoryChain", "steps=60_000"]
BLIND = ["env.id=benchmarks.learning.hard_tasks:cartpole_without_velocities"]
POPGYM = ["env.id=popgym:popgym-RepeatPreviousEasy-v0"]
SEA = ["env.id=benchmarks.learning.hard_tasks:DeepSea", "steps=80_000"]
NO_MEMORY = ["network.memory=null", "agent.batch_size=128"]
EPSILON_GREEDY = ["agent.name=dqn", "exploration={start: 1, end: 0.05, decay_steps: 20_000}"]

RUNS = {
    "memory-chain": ("r2d2.yaml", CHAIN),
    "memory-chain-control": ("r2d2.yaml", CHAIN + NO_MEMORY),
    "blind-cartpole": ("r2d2.yaml", BLIND),
    "blind-cartpole-drqn": ("drqn.yaml", BLIND),
    "blind-cartpole-control": ("r2d2.yaml", BLIND + NO_MEMORY),
    "popgym": ("r2d2.yaml", POPGYM),
    "popgym-control": ("r2d2.yaml", POPGYM + NO_MEMORY),
    "pqn-cartpole": ("pqn.yaml", []),
    "pqn-acrobot": ("pqn.yaml", ["env.id=Acrobot-v1"]),
    "pqn-asterix": ("pqn_minatar.yaml", []),
    "deep-sea": ("bootstrapped.yaml", SEA),
    "deep-sea-control": ("bootstrapped.yaml", SEA + EPSILON_GREEDY),
}


def learned_return(name, seed, overrides):
    """Train one of `RUNS`, and return its greedy score, the last return logged in training, and its seconds.

    The score is the last policy's, so that none was chosen for being high.
    """
    config, keys = RUNS[name]
    with tempfile.TemporaryDirectory() as out:
        run = argmax.train(
            config,
            [*keys, f"seed={seed}", "threads=1", "eval.episodes=0", "eval.every=0", *overrides],
            out,
            progress=False,
        )
        in_training = [row["return"] for row in run.metrics if "return" in row][-1]
        return argmax.evaluate(run.agent, EPISODES).mean_return, in_training, run.summary["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", choices=list(RUNS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--processes", type=int, help="by default, one for each core")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    pool = multiprocessing.get_context("spawn").Pool(arguments.processes)
    seeds = range(arguments.seeds)
    started = {
        name: [pool.apply_async(learned_return, (name, seed, arguments.set)) for seed in seeds]
        for name in arguments.runs
    }
    for name, runs in started.items():
        scores, in_training, seconds = np.transpose([run.get() for run in runs])
        print(
            f"{name}: mean {scores.mean():.4g} of {' '.join(f'{score:.4g}' for score in scores)}; "
            f"{in_training.mean():.4g} ± {in_training.std():.2g} at the end of training; {seconds.mean():.0f} s each",
            flush=True,
        )


if __name__ == "__main__":
    main()
