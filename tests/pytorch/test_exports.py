"""Policies as `.pt2` programs and as safetensors, loaded by PyTorch itself."""

import json
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.torch
import torch
from gymnasium import spaces
from torch import nn
from torch.utils import _pytree as pytree  # noqa: PLC2701

import argmax
from argmax import F, L, chainer
from argmax.agents.settings.presets import PRESETS
from argmax.exporting import torch_writer
from argmax.exporting.graph.model import Model
from argmax.exporting.graph.operators import OPERATORS
from tests.exporting import cases
from tests.project.test_docs import examples
from tests.pytorch.modules import ACTION_SPACE, CASES
from tests.toys import X, small_agent


def module_of(agent, **options):
    argmax.export(agent, "policy.pt2", **options)
    return torch.export.load("policy.pt2").module()


def called(module, *arguments):
    """The module's outputs as arrays, for arguments that are arrays."""
    return pytree.tree_map(torch.Tensor.numpy, module(*pytree.tree_map(torch.tensor, arguments)))


def test_pytorch_has_every_operator():
    assert set(torch_writer.WRITERS) == OPERATORS


@pytest.mark.parametrize("name", PRESETS)
def test_every_presets_policy_gives_its_q_values_at_any_batch_size(name):
    agent, x = cases.agent_of_preset(name)
    module = module_of(agent)
    size = agent.core.policy.state_size
    for batch in (x[:1], x):
        found = called(module, batch, np.zeros((len(batch), size), np.float32))[0] if size else called(module, batch)
        np.testing.assert_allclose(found, agent.q_values(batch), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_a_translated_module_gives_its_own_q_values_from_each_format(name):
    case = CASES[name]
    original = case.module().eval()
    agent = small_agent(case.space, ACTION_SPACE, network=original, engine="eager")
    program = module_of(agent)
    argmax.export(agent, "policy.onnx")
    argmax.export(agent, "policy.safetensors")
    session = onnxruntime.InferenceSession("policy.onnx")
    another = case.module(seed=1).eval()
    another.load_state_dict(safetensors.torch.load_file("policy.safetensors"))
    for observations in (case.observations(1), case.observations(5)):
        batch = cases.batch_of(case.space, observations)
        with torch.no_grad():
            expected, reloaded = (module(case.argument(observations)) for module in (original, another))
        for found in (called(program, batch), session.run(None, cases.by_name(batch))[0], reloaded):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("is_varying", [lambda at: True, lambda at: at == 0])
def test_pytorch_computes_each_function_of_observations_and_of_weights(is_varying):
    agent = cases.agent_showing(list(cases.FUNCTIONS), is_varying)
    module = torch_writer.GraphModule(Model(agent.core.policy, with_actions=False, has_text=False))
    np.testing.assert_allclose(called(module, X[:2]), agent.q_values(X[:2]), rtol=1e-4, atol=1e-4)


def test_a_program_moves_to_another_device_and_has_no_paths_of_this_machine():
    module = module_of(small_agent(spaces.Box(0, 9, (4,), np.float64), network=cases.graph_network(), engine="eager"))
    assert module.to("meta")(torch.zeros((7, 4), device="meta")).shape == (7, 2)
    with zipfile.ZipFile("policy.pt2") as archive:
        contents = b"".join(map(archive.read, archive.namelist()))
    assert bytes(Path(argmax.__file__).parent) not in contents
    assert bytes(Path(torch.__file__).parent) not in contents


def test_a_dict_is_taken_as_it_is_nested_and_a_memory_gives_its_next_state():
    space = spaces.Dict(
        {"b.c": spaces.Box(0, 1, (2,)), "a": spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,))])}
    )
    agent = small_agent(space, name="drqn", network={"hidden": [8], "memory_size": 4}, engine="eager")
    module = module_of(agent)
    state = np.zeros((1, agent.core.policy.state_size), np.float32)
    space.seed(0)
    for _ in range(3):
        observation = space.sample()
        q, state = called(module, cases.batch_of(space, [observation]), state)
        np.testing.assert_allclose(q, agent.q_values([observation]), atol=1e-5)
        agent.act(observation)


def test_the_parts_of_a_flat_dict_are_found_by_their_keys_in_any_order():
    agent = small_agent(spaces.Dict(a=spaces.Box(-9, 9, (2,)), b=spaces.Box(-9, 9, (2,))), engine="eager")
    batch = {"b": X[:3, :2], "a": X[:3, 2:]}
    np.testing.assert_allclose(called(module_of(agent), batch), agent.q_values(batch), atol=1e-5)


@pytest.mark.parametrize("name", ["Discrete", "Dict"])
def test_the_actions_are_the_agents_under_masks_and_ties(name):
    agent, masks = cases.masked_agent(name)
    expected = cases.by_name(cases.actions_of(agent, X, masks))
    found = cases.by_name(called(module_of(agent, actions=True), X, masks)[1])
    assert found.keys() == expected.keys()
    for key, actions in expected.items():
        np.testing.assert_array_equal(found[key], actions, strict=True)


def test_categories_and_named_actions_are_numbers_which_the_metadata_explains():
    table = pd.DataFrame({"x": X[:6, 0], "port": ["Oslo", "Kiel"] * 3, "a": ["buy", "hold", "sell"] * 2, "r": 1.0})
    columns = {"observation": ["x", "port"], "action": "a", "reward": "r", "terminated": "r"}
    settings = {"demos.path": table, "demos.columns": columns, "demos.pretrain_updates": 0, "engine": "eager"}
    agent = argmax.train("offline.yaml", settings, progress=False).agent
    argmax.export(agent, "policy.pt2", actions=True)
    files = {"argmax.json": ""}
    module = torch.export.load("policy.pt2", extra_files=files).module()
    about = json.loads(files["argmax.json"])
    ports = [*about["observation_space"]["fields"][1]["categories"], "Riga"]
    q, actions = called(module, {"x": X[:3, 0], "port": np.array([0, 1, -1])})
    rows = [{"x": x, "port": port} for x, port in zip(X[:3, 0], ports, strict=True)]
    np.testing.assert_allclose(q, agent.q_values(rows), atol=1e-5)
    assert [about["actions"][at] for at in actions] == list(map(agent.act, rows))


class InChainer(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.conv = L.Convolution2D(2, 3, (2, 3))
            self.norm = L.BatchNormalization(3, eps=1e-5, initial_gamma=2, initial_avg_mean=0.3, initial_avg_var=4)
            self.layers = chainer.ChainList(L.Linear(18, 20), L.LayerNormalization(20, 1e-5), L.Linear(20, 2))

    def forward(self, x):
        return self.layers[2](self.layers[1](self.layers[0](F.relu(self.norm(self.conv(x))))))


def test_the_same_layers_in_pytorch_load_the_safetensors_under_their_own_names():
    agent = small_agent(spaces.Box(-1, 1, (2, 4, 4)), network=InChainer())
    argmax.export(agent, "weights.safetensors")
    layers = nn.Sequential(nn.Linear(18, 20), nn.LayerNorm(20), nn.Linear(20, 2))
    theirs = nn.ModuleDict({"conv": nn.Conv2d(2, 3, (2, 3)), "norm": nn.BatchNorm2d(3), "layers": layers}).eval()
    theirs.load_state_dict(safetensors.torch.load_file("weights.safetensors"))
    x = X.reshape(-1, 2, 4, 4)
    found = layers(theirs.norm(theirs.conv(torch.tensor(x))).relu().flatten(1))
    np.testing.assert_allclose(found.detach(), agent.q_values(x), atol=1e-5)


@pytest.mark.parametrize("whole", [True, False])
def test_a_modules_safetensors_start_a_run_with_the_layers_around_it(whole):
    network = {"torso": nn.Sequential(nn.Linear(4, 2)), "whole": whole, "normalize": True}
    keys = {"env.id": "CartPole-v1", "agent.learning_starts": 30, "eval.episodes": 0, "engine": "eager"}
    keys |= {"network": network}
    first = argmax.train(None, keys | {"steps": 60}, progress=False).agent
    argmax.export(first, "weights.safetensors")
    second = argmax.train(None, keys | {"steps": 0, "init_from": "weights.safetensors"}, progress=False).agent
    np.testing.assert_array_equal(second.q_values(X), first.q_values(X))


def test_the_manuals_example_runs():
    exec(examples("exporting.md")[1], page := {})
    expected = argmax.load("pretrained:cartpole").q_values(np.zeros((32, 4)))
    np.testing.assert_allclose(page["q_values"], expected, rtol=1e-5)
