"""Learning with real-valued and many-dimensional actions, from the environment's id alone and on one thread.

python -m benchmarks.learning.actions pendulum machines     # the last policy's mean return, for each seed
python -m benchmarks.learning.actions cartpole finger walker --seeds 3      # dm_control, which needs EnvPool
python -m benchmarks.learning.actions --updates             # the time of an update, for 6 machines and for 20
"""

import argparse
import tempfile
import time

import numpy as np

import argmax
from argmax.config.loading import load_config
from benchmarks.learning.action_tasks import Machines

# Each task's overrides, and how many episodes score a policy. The runs are otherwise 100,000 steps long.
TASKS = {
    "pendulum": (["env.id=Pendulum-v1", "steps=20000"], 100),
    "machines": (["env.id=benchmarks.learning.action_tasks:Machines"], 100),
    "drifting": (["env.id=benchmarks.learning.action_tasks:Machines", "env.kwargs={drifts: true}"], 100),
    "cartpole": (["env.id=envpool:CartpoleSwingup-v1"], 10),
    "finger": (["env.id=envpool:FingerSpin-v1"], 10),
    "walker": (["env.id=envpool:WalkerWalk-v1"], 10),
}
SCORING_SEED = 1000
TIMED_UPDATES = 2000


def score(task, seed, overrides):
    """The last policy's mean return, and the seconds and CPU seconds that its run took, with all its evaluations."""
    keys, episodes = TASKS[task]
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter(), time.process_time()
        run = argmax.train(None, [*keys, f"seed={seed}", "threads=1", "device=cpu", *overrides], out, progress=False)
        times = time.perf_counter() - started[0], time.process_time() - started[1]
    return argmax.evaluate(run.agent, episodes, seed=SCORING_SEED).mean_return, *times


def seconds_for_an_update(machines):
    """The least time that an update takes with the starting point's settings, in five tries."""
    env = Machines(machines)
    config = load_config(None, TASKS["machines"][0]).model_dump(include={"network", "agent"}, exclude_defaults=True)
    settings = {"network": config["network"], **config["agent"], "threads": 1, "device": "cpu"}
    agent = argmax.agents.Agent(env.observation_space, env.action_space, **settings)
    argmax.Trainer(agent, env, progress=False).run(2000)
    times = []
    for _ in range(5):
        started = time.perf_counter()
        agent.core.learner.update(TIMED_UPDATES)
        agent.metrics()  # which waits for them
        times.append((time.perf_counter() - started) / TIMED_UPDATES)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="|".join(TASKS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--updates", action="store_true")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    if arguments.updates:
        few, many = seconds_for_an_update(6), seconds_for_an_update(20)
        print(f"an update: {few * 1e3:.3f} ms for 6 machines, {many * 1e3:.3f} ms for 20, {many / few:.2f} times that")
    for task in arguments.tasks:
        if task in ("machines", "drifting"):
            env = Machines(drifts=task == "drifting")
            best = argmax.record(Machines.best_action, TASKS[task][1], env=env, seed=SCORING_SEED).returns.mean()
            print(f"{task}, the best policy on the same episodes: {best:.1f}")
        returns = []
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            mean_return, seconds, cpu_seconds = score(task, seed, arguments.set)
            returns.append(mean_return)
            print(f"{task}, seed {seed}: {mean_return:.1f} in {seconds:.0f} s, {cpu_seconds:.0f} CPU s", flush=True)
        print(f"{task}: mean {np.mean(returns):.1f}")


if __name__ == "__main__":
    main()
