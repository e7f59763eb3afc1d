"""`init_from` with a `state_dict`, and a built-in network."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import argmax
from argmax import ArgmaxError
from argmax.config.loading import load_config
from argmax.config.saved_policies import config_of_weights
from tests import toys
from tests.converting.tasks import FIXTURES

TENSORS = dict(np.load(FIXTURES / "checkpoint.npz"))  # of Sequential(Linear(4, 4), ReLU, Linear(4, 4), ReLU, Linear)
PLAIN = {"network.hidden": [4, 4], "network.dueling": False, "network.layer_norm": False}
X = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


def started(source, **keys):
    run = {"env.id": "CartPole-v1", "steps": 0, "eval.episodes": 0, "engine": "eager", "init_from": source}
    return argmax.train(None, run | keys, progress=False).agent


def in_safetensors(tensors):
    save_file(tensors, "weights.safetensors")
    return "weights.safetensors"


@pytest.mark.parametrize(
    "source", [lambda: FIXTURES / "checkpoint.pt", lambda: in_safetensors(TENSORS), lambda: TENSORS]
)
def test_a_state_dict_fills_both_networks(source):
    agent = started(source(), **PLAIN)
    expected = X
    for layer in "024":
        expected = expected @ TENSORS[f"{layer}.weight"].T + TENSORS[f"{layer}.bias"]
        expected = expected if layer == "4" else np.maximum(expected, 0)
    np.testing.assert_allclose(agent.q_values(X), expected, atol=1e-6)
    toys.assert_same(toys.get_weights(agent.core.networks.target), toys.weights_of(agent))


@pytest.mark.parametrize(
    ("keys", "cure"),
    [
        ({}, r"set 'network\.hidden=\[4, 4\]' network\.dueling=false"),
        (PLAIN | {"network.dueling": True}, r"set network\.dueling=false\. "),
        (PLAIN | {"network.hidden": [4]}, r"set 'network\.hidden=\[4, 4\]'\. "),
        (PLAIN | {"env.id": "MountainCar-v0"}, "for these observations and actions"),
        (PLAIN | {"agent.name": "qr_dqn"}, "which outputs are which action's"),
    ],
)
def test_another_network_is_refused_with_the_keys_that_are_not_set_yet(keys, cure):
    with pytest.raises(ArgmaxError, match=cure):
        started(FIXTURES / "checkpoint.pt", **keys)


def test_layers_of_one_shape_are_refused_unless_their_names_give_their_order():
    with pytest.raises(ArgmaxError, match="does not say which comes first"):
        started(in_safetensors({f"fc{name}": array for name, array in TENSORS.items()}), **PLAIN)


def test_a_layer_that_happens_to_be_called_output_is_not_taken_for_an_export():
    names = {"0": "body.0", "2": "body.2", "4": "output"}
    agent = started({names[name[0]] + name[1:]: array for name, array in TENSORS.items()}, **PLAIN)
    np.testing.assert_array_equal(toys.weights_of(agent)["hidden/1/linear/W"], TENSORS["2.weight"])


def test_an_export_to_safetensors_comes_back_with_its_scales():
    keys = {"env.id": "CartPole-v1", "steps": 60, "agent.learning_starts": 30, "eval.episodes": 0, "engine": "eager"}
    first = argmax.train(None, keys | {"network.noisy": True}, progress=False).agent
    assert {"normalizer/mean", "reward_scale/factor"} <= toys.weights_of(first).keys()
    argmax.export(first, "export.safetensors")
    np.testing.assert_array_equal(
        started("export.safetensors", **{"network.noisy": True}).q_values(X), first.q_values(X)
    )


@pytest.mark.parametrize(
    "keys",
    [
        {"agent.reward_scale": 0.1, "agent.value_rescale": True, "network.hidden": [5]},
        {"agent.name": "c51", "network.v_min": -3.0, "network.v_max": 7.0, "network.normalize": False},
    ],
)
def test_an_export_to_safetensors_brings_the_keys_that_say_what_it_computes(keys):
    first = started(None, **keys)
    argmax.export(first, "export.safetensors")
    np.testing.assert_array_equal(started("export.safetensors", seed=1).q_values(X), first.q_values(X))


def test_an_export_with_a_head_that_needs_imitation_brings_its_keys_too():
    first = load_config(None, {"env.id": "CartPole-v1", "agent.name": "bcq", "network.hidden": [5]})
    save_file(TENSORS, "export.safetensors", {"argmax": json.dumps(config_of_weights(first))})
    config = load_config(None, {"env.id": "CartPole-v1", "agent.name": "bcq", "init_from": "export.safetensors"})
    assert list(config.network.hidden) == [5]


def test_an_export_with_other_activations_is_not_matched_by_its_shapes():
    tanh = argmax.load(FIXTURES / "tanh.zip")
    argmax.export(tanh, "export.safetensors")
    with pytest.raises(ArgmaxError, match="exported from another kind of network"):
        started("export.safetensors", **PLAIN)


@pytest.mark.parametrize(("online", "target"), [("q_net.q_net.", "q_net_target.q_net."), ("model.", "model_old.")])
def test_a_whole_agents_state_dict_gives_its_online_network(online, target):
    tensors = {target + name: -array for name, array in TENSORS.items()}
    tensors |= {online + name: array for name, array in TENSORS.items()}
    np.testing.assert_array_equal(started(tensors, **PLAIN).q_values(X), started(TENSORS, **PLAIN).q_values(X))


def test_a_link_of_ones_own_takes_the_tensors_by_its_layers_names():
    layers = [argmax.L.Linear(4, 4), argmax.F.relu, argmax.L.Linear(4, 2)]
    tensors = {f"agent.{at}.{name}": TENSORS[f"{2 * at + 2}.{name}"] for at in (0, 1) for name in ("weight", "bias")}
    agent = started(tensors, network={"torso": argmax.chainer.Sequential(*layers), "whole": True})
    np.testing.assert_array_equal(agent.network[2].W.array, TENSORS["4.weight"])


def test_a_run_from_a_state_dict_resumes_without_it():
    keys = {"env.id": "CartPole-v1", "steps": 10, "eval.episodes": 0, "engine": "eager", "init_from": TENSORS}
    argmax.train(None, keys | PLAIN, "run", progress=False)
    assert argmax.resume("run", {"steps": 20}, progress=False).agent.steps == 20
    with pytest.raises(ArgmaxError, match="was given a state_dict in Python"):
        argmax.train("run/config.yaml", None, "again", progress=False)


def test_a_state_dict_is_no_policy():
    with pytest.raises(ArgmaxError, match="start a run from it, with init_from"):
        argmax.load(FIXTURES / "checkpoint.pt")
