"""A policy that came from a PyTorch module is data: it needs neither PyTorch nor trust, and its graph is checked."""

import dataclasses
import json
import sys
from pathlib import Path

import numpy as np
import pytest

import argmax
from argmax.storage.policy_file import read_policy, write_policy
from tests.toys import assert_same, fed, weights_of

# A transformer layer with a causal mask, a frozen layer and a batch normalization. PyTorch computed `expected.json`.
FIXTURES = Path(__file__).parent.parent / "fixtures/graph-format-1"
POLICY = FIXTURES / "policy.npz"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
SHORT = {"env.id": "CartPole-v1", "init_from": str(POLICY), "device": "cpu", "engine": "eager", "eval.episodes": 0}
X = {"value": 0}


@pytest.fixture(autouse=True)
def _without_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


def assert_acts_as_pytorch_did(agent):
    np.testing.assert_allclose(agent.q_values(EXPECTED["observations"]), EXPECTED["q_values"], atol=1e-5)


def test_the_policy_gives_the_modules_q_values_and_goes_on_learning_but_in_its_frozen_layer(device):
    overrides = {"engine": "compiled", "agent.batch_size": 4, "agent.learning_starts": 6}
    agent = argmax.load(POLICY, device, overrides=overrides)
    assert_acts_as_pytorch_did(agent)
    before = weights_of(agent)
    changed = {path for path, x in weights_of(fed(agent, 8)).items() if not np.array_equal(x, before[path])}
    assert {"torso/encoder/self_attn/in_proj_weight", "torso/norm/running_var"} <= changed
    assert "torso/embed/weight" not in changed


def test_a_run_takes_the_network_from_init_from_and_resumes_with_no_trust():
    assert_acts_as_pytorch_did(argmax.train(None, SHORT | {"steps": 8}, "run", progress=False).agent)
    assert_acts_as_pytorch_did(argmax.resume("run", {"steps": 16}, progress=False).agent)


def test_init_layers_draws_the_other_layers_anew_and_keeps_the_constants():
    ours = weights_of(argmax.train(None, SHORT | {"steps": 8, "init_layers": "torso/encoder"}, progress=False).agent)
    theirs = read_policy(POLICY).weights
    assert 0 < abs(ours["torso/output/weight"]).max() <= 1 / 4  # PyTorch's bound for 16 inputs
    assert not np.array_equal(ours["torso/output/weight"], theirs["torso/output/weight"])
    kept = [path for path in theirs if path.startswith(("torso/encoder", "torso/mask", "torso/_constants"))]
    assert_same({path: ours[path] for path in kept}, {path: theirs[path] for path in kept})


def test_network_freeze_also_holds_the_running_statistics():
    overrides = {"engine": "eager", "agent.learning_starts": 6, "network.freeze": "torso/norm"}
    agent = fed(argmax.load(POLICY, "cpu", overrides=overrides), 8)
    assert agent.updates
    assert_same(weights_of(agent)["torso/norm/running_var"], read_policy(POLICY).weights["torso/norm/running_var"])


def test_a_config_with_a_graph_and_no_weights_asks_for_the_module():
    network = read_policy(POLICY).config["network"]
    with pytest.raises(argmax.ArgmaxError, match="was passed as an object"):
        argmax.train({"env": "CartPole-v1", "network": network}, progress=False)


def steps(*nodes):
    return {"nodes": [[operator, arguments, {}] for operator, *arguments in nodes], "training": []}


LONG = ("zeros", [2**15])
CHANGES = {
    "no operator 'eval'": steps(("eval", "1")),
    "has the argument {'value': 1}": steps(("relu", {"value": 1})),
    "has the argument {'tensor': 99}": steps(("relu", {"tensor": 99})),
    "has the argument 1000000000000": steps(("zeros", [10**12])),
    "pow takes a tensor and numbers": steps(("pow", 2**25, 2**25)),
    "fails at step 1, reshape": steps(("reshape", X, [3, 3])),
    "is not one tensor": steps(("unbind", X), ("mul", {"value": 1}, 2**25)),
    "a row for each observation": steps(("sum", X)),
    "add: a result may have": steps(LONG, ("reshape", {"value": 1}, [-1, 1]), ("add", {"value": 1}, {"value": 2})),
    "einsum: a result may have": steps(LONG, ("einsum", "...i,j->...ij", [{"value": 1}] * 2)),
    "index: a result may have": steps(
        LONG, ("reshape", {"value": 1}, [1, -1]), ("index", {"value": 2}, [{"value": 1}])
    ),
    "repeat: a pass may have": steps(("repeat", X, [2**20, 2**20])),
    "pool1d: a result may have": steps(("zeros", [1, 1, 2**20]), ("avg_pool1d", {"value": 1}, [2**19], [1])),
    "at most 10000 items": steps(*[("relu", X)] * 10_001),
    "the limit is 2,000,000": {"tensors": [{"path": "a" * 2_000_000, "shape": [1]}]},
    "do not fit the network": steps(("relu", X)) | {"tensors": [{"path": "a", "shape": [10**6, 10**6]}]},
    "the name '__class__'": steps(("relu", X)) | {"tensors": [{"path": "__class__/a", "shape": [1]}]},
    r"takes observations of shape \(5,\)": {"input_shape": [5]},
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_graph_that_is_damaged_or_past_a_limit_is_refused(message):
    policy = read_policy(POLICY)
    network = policy.config["network"]
    network = network | {"graph": json.dumps(json.loads(network["graph"]) | CHANGES[message])}
    write_policy(Path("changed.npz"), dataclasses.replace(policy, config=policy.config | {"network": network}))
    with pytest.raises(argmax.ArgmaxError, match=message):
        argmax.load("changed.npz", "cpu")
