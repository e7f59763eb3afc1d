"""Layers and arrays that a link holds outside `init_scope` learn and are saved like any others."""

import types

import numpy as np
import pytest

import argmax
from argmax import F, L, chainer
from argmax.engine.frontend.links import get_weights, set_weights
from tests.toys import fed, small_agent, weights_of

X = np.random.default_rng(0).standard_normal((5, 4), np.float32)
KEEPERS = {  # how to keep a part, how to find it again, and its path
    "attribute": (lambda part: part, lambda kept: kept, ""),
    "list in a dict": (lambda part: {"a": [part]}, lambda kept: kept["a"][0], "/a/0"),
    "object": (lambda part: types.SimpleNamespace(part=part), lambda kept: kept.part, "/part"),
}


def loose(base, keeper, seed):
    keep, find, _ = KEEPERS[keeper]
    random = np.random.default_rng(seed)

    class Loose(base):
        def __init__(self):
            super().__init__()
            self.mixing = keep(random.standard_normal((4, 4), np.float32))
            self.layer = keep(L.Linear(4, 2, initialW=random.standard_normal((2, 4))))
            self.bias = keep(chainer.Parameter(np.zeros(2, np.float32)))

        def forward(self, x):
            return find(self.layer)(F.matmul(x, find(self.mixing))) + find(self.bias)

    return Loose()


@pytest.mark.parametrize(
    ("base", "keeper"), [*((chainer.Chain, name) for name in KEEPERS), (chainer.Link, "attribute")]
)
def test_they_learn_and_load_again(base, keeper, caplog):
    path = KEEPERS[keeper][2]
    agent = small_agent(network=loose(base, keeper, 0), engine="compiled")
    before = weights_of(agent)
    moved = {key for key, array in weights_of(fed(agent)).items() if (array != before[key]).any()}
    assert moved == {f"layer{path}/W", f"layer{path}/b", f"bias{path}"}
    agent.save("policy.npz")
    loaded = argmax.load("policy.npz", network=loose(base, keeper, 1))
    np.testing.assert_array_equal(loaded.q_values(X), agent.q_values(X))
    np.testing.assert_allclose(loaded.core.networks.target(X).array, agent.q_values(X), atol=1e-5)
    assert not caplog.text


def test_weights_that_were_saved_without_them_still_load(caplog):
    link = small_agent(network=loose(chainer.Chain, "attribute", 0)).network
    before = get_weights(link)
    set_weights(link, {"bias": np.ones(2, np.float32)})
    assert link.bias.array.tolist() == [1, 1]
    np.testing.assert_array_equal(link.layer.W.array, before["layer/W"])
    assert "No weights were saved for layer," in caplog.text


def test_a_layer_that_is_put_into_a_list_later_learns():
    agent = fed(small_agent(network=loose(chainer.Chain, "list in a dict", 0), engine="compiled"))
    layer = L.Linear(4, 2, initialW=0)
    agent.network.layer["a"][0] = layer
    saved = weights_of(fed(agent))["layer/a/0/W"]
    assert saved.any()
    np.testing.assert_array_equal(saved, layer.W.array)


def test_a_checkpoint_that_was_saved_without_them_still_resumes():
    def without_layer(entries):
        return {key: value for key, value in entries.items() if "layer/" not in key}

    state = fed(small_agent(network=loose(chainer.Chain, "attribute", 0))).core.networks.get_state()
    state |= {key: without_layer(state[key]) for key in ("online", "target", "moments", "ages")}
    agent = small_agent(network=loose(chainer.Chain, "attribute", 0))
    agent.core.networks.set_state(state)
    np.testing.assert_array_equal(weights_of(agent)["bias"], state["online"]["link/bias"])
