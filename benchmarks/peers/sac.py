"""Stable-Baselines3's SAC with its default settings, on the dm_control tasks of `benchmarks.learning.actions`.

python -m benchmarks.peers.sac CartpoleSwingup-v1       # it needs EnvPool and Stable-Baselines3, and not Argmax
"""

import argparse
import time

import envpool
import gymnasium
import numpy as np

EPISODES = 10
SCORING_SEED = 1000


class Task(gymnasium.Env):
    """One environment of an EnvPool task, with the parts of its observation side by side."""

    def __init__(self, name, seed):
        self.pool = envpool.make_gymnasium(name, num_envs=1, seed=seed)
        actions = self.pool.action_space
        self.action_space = gymnasium.spaces.Box(actions.low.astype(np.float32), actions.high.astype(np.float32))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self.reset()[0].shape)

    def reset(self, *, seed=None, options=None):
        return self._flat(self.pool.reset()[0]), {}

    def step(self, action):
        parts, rewards, terminated, truncated, _ = self.pool.step(np.array([action], np.float64))
        return self._flat(parts), float(rewards[0]), bool(terminated[0]), bool(truncated[0]), {}

    @staticmethod
    def _flat(parts):
        return np.concatenate([np.ravel(part) for part in parts.values()], dtype=np.float32)


def main():
    import torch
    from stable_baselines3 import SAC
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=100_000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    started = time.perf_counter()
    cpu_started = time.process_time()
    model = SAC("MlpPolicy", Task(arguments.task, arguments.seed), seed=arguments.seed, device="cpu")
    model.learn(arguments.steps)
    seconds = time.perf_counter() - started
    cpu_seconds = time.process_time() - cpu_started
    mean_return, _ = evaluate_policy(model, Monitor(Task(arguments.task, SCORING_SEED)), EPISODES)
    print(f"{arguments.task}, seed {arguments.seed}: {mean_return:.1f} in {seconds:.0f} s, {cpu_seconds:.0f} CPU s")


if __name__ == "__main__":
    main()
