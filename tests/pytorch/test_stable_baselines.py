"""Zips that Stable-Baselines3 trains here, against that library's own Q-values and scores."""

import functools

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack

import argmax
from argmax import ArgmaxError
from argmax.converting.sb3.graph import ACTIVATIONS
from argmax.envs.atari.environments import AtariGame
from argmax.envs.settings import AtariSettings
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
    "an image beside other parts": ("robot", MULTI | {"algorithm": QRDQN, "n_quantiles": 3}),
    "images with no hidden layer": ("robot", MULTI | {"net_arch": []}),
    "a stack of Dicts": ("drone", MULTI | {"frames": 2}),
    "VecNormalize beside an image": ("rover", MULTI | {"normalize": {"norm_obs_keys": ["arm"]}}),
    "a CNN with ELUs": ("screen", CNN | {"activation_fn": torch.nn.ELU}),
    "a stack with GELUs": ("table", {"frames": 2, "activation_fn": torch.nn.GELU, "net_arch": [8, 4]}),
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


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_gives_the_same_q_values(name):
    model = saved("cartpole", steps=0, activation_fn=getattr(torch.nn, name.rpartition(".")[2]))
    x = np.random.default_rng(0).normal(0, 8, (9, 4)).astype(np.float32)
    np.testing.assert_allclose(argmax.load("model.zip", overrides=EAGER).q_values(x), q_values(model, x), atol=1e-5)


def test_a_dict_with_an_image_goes_on_training_and_resumes():
    model = saved("drone", frames=2, **MULTI)
    env = functools.partial(make, "drone", 2)
    keys = {"env.id": env, "env.num_envs": 1, "init_from": "model.zip", "eval.episodes": 0, "replay.capacity": 50}
    keys |= {"agent.learning_starts": 8, "agent.batch_size": 4} | EAGER
    start = argmax.train(None, keys | {"steps": 4}, "run", progress=False).agent
    assert_same_episode(play(start, env()), episode(model))
    assert argmax.train(None, keys | {"steps": 24}, "run", progress=False).agent.updates > 0
    assert not np.allclose(play(argmax.load("run", overrides=EAGER), env())[0], episode(model)[0])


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


@pytest.mark.parametrize(("name", "game"), [("MsPacman", "ms_pacman"), ("Pong", "pong"), ("AirRaid", "air_raid")])
def test_frames_with_the_maximum_in_colour_are_the_librarys_own(name, game):
    pytest.importorskip("cv2")
    import ale_py  # noqa: F401 (it registers the games)

    theirs = VecFrameStack(make_atari_env(f"{name}NoFrameskip-v4", seed=0, wrapper_kwargs={"noop_max": 0}), 4)
    ours = AtariGame(game, 4, AtariSettings(no_op_starts=0, fire_each_life=True, max_in_colour=True))
    expected = theirs.reset()
    stack, _ = ours.reset(seed=0)
    for _ in range(2 * ("FIRE" in ours.get_action_meanings())):
        stack, *_ = ours.step(0)
    for action in np.random.default_rng(0).integers(5, size=100):
        np.testing.assert_array_equal(stack, expected[0].transpose(2, 0, 1))
        expected, *_ = theirs.step([action])
        stack, *_ = ours.step(action)


def test_a_zip_whose_network_was_compiled_and_a_checkpoint_of_both_networks_give_the_online_one():
    model = DQN("MlpPolicy", "CartPole-v1", buffer_size=1, policy_kwargs={"net_arch": [8]}, seed=0)
    model.q_net_target.q_net[0].weight.data += 1
    batch = np.ones((1, 4), np.float32)
    expected = q_values(model, batch)
    torch.save({"target_net": model.q_net_target.state_dict(), "policy_net": model.q_net.state_dict()}, "both.pt")
    keys = {"env.id": "CartPole-v1", "steps": 0, "eval.episodes": 0, "init_from": "both.pt"}
    network = {"hidden": [8], "dueling": False, "layer_norm": False}
    started = argmax.train({"network": network}, keys, progress=False).agent
    np.testing.assert_allclose(started.q_values(batch), expected, atol=1e-6)
    model.policy.q_net = torch.compile(model.policy.q_net)
    model.save("model.zip")
    np.testing.assert_allclose(argmax.load("model.zip").q_values(batch), expected, atol=1e-6)


class Halved(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)

    def forward(self, x):
        return x / 2


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("cartpole", {"features_extractor_class": Halved}),
        ("planes", CNN),
        ("robot", MULTI),
        ("thumbnail", {}),
        ("memory", {}),
        ("parts", MULTI),
    ],
)
def test_the_layers_as_a_module_give_the_same_q_values(kind, settings):
    model = trained(kind, **settings)
    env = make(kind)
    network = torch.nn.Sequential(model.q_net.features_extractor, model.q_net.q_net)
    agent = argmax.agents.DQN(env.observation_space, env.action_space, network=network, engine="eager")
    assert_same_episode(play(agent, env), episode(model))


@pytest.mark.parametrize("scales", [False, True])
@pytest.mark.parametrize("kind", ["thumbnail", "parts"])
def test_a_q_net_gets_the_inputs_that_it_had_and_takes_its_weights_back(kind, scales):
    model = trained(kind, **(MULTI if kind == "parts" else {}), normalize_images=scales)
    env = make(kind)
    agent = argmax.agents.DQN(env.observation_space, env.action_space, network=model.q_net, engine="eager")
    agent.write_weights(model.q_net)
    assert_same_episode(play(agent, env), episode(model))


def test_a_q_net_is_refused_for_the_same_numbers_in_another_layout():
    env = make("table", 2)
    with pytest.raises(ArgmaxError, match=r"made for the shape \(2, 6\)"):
        argmax.agents.DQN(env.observation_space, env.action_space, network=trained("table", frames=2).q_net)


def test_a_run_starts_from_the_state_dict_of_a_qr_dqn():
    model = trained("cartpole", algorithm=QRDQN, n_quantiles=3)
    keys = {"env.id": "CartPole-v1", "steps": 0, "eval.episodes": 0, "engine": "eager", "agent.name": "qr_dqn"}
    keys |= {"network.hidden": [8], "network.dueling": False, "network.layer_norm": False}
    keys |= {"init_from": model.policy.state_dict()}
    with pytest.raises(ArgmaxError, match=r"network's\. Check that network\.atoms is its n_quantiles"):
        argmax.train(None, keys, progress=False)
    agent = argmax.train(None, keys | {"network.atoms": 3}, progress=False).agent
    assert_same_episode(play(agent, make("cartpole")), episode(model))


@pytest.mark.parametrize("bound", [1, 5])
def test_a_jumpy_observation_suggests_vec_normalize_only_if_it_is_not_scaled_already(bound, caplog):
    env = make("table")
    env.observation_space = Box(-bound, bound, (2, 3))
    model = DQN("MlpPolicy", env, buffer_size=9).learn(4)
    model.save("model.zip")
    argmax.load("model.zip")
    assert ("VecNormalize" in caplog.text) == (bound > 1)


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
