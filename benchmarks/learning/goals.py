"""Trains on goal environments with no config, and reports how soon 90% of the greedy episodes succeed.

python -m benchmarks.learning.goals bits-10 bits-30 hovering
python -m benchmarks.learning.goals bits-10 --peer    # Stable-Baselines3 beside us, on the same task and episodes
"""

import argparse
import tempfile
import time
from typing import NamedTuple

import numpy as np

import argmax
from benchmarks.learning import goal_tasks

EPISODES = 100
FIRST_EVALUATION_SEED = 10**6
SOLVED = 0.9


class Task(NamedTuple):
    """An environment of `goal_tasks.py`, and the steps between two looks at the policy."""

    name: str
    kwargs: dict
    every: int


TASKS = {
    "bits-10": Task("BitFlipping", {"bits": 10}, 250),
    "ones-10": Task("BitFlipping", {"bits": 10, "all_ones": True}, 250),
    "bits-15": Task("BitFlipping", {"bits": 15}, 1000),
    "bits-30": Task("BitFlipping", {"bits": 30}, 2000),
    "bits-50": Task("BitFlipping", {"bits": 50}, 5000),
    "hovering": Task("Hovering", {}, 1000),
}


class Watch:
    """Scores a policy now and then, always on new episodes, until it succeeds in 90% of them."""

    def __init__(self, task):
        self.envs = [getattr(goal_tasks, task.name)(**task.kwargs) for _ in range(EPISODES)]
        self.rates = {}  # by the step

    def is_solved(self, step, act):
        """Play the episodes side by side. `act` gives an action for each of a list of observations."""
        seed = FIRST_EVALUATION_SEED + EPISODES * len(self.rates)
        playing = {env: env.reset(seed=seed + number)[0] for number, env in enumerate(self.envs)}
        successes = 0
        while playing:
            for env, action in zip(list(playing), act(list(playing.values())), strict=True):
                playing[env], _, terminated, truncated, info = env.step(action)
                if terminated or truncated:
                    successes += info["is_success"]
                    del playing[env]
        self.rates[step] = successes / EPISODES
        return self.rates[step] >= SOLVED


def ours(task, seed, overrides, watch):
    def act(agent, observations):
        q = agent.q_values(observations)
        return [agent.act(one) for one in observations] if task.name == "Hovering" else q.argmax(axis=1)

    def look(agent, metrics):
        return watch.is_solved(agent.steps, lambda observations: act(agent, observations))

    keys = [f"env.id=benchmarks.learning.goal_tasks:{task.name}", f"env.kwargs={task.kwargs}", f"seed={seed}"]
    keys += ["threads=1", "eval.episodes=0", "eval.every=0", f"log.every={task.every}"]
    with tempfile.TemporaryDirectory() as out:
        argmax.train(None, keys + overrides, out, callbacks=look, progress=False)


def stable_baselines(task, seed, overrides, watch):
    """With the settings of its own test of hindsight replay, in which ε falls over the first 500 steps."""
    import torch
    from stable_baselines3 import DQN, HerReplayBuffer
    from stable_baselines3.common.callbacks import ConvertCallback
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)
    steps = 20_000
    model = DQN(
        "MultiInputPolicy",
        make_vec_env(getattr(goal_tasks, task.name), 2, env_kwargs=task.kwargs),
        replay_buffer_class=HerReplayBuffer,
        replay_buffer_kwargs={"n_sampled_goal": 5},
        learning_rate=5e-4,
        buffer_size=100_000,
        learning_starts=100,
        batch_size=32,
        train_freq=1,
        gradient_steps=2,
        target_update_interval=500,
        exploration_fraction=500 / steps,
        exploration_final_eps=0.02,
        seed=seed,
        device="cpu",
    )

    def act(observations):
        batch = {key: np.stack([one[key] for one in observations]) for key in goal_tasks.PARTS}
        return model.predict(batch, deterministic=True)[0]

    def goes_on(local_names, global_names):
        return bool(model.num_timesteps % task.every) or not watch.is_solved(model.num_timesteps, act)

    model.learn(steps, ConvertCallback(goes_on))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--peer", action="store_true", help="also train Stable-Baselines3's DQN")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    for name in arguments.tasks:
        for seed in arguments.seeds:
            for train in [ours, stable_baselines] if arguments.peer else [ours]:
                watch = Watch(TASKS[name])
                started = time.process_time()
                train(TASKS[name], seed, arguments.set, watch)
                step, rate = max(watch.rates.items())
                curve = " ".join(f"{rate:.2f}" for rate in watch.rates.values())
                print(
                    f"{name}, {train.__name__}, seed {seed}: {rate:.0%} at step {step:,}, after "
                    f"{time.process_time() - started:.0f} s. Every {TASKS[name].every:,} steps: {curve}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
