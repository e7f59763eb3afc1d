"""Trains Stable-Baselines3's DQN briefly, and plays its zip in both libraries from the same starts.

python -m benchmarks.peers.zips CartPole-v1 --steps 5000
python -m benchmarks.peers.zips grid --steps 1000                       # the library's own task with an image in a Dict
python -m benchmarks.peers.zips BreakoutNoFrameskip-v4 --steps 200      # it needs OpenCV

Atari games are played with no idle frames at the start, since the two libraries draw their number differently.
"""

import argparse
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.envs import SimpleMultiObsEnv
from stable_baselines3.common.vec_env import VecFrameStack

import argmax
from argmax.envs.making import make_env
from argmax.envs.registry import atari_game

ZOO_CARTPOLE = {"learning_rate": 2.3e-3, "train_freq": 256, "gradient_steps": 128, "target_update_interval": 10}


def grid():
    np.random.seed(0)  # noqa: NPY002 (the task draws its images from there)
    return SimpleMultiObsEnv(random_start=False)


def their_env(task):
    if atari_game(task):
        return VecFrameStack(make_atari_env(task, wrapper_kwargs={"noop_max": 0}), 4)
    return make_vec_env(grid if task == "grid" else lambda: gymnasium.make(task))


def their_q_values(model, observations):
    with torch.no_grad():
        return model.q_net(model.policy.obs_to_tensor(observations)[0]).numpy()


def their_episode(model, task, seed):
    """The observation at each step of a greedy episode, each as a batch of one, and the episode's return."""
    env = their_env(task)
    env.seed(seed)
    observations = [env.reset()]
    infos = [{}]
    while "episode" not in infos[0]:
        observation, _, _, infos = env.step(model.predict(observations[-1], deterministic=True)[0])
        observations.append(observation)
    return observations[:-1], infos[0]["episode"]["r"]


def our_return(agent, env, seed):
    observation, _ = env.reset(seed=seed)
    score = 0.0
    is_over = False
    while not is_over:
        observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
        score += reward
        is_over = terminated or truncated
    return score


def trained(task, steps, seed):
    if atari_game(task):
        model = DQN("CnnPolicy", their_env(task), buffer_size=steps, batch_size=8, seed=seed).learn(steps)
        # So early, one action is best everywhere. With equal means, the choice turns on small details of the screen.
        means = their_q_values(model, model.replay_buffer.sample(64).observations.numpy()).mean(axis=0)
        model.q_net.q_net[0].bias.data -= torch.tensor(means)
        return model
    if task == "grid":
        return DQN("MultiInputPolicy", their_env(task), buffer_size=steps, batch_size=8, seed=seed).learn(steps)
    return DQN("MlpPolicy", their_env(task), seed=seed, **ZOO_CARTPOLE).learn(steps)


def compare(task, steps, seed):
    model = trained(task, steps, seed)
    is_atari = atari_game(task) is not None
    keys = {"env.id": grid if task == "grid" else task, "threads": 1}
    keys |= {"env.atari.no_op_starts": 0} if is_atari else {}
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model.zip")
        agent = argmax.load(Path(folder) / "model.zip", overrides=keys)
    observations, theirs = their_episode(model, task, seed)
    gap = max(
        np.abs(agent.q_values(batch.transpose(0, 3, 1, 2) if is_atari else batch) - their_q_values(model, batch)).max()
        for batch in observations[:100]
    )
    ours = our_return(agent, grid() if task == "grid" else make_env(agent.config.env), seed)
    print(f"{task}, seed {seed}: return {theirs:g} there and {ours:g} here; Q-values differ by up to {gap:.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for number in range(arguments.seeds):
        compare(arguments.task, arguments.steps, number)
