"""`init_from` with what PyTorch itself saves."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import argmax
from argmax import ArgmaxError
from argmax.converting.tensors import read_tensors
from argmax.files import as_path
from tests import toys

X = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))


class Network(nn.Module):
    """Its two square layers are declared in the other order than they run in."""

    def __init__(self):
        super().__init__()
        self.second = nn.Linear(4, 4)
        self.first = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1d(4)
        self.output = nn.Linear(4, 2)
        self.register_buffer("floor", torch.tensor([-torch.inf, 0, 0, -torch.inf]))
        self.register_buffer("gain", torch.tensor([1.0, 2, 3, 4]), persistent=False)

    def forward(self, x):
        return self.output(torch.maximum(self.second(self.norm(self.first(x * self.gain)).tanh()), self.floor))


def trained():
    torch.manual_seed(1)
    module = Network()
    module(X)  # which moves the running statistics
    return module.eval()


def started(source, **keys):
    run = {"env.id": "CartPole-v1", "steps": 0, "eval.episodes": 0, "engine": "eager", "init_from": source}
    return argmax.train(None, run | keys, progress=False).agent


def saved(contents, **options):
    torch.save(contents, "weights.pth", **options)
    return "weights.pth"


SOURCES = {
    "an object": lambda module: module.state_dict(),
    "a module": lambda module: module,
    "a checkpoint": lambda module: saved({"model": module.state_dict(), "adam": {"state": {0: {"step": X}}}}),
    "the old format": lambda module: saved(module.state_dict(), _use_new_zipfile_serialization=False),
    "DataParallel": lambda module: saved(nn.DataParallel(module).state_dict()),
    "safetensors": lambda module: save_file(module.state_dict(), "weights.safetensors") or "weights.safetensors",
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_module_takes_a_state_dict_by_its_own_names(source, caplog):
    module = trained()
    agent = started(SOURCES[source](module), network={"torso": Network, "whole": True})
    np.testing.assert_allclose(agent.q_values(X.numpy()), module(X).detach(), atol=1e-5)
    toys.assert_same(toys.get_weights(agent.core.networks.target), toys.weights_of(agent))
    assert "init_from" not in caplog.text


def test_a_modules_export_comes_back():
    keys = {"network": {"torso": Network, "whole": True}}
    first = started(trained(), **keys)
    argmax.export(first, "export.safetensors")
    toys.assert_same(toys.weights_of(started("export.safetensors", **keys)), toys.weights_of(first))


def test_a_torso_takes_its_own_state_dict_and_the_layers_after_it_are_new():
    module = nn.Sequential(nn.Linear(4, 8), nn.Tanh())
    agent = started(module.state_dict(), network={"torso": lambda: nn.Sequential(nn.Linear(4, 8), nn.Tanh())})
    np.testing.assert_array_equal(agent.network.torso.state_dict()["0.weight"], module[0].weight.detach())


def test_another_modules_names_are_refused():
    with pytest.raises(ArgmaxError, match=r"the state_dict has \['weight', 'bias'\], and the network .*'second"):
        started(nn.Linear(4, 2), network={"torso": Network, "whole": True})


def test_views_parameters_and_every_width_of_float_are_read():
    tensors = {"view": X.T[1:, ::2], "parameter": nn.Parameter(X), "empty": X[:0], "one": torch.tensor(3), "on": X > 0}
    tensors |= {str(dtype): X.to(dtype) for dtype in (torch.float16, torch.bfloat16, torch.float64)}
    save_file({name: tensor.detach().clone().contiguous() for name, tensor in tensors.items()}, "all.safetensors")
    for path in (saved(tensors), "all.safetensors"):
        found = read_tensors(as_path(path))
        for name, tensor in tensors.items():
            np.testing.assert_array_equal(found[name], tensor.detach().float().numpy(), strict=False)
            assert found[name].shape == tensor.shape


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (trained, "a whole object, whose code is never run"),
        (lambda: {"online": trained().state_dict(), "other": trained().state_dict()}, "several state_dicts"),
    ],
)
def test_a_file_without_one_state_dict_is_refused_with_the_cure(contents, message):
    with pytest.raises(ArgmaxError, match=rf"{message}.*torch\.save\(module\.state_dict"):
        started(saved(contents()))
