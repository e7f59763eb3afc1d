"""`init_from` with a `state_dict`, and a built-in network."""

import numpy as np
import pytest
from safetensors.numpy import save_file

import argmax
from argmax import ArgmaxError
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


@pytest.mark.parametrize("source", [lambda: FIXTURES / "checkpoint.pt", lambda: in_safetensors(TENSORS)])
def test_a_state_dict_fills_both_networks(source):
    agent = started(source(), **PLAIN)
    expected = X
    for layer in "024":
        expected = expected @ TENSORS[f"{layer}.weight"].T + TENSORS[f"{layer}.bias"]
        expected = expected if layer == "4" else np.maximum(expected, 0)
    np.testing.assert_allclose(agent.q_values(X), expected, atol=1e-6)
    toys.assert_same(toys.get_weights(agent.core.networks.target), toys.weights_of(agent))


def test_another_network_is_refused_with_the_keys_that_fit():
    for keys in ({}, PLAIN | {"network.dueling": True}, PLAIN | {"network.hidden": [4]}):
        with pytest.raises(ArgmaxError, match=r"'network\.hidden=\[4, 4\]' network\.dueling=false"):
            started(FIXTURES / "checkpoint.pt", **keys)


def test_layers_of_one_shape_are_refused_unless_their_names_give_their_order():
    with pytest.raises(ArgmaxError, match="does not say which comes first"):
        started(in_safetensors({f"fc{name}": array for name, array in TENSORS.items()}), **PLAIN)


def test_a_state_dict_is_no_policy():
    with pytest.raises(ArgmaxError, match="start a run from it, with init_from"):
        argmax.load(FIXTURES / "checkpoint.pt")
