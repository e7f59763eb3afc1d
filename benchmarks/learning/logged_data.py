"""Learns from a CSV file of a mediocre policy's play, with no environment, and times the loading of long files.

python -m benchmarks.learning.logged_data learn Inventory Battery --agents cql bcq bc --figure logged.png
python -m benchmarks.learning.logged_data load
"""

import argparse
import csv
import json
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import argmax
from benchmarks.learning import own_tasks
from benchmarks.learning.raw_units import mean_return

POOR_NUMBERS = {"Inventory": {"reorder": 1.0, "up_to": 2.0}, "Battery": {"buy": 0.11, "sell": 0.125}}
RANDOM_SHARE = 0.3
LOGGED_STEPS = 50_000


def mediocre_action(env, rng):
    """The task's rule with poorly chosen numbers, and now and then any action."""
    if rng.random() < RANDOM_SHARE:
        return int(rng.integers(env.action_space.n))
    return env.rule(**POOR_NUMBERS[type(env).__name__])


def write_log(env, path, seed):
    """Write a CSV file of the mediocre policy's play in `env`, and return the `demos.columns` that read the file."""
    rng = np.random.default_rng(seed)
    seen = [f"x{n}" for n in range(env.observation_space.shape[0])]
    observation, _ = env.reset(seed=seed)
    episode = 0
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["episode", *seen, "action", "reward", "ended"])
        for _ in range(LOGGED_STEPS):
            action = mediocre_action(env, rng)
            later, reward, terminated, truncated, _ = env.step(action)
            table.writerow([episode, *observation, action, reward, terminated])
            observation, episode = (env.reset()[0], episode + 1) if terminated or truncated else (later, episode)
    return {"observation": seen, "action": "action", "reward": "reward", "episode": "episode", "terminated": "ended"}


def learn_from_log(name, agent, seed, overrides):
    """Train offline on a task's log. Return the best and last policies' true returns, and the run's evaluations.

    Each evaluation has its true return too. The run never sees the environment or those returns.
    """
    env = getattr(own_tasks, name)()
    curve = []

    def note(agent, line):
        if "holdout/agreement" in line:
            curve.append({**line, "true_return": mean_return(env, agent.act, episodes=100)})

    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.csv")
        out = Path(folder, "run")
        keys = {"demos.path": log, "demos.columns": json.dumps(write_log(env, log, seed))}
        keys |= {"agent.name": agent, "seed": seed, "threads": 1}
        arguments = [*(f"{key}={value}" for key, value in keys.items()), *overrides]
        run = argmax.train(None, arguments, out, progress=False, callbacks=note)
        return mean_return(env, argmax.load(out / "best.npz").act), mean_return(env, run.agent.act), curve


def learn(arguments):
    """The `learn` command: print each offline agent's scores on each task, beside the logged policy's."""
    curves = {}
    for name in arguments.tasks:
        env = getattr(own_tasks, name)()
        rng = np.random.default_rng(0)
        logged = mean_return(env, lambda _, env=env, rng=rng: mediocre_action(env, rng))
        rule = mean_return(env, lambda _, env=env: env.rule())
        print(f"{name}: the logged policy {logged:,.0f}, the good rule {rule:,.0f}", flush=True)
        for agent in arguments.agents:
            runs = [learn_from_log(name, agent, seed, arguments.set) for seed in arguments.seeds]
            best, last, lines = zip(*runs, strict=True)
            by_seed = " ".join(f"{score:,.0f}" for score in best)
            print(f"  {agent}: best.npz {np.mean(best):,.0f} ({by_seed}), last.npz {np.mean(last):,.0f}", flush=True)
            curves.setdefault(name, (logged, lines))
    if arguments.figure:
        draw(curves, arguments.figure)


def draw(curves, path):
    """Plot, for each task, the first agent's true return, and under that the run's own fitted Q estimate."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.5 * len(curves), 5), layout="constrained")
    columns = figure.subplots(2, len(curves), sharex=True, squeeze=False).T
    for (above, below), (name, (logged, runs)) in zip(columns, curves.items(), strict=True):
        for seed, lines in enumerate(runs):
            updates = [line["updates"] for line in lines]
            above.plot(updates, [line["true_return"] for line in lines], color=f"C{seed}")
            below.plot(updates, [line["holdout/fqe_value"] for line in lines], color=f"C{seed}")
            below.axhline(lines[0]["holdout/logged_value"], color=f"C{seed}", linestyle="--")
        above.axhline(logged, color="grey", linestyle="--", label="the logged policy")
        above.set(title=name, ylabel="return in the simulator")
        above.legend()
        below.set(xlabel="updates", ylabel="fitted Q value, held out")
    figure.savefig(path, dpi=90)


def first_update_from(path, columns):
    """The seconds and the peak MB of a run that loads a CSV file and makes one update. Call this in a new process."""
    start = time.perf_counter()
    keys = {"pretrain_updates": 1, "path": path, "columns": columns}
    argmax.train(None, {"demos": keys, "eval.fqe_updates": 0}, f"{path}.run", progress=False)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def load(arguments):
    """The `load` command: print the time and the peak memory of starting a run from ever longer CSV files."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        columns = write_log(own_tasks.Inventory(), path, seed=0)
        header, *rows = path.read_text().splitlines(keepends=True)
        for repeats in (1, 1, 20, 200):  # the first fills the cache of kernels
            longer = Path(tempfile.mkdtemp(dir=folder), "log.csv")
            with longer.open("w") as file:
                file.write(header)
                for repeat in range(repeats):
                    file.writelines(f"{repeat}-{row}" for row in rows)  # each repeat has episodes of its own
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, memory = pool.apply(first_update_from, (longer, columns))
            size = longer.stat().st_size / 2**20
            print(f"{repeats * len(rows):,} rows, {size:,.0f} MB: {seconds:.1f} s, {memory:,.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("load").set_defaults(run=load)
    learning = commands.add_parser("learn")
    learning.set_defaults(run=learn)
    learning.add_argument("tasks", nargs="+", choices=list(POOR_NUMBERS))
    learning.add_argument("--agents", nargs="+", default=["cql"])
    learning.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    learning.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    learning.add_argument("--figure")
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
