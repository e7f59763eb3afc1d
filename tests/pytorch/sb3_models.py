"""Trains Stable-Baselines3's models for a moment. Run as a module, it writes `fixtures/stable-baselines3` anew.

The two `version-` zips there are from those versions, with Gym 0.26. That of 1.0 has the format of PyTorch 1.5.
"""

import json

import numpy as np
import torch
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from tests.converting.tasks import FIXTURES, make

CODE = ["lr_schedule", "exploration_schedule", "clip_range"]  # whose pickles may have paths of this machine


def trained(kind, policy="MlpPolicy", algorithm=DQN, frames=1, normalize=None, steps=24, **policy_kwargs):
    """A model that has made a few updates. `normalize` has the arguments of a VecNormalize."""
    torch.set_num_threads(1)
    env = DummyVecEnv([lambda: make(kind)])
    env = VecFrameStack(env, frames) if frames > 1 else env
    env = env if normalize is None else VecNormalize(env, **normalize)
    settings = {"learning_starts": 8, "batch_size": 8, "buffer_size": 200, "gamma": 0.9, "learning_rate": 1e-3}
    return algorithm(policy, env, policy_kwargs={"net_arch": [8]} | policy_kwargs, seed=0, **settings).learn(steps)


def q_values(model, observations):
    tensor = model.policy.obs_to_tensor(observations)[0]
    with torch.no_grad():
        return (model.quantile_net(tensor).mean(1) if isinstance(model, QRDQN) else model.q_net(tensor)).numpy()


def episode(model):
    """The Q-values at each step of a model's greedy episode from the seed 0, and its return, in its own wrappers."""
    env = model.get_env()
    wrapper = model.get_vec_normalize_env()
    if wrapper:
        wrapper.training = False
    unit = np.sqrt(wrapper.ret_rms.var + wrapper.epsilon) if wrapper and wrapper.norm_reward else 1
    env.seed(0)
    observations = env.reset()
    values = []
    done = [False]
    actions = []
    while not done[0]:
        values.append(q_values(model, observations)[0] * unit)
        actions.append(model.predict(observations, deterministic=True)[0])
        observations, _, done, _ = env.step(actions[-1])
    bare = env.unwrapped.envs[0]  # whose rewards are neither scaled nor rounded to float32
    bare.reset(seed=0)
    return np.array(values).tolist(), sum(bare.step(int(action[0]))[1] for action in actions)


def write_fixtures():
    models = {
        "cartpole": trained("cartpole", steps=400, net_arch=[8, 8]),
        "parts": trained("parts", "MultiInputPolicy", QRDQN, n_quantiles=4),
        "stacked": trained("cartpole", frames=3),
        "tanh": trained("cartpole", activation_fn=torch.nn.Tanh),
        "normalized/model": trained("cartpole", normalize={}, steps=200),
    }
    (FIXTURES / "normalized").mkdir(exist_ok=True)
    models["normalized/model"].get_env().save(FIXTURES / "normalized/vec_normalize.pkl")
    for name, model in models.items():
        model.save(FIXTURES / f"{name}.zip", exclude=CODE)
    (FIXTURES / "episodes.json").write_text(json.dumps({name: episode(model) for name, model in models.items()}))
    PPO("MlpPolicy", make("cartpole"), policy_kwargs={"net_arch": []}).save(FIXTURES / "ppo.zip", exclude=CODE)
    linear = torch.nn.Linear
    module = torch.nn.Sequential(linear(4, 4), torch.nn.ReLU(), linear(4, 4), torch.nn.ReLU(), linear(4, 2))
    torch.save({"step": 7, "model": module.state_dict()}, FIXTURES / "checkpoint.pt")
    np.savez(FIXTURES / "checkpoint.npz", **{name: tensor.numpy() for name, tensor in module.state_dict().items()})


if __name__ == "__main__":
    write_fixtures()
