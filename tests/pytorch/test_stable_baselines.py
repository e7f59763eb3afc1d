"""Zips that Stable-Baselines3 trains here, against that library's own Q-values and scores."""

import functools

import numpy as np
import pytest
import torch
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack

import argmax
from argmax import ArgmaxError
from tests.converting.tasks import assert_same_episode, make, play
from tests.pytorch.sb3_models import episode, q_values, trained

EAGER = {"engine": "eager"}
CNN = {"policy": "CnnPolicy", "features_extractor_kwargs": {"features_dim": 8}}
MULTI = {"policy": "MultiInputPolicy", "features_extractor_kwargs": {"cnn_output_dim": 8}}
MODELS = {
    "no hidden layer": ("cartpole", {"net_arch": []}),
    "Discrete": ("room", {}),
    "MultiDiscrete": ("dials", {}),
    "bytes that are no image": ("memory", {}),
    "a grid of floats": ("grid", {}),
    "a stack of tables": ("table", {"frames": 3}),
    "an image through an MLP": ("thumbnail", {}),
    "a Dict": ("parts", MULTI),
    "channels last": ("screen", CNN),
    "channels first": ("planes", CNN | {"net_arch": []}),
    "a stack with channels last": ("screen", CNN | {"frames": 2, "algorithm": QRDQN, "n_quantiles": 5}),
    "a stack with channels first": ("planes", CNN | {"frames": 2}),
    "unscaled pixels": ("screen", CNN | {"normalize_images": False}),
    "an image of floats": ("floats", {"policy": "CnnPolicy", "normalize_images": False}),
    "a Dict of one image": ("camera", MULTI),
    "VecNormalize of a grid": ("grid", {"normalize": {"norm_reward": False}}),
    "VecNormalize of a stack": ("cartpole", {"normalize": {}, "frames": 2}),
    "VecNormalize of rewards": ("cartpole", {"normalize": {"norm_obs": False}}),
    "VecNormalize of some keys": ("parts", MULTI | {"normalize": {"norm_obs_keys": ["wind", "bytes"]}}),
}


def saved(kind, **settings):
    model = trained(kind, **settings)
    model.save("model.zip")
    if wrapper := model.get_vec_normalize_env():
        wrapper.save("vecnormalize.pkl")
    return model


@pytest.mark.parametrize("name", MODELS)
def test_a_zip_plays_the_same_episode(name):
    kind, settings = MODELS[name]
    model = saved(kind, **settings)
    env = functools.partial(make, kind, settings.get("frames", 1))
    assert_same_episode(play(argmax.load("model.zip", env=env, overrides=EAGER), env()), episode(model))


def test_without_an_environment_an_image_has_its_channels_first():
    model = saved("screen", **CNN)
    image = make("screen").reset()[0]
    agent = argmax.load("model.zip", overrides=EAGER)
    np.testing.assert_allclose(agent.q_values([image.transpose(2, 0, 1)]), q_values(model, image), atol=1e-5)


def test_an_atari_zip_gives_the_same_q_values_and_score_and_goes_on_training():
    pytest.importorskip("cv2")
    import ale_py  # noqa: F401 (it registers the games)

    wrappers = {"noop_max": 0}
    env = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", seed=0, wrapper_kwargs=wrappers), 4)
    model = DQN("CnnPolicy", env, buffer_size=100, learning_starts=8, batch_size=4, seed=0).learn(24)
    with torch.no_grad():
        model.q_net.q_net[0].bias[1] = -1  # so that it never serves the ball itself
    model.save("model.zip")
    env = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", seed=0, wrapper_kwargs=wrappers), 4)
    stacks = [env.reset()]
    infos = [{}]
    while "episode" not in infos[0]:
        stack, _, _, infos = env.step(model.predict(stacks[-1], deterministic=True)[0])
        stacks.append(stack)
    stacks = np.concatenate(stacks[:16])

    game = {"env.id": "BreakoutNoFrameskip-v4", "env.atari.no_op_starts": 0}
    agent = argmax.load("model.zip", overrides=game)
    np.testing.assert_allclose(agent.q_values(stacks.transpose(0, 3, 1, 2)), q_values(model, stacks), atol=1e-5)
    result = argmax.evaluate(agent, 1, max_steps=2000)
    assert (result.returns, result.truncated) == ([infos[0]["episode"]["r"]], [False])

    bare = argmax.evaluate("model.zip", 1, env={"id": "ALE/Breakout-v5", "atari": {"no_op_starts": 0}}, max_steps=2000)
    assert bare.lengths == result.lengths

    short = {"steps": 48, "env.num_envs": 1, "agent.learning_starts": 16, "replay.capacity": 100, "eval.episodes": 0}
    run = argmax.train(None, game | short | {"init_from": "model.zip", "optimizer.lr": 1e-7}, progress=False)
    assert run.agent.updates > 0
    assert run.agent.config.env.atari.fire_each_life
    np.testing.assert_allclose(run.agent.q_values(stacks.transpose(0, 3, 1, 2)), q_values(model, stacks), atol=1e-2)


class Halved(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)

    def forward(self, x):
        return x / 2


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("cartpole", {"features_extractor_class": Halved}, "features extractor .*Halved.*module itself"),
        ("masked", MULTI, "reads 'action_mask' as an input"),
        ("cartpole", {"normalize": {"clip_obs": 5.0}}, "set the wrapper's clip_obs to 10"),
    ],
)
def test_a_zip_that_cannot_be_converted_exactly_is_refused_with_the_cure(kind, settings, message):
    saved(kind, **settings)
    with pytest.raises(ArgmaxError, match=message):
        argmax.load("model.zip")
