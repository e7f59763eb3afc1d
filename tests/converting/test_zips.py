"""Stable-Baselines3's zips with no PyTorch. `tests/pytorch/sb3_models.py` wrote the fixtures and their episodes."""

import copy
import io
import json
import shutil
import zipfile

import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax import ArgmaxError
from argmax.cli import main
from argmax.config.loading import load_config
from tests import toys
from tests.converting.tasks import FIXTURES, assert_same_episode, make, play, recorded

CARTPOLE = FIXTURES / "cartpole.zip"
EAGER = {"engine": "eager"}
STACK = "env.wrappers=[{name: FrameStackObservation, kwargs: {stack_size: 3, padding_type: zero}}]"
TASKS = {
    "cartpole": lambda: make("cartpole"),
    "parts": lambda: make("parts"),
    "stacked": lambda: make("cartpole", 3),
    "tanh": lambda: make("cartpole"),
    "normalized/model": lambda: make("cartpole"),
}


@pytest.mark.parametrize("name", TASKS)
def test_a_zip_plays_the_same_episode_and_so_does_the_policy_saved_from_it(name):
    agent = argmax.load(FIXTURES / f"{name}.zip", env=TASKS[name], overrides=EAGER)
    agent.save("policy.npz")
    for player in (agent, argmax.load("policy.npz")):
        assert_same_episode(play(player, TASKS[name]()), recorded(name))


@pytest.mark.parametrize("name", TASKS)
def test_a_run_starts_from_a_zip_with_both_networks_and_goes_on_training(name):
    keys = {"env.id": TASKS[name], "init_from": FIXTURES / f"{name}.zip", "eval.episodes": 0} | EAGER
    start = argmax.train(None, keys | {"steps": 0}, "start", progress=False).agent
    assert_same_episode(play(start, TASKS[name]()), recorded(name))
    networks = start.core.networks
    toys.assert_same(toys.get_weights(networks.target), toys.get_weights(networks.online))
    later = argmax.train(None, keys | {"steps": 40, "agent.learning_starts": 20}, "later", progress=False).agent
    assert not np.allclose(toys.weights_of(later)["output/W"], toys.weights_of(start)["output/W"])


@pytest.mark.parametrize("version", ["1.0", "1.8.0"])
def test_zips_of_older_versions_load(version):
    agent = argmax.load(io.BytesIO((FIXTURES / f"version-{version}.zip").read_bytes()), overrides=EAGER)
    found = agent.q_values([[0.1, -0.2, 0.03, 0.4], [-1, 0.5, -0.1, 0.2]])
    np.testing.assert_allclose(found, [[0.07390894, -0.32035536], [0.12706901, -0.32152876]], rtol=1e-5)


def test_a_loaded_zip_has_the_settings_that_it_learned_with():
    agent = argmax.load(CARTPOLE, overrides=EAGER)
    config = agent.config
    assert (config.agent.name, config.agent.gamma, config.agent.batch_size) == ("dqn", 0.9, 8)
    assert (config.optimizer.lr, config.agent.train_every, config.exploration.decay_steps) == (1e-3, 4, 40)
    argmax.Trainer(agent, make("cartpole")).run(16)
    assert agent.updates == 3


def test_the_environment_is_asked_for(capsys):
    with pytest.raises(ArgmaxError, match=r"names no environment.*env\.id=ID"):
        argmax.evaluate(CARTPOLE)
    main(["evaluate", str(CARTPOLE), "env.id=CartPole-v1", "--json"])
    expected = argmax.evaluate(argmax.load(CARTPOLE), env=make("cartpole"))
    assert json.loads(capsys.readouterr().out)["returns"] == expected.returns


def test_a_missing_frame_stack_is_refused_with_a_wrapper_that_works(caplog):
    path = FIXTURES / "stacked.zip"
    with pytest.raises(ArgmaxError, match="3 times the environment's") as refusal:
        argmax.load(path, overrides=["env.id=CartPole-v1"])
    assert STACK in str(refusal.value)
    assert argmax.load(path, overrides=["env.id=CartPole-v1", STACK]).observation_space.shape == (3, 4)
    assert not caplog.text
    with pytest.raises(ArgmaxError, match=r"pass the environment to argmax\.load"):
        argmax.evaluate(path, env=make("cartpole", 3))
    argmax.load(path, overrides=["env.id=CartPole-v1", "env.history=3"])
    assert "env.history repeats the first observation" in caplog.text


def test_a_zip_loads_without_its_suffix_and_after_it_was_unpacked_and_zipped_again():
    with zipfile.ZipFile(CARTPOLE) as archive:
        archive.extractall("unpacked/model")
    with pytest.raises(ArgmaxError, match="zip this folder"):
        argmax.load("unpacked/model")
    shutil.make_archive("again", "zip", "unpacked")
    toys.assert_same(toys.weights_of(argmax.load("again")), toys.weights_of(argmax.load(CARTPOLE)))


def test_an_atari_id_brings_the_librarys_opening_moves_also_to_copies_and_resumed_runs():
    argmax.load(CARTPOLE).save("policy.npz")
    assert copy.deepcopy(argmax.load("policy.npz")).core.policy.origin == "stable-baselines3"
    keys = {"env.id": "ALE/Pong-v5", "init_from": "policy.npz"}
    first = load_config(None, keys)
    assert first.env.atari.fire_each_life
    assert load_config(None, keys, earlier=first).env.atari.max_in_colour
    assert load_config(None, keys, earlier=first).env.atari.fire_each_life
    assert not load_config(None, keys | {"env.atari.fire_each_life": False}).env.atari.fire_each_life


def test_a_zip_is_recorded_and_shared():
    main(["record", str(CARTPOLE), "env.id=CartPole-v1", "--episodes", "2", "--out", "demos.npz"])
    expected = argmax.evaluate(argmax.load(CARTPOLE), 2, env="CartPole-v1")
    assert argmax.Demonstrations.load("demos.npz").returns.tolist() == expected.returns
    main(["share", str(CARTPOLE), "ada/poles", "--out", "shared"])
    assert_same_episode(play(argmax.load("shared/policy.npz"), make("cartpole")), recorded("cartpole"))


def test_a_dicts_keys_may_be_in_another_order_in_the_environment():
    def reordered():
        env = make("parts")
        env.observation_space = spaces.Dict(list(env.observation_space.spaces.items())[::-1])
        return env

    keys = {"env.id": reordered, "init_from": FIXTURES / "parts.zip", "steps": 0, "eval.episodes": 0} | EAGER
    started = argmax.train(None, keys, progress=False).agent
    for agent in (started, argmax.load(FIXTURES / "parts.zip", env=reordered, overrides=EAGER)):
        assert_same_episode(play(agent, reordered()), recorded("parts"))


def test_a_zip_is_exported():
    import onnxruntime

    main(["export", str(CARTPOLE), "--out", "policy.onnx"])
    session = onnxruntime.InferenceSession("policy.onnx")
    (found,) = session.run(None, {session.get_inputs()[0].name: make("cartpole").reset(seed=0)[0][None]})
    np.testing.assert_allclose(found[0], recorded("cartpole")[0][0], rtol=1e-4)


def test_missing_statistics_are_asked_for_and_taken_under_the_name_that_the_message_gives():
    shutil.copy(FIXTURES / "normalized/model.zip", "model.zip")
    with pytest.raises(ArgmaxError, match=r"under VecNormalize.*as model\.vecnormalize\.pkl"):
        argmax.load("model.zip")
    shutil.copy(FIXTURES / "normalized/vec_normalize.pkl", "model.vecnormalize.pkl")
    assert_same_episode(play(argmax.load("model.zip", overrides=EAGER), make("cartpole")), recorded("normalized/model"))


def test_another_models_statistics_are_not_taken():
    shutil.copy(CARTPOLE, "model.zip")
    shutil.copy(FIXTURES / "normalized/vec_normalize.pkl", "vec_normalize.pkl")
    with pytest.raises(ArgmaxError, match="does not show whether it was trained under the VecNormalize"):
        argmax.load("model.zip")


def test_another_algorithms_zip_is_refused():
    with pytest.raises(ArgmaxError, match=r"only Stable-Baselines3's DQN and QR-DQN.*demos\.path"):
        argmax.load(FIXTURES / "ppo.zip")
    with pytest.raises(ArgmaxError, match=r"init_from: .*only Stable-Baselines3's DQN"):
        toys.train(init_from=FIXTURES / "ppo.zip")
