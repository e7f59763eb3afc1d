"""A PyTorch module as an agent's network: what it is given, how it learns, and what is refused."""

import copy
import io
import random

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import argmax
from argmax.agents import DQN, Rainbow
from argmax.engine.frontend.links import get_weights, run_link
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.networks.pytorch.translation import translate
from tests.project.test_docs import examples
from tests.pytorch.modules import floats, pixels
from tests.toys import TWO_ACTIONS, VECTORS, X, assert_same, fed, small_agent, train, warnings_in


class Applying(nn.Module):
    """A function of the observation, and then a linear layer."""

    def __init__(self, function, features=4):
        super().__init__()
        self.function = function
        self.output = nn.Linear(features, 2)

    def forward(self, x):
        return self.output(self.function(x).flatten(1))


class Mixed(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.frozen = nn.Sequential(nn.Linear(4, width), nn.BatchNorm1d(width)).requires_grad_(False).eval()
        self.params = nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.Dropout(0.5))  # a link's word
        self.again = self.params[0]
        self.output = nn.Linear(width, 2)

    def forward(self, x):
        return self.output(self.again(self.params(self.frozen(x))).relu())


def small():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))


def outputs(module, x=X):
    return module.eval()(torch.from_numpy(x)).detach().numpy()


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_a_module_learns_only_where_it_would_in_pytorch_and_gets_its_weights_back_on_request(caplog):
    module = Mixed()
    before = copy.deepcopy(module.state_dict())
    agent = small_agent(network=module, engine="compiled")
    assert_same(get_weights(agent.core.networks.target), get_weights(agent.network))
    fed(agent)
    assert all(torch.equal(before[name], x) for name, x in module.state_dict().items())
    assert (module.training, module.frozen.training) == (True, False)

    agent.write_weights(module)
    changed = {name.partition(".")[0] for name, x in module.state_dict().items() if not torch.equal(before[name], x)}
    assert changed == {"params", "again", "output"}
    assert module.params[1].running_mean.any()
    assert agent.network.count_params() == sum(x.numel() for x in module.parameters())
    np.testing.assert_allclose(agent.q_values(X), outputs(module), atol=1e-5)
    with argmax.chainer.using_config("train", True):
        first, second = (agent.network(X).array for _ in range(2))
    assert abs(first - second).max() > 0.01  # dropout

    agent.save(file := io.BytesIO())
    loaded = argmax.load(file, network=(other := Mixed()))
    np.testing.assert_allclose(loaded.q_values(X), outputs(other), atol=1e-5)
    np.testing.assert_array_equal(copy.deepcopy(agent).q_values(X), loaded.q_values(X))
    with pytest.raises(argmax.ArgmaxError, match=r"'again.bias' is \(8,\) in them and \(9,\) in it"):
        agent.write_weights(Mixed(9))
    assert not warnings_in(caplog)


def test_a_frozen_module_in_evaluation_mode_keeps_its_running_statistics():
    module = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8)).requires_grad_(False).eval()
    fed(small_agent(network={"torso": module}, engine="eager")).write_weights(module)
    assert not module[1].running_mean.any()


class Noting(nn.Linear):
    def get_extra_state(self):
        return {"version": 1}

    def set_extra_state(self, state):
        assert state == {"version": 1}


def test_weights_go_back_through_a_wrapper_and_beside_extra_state():
    module = Noting(4, 2)
    agent = fed(small_agent(network=nn.DataParallel(module), engine="eager"))
    agent.write_weights(nn.DataParallel(module))
    np.testing.assert_allclose(agent.q_values(X), outputs(module), atol=1e-5)


def test_a_module_that_computes_something_else_is_refused_and_keeps_its_weights():
    agent = small_agent(network=small(), engine="eager")
    other = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
    before = outputs(other)
    with pytest.raises(argmax.ArgmaxError, match="gives other outputs"):
        agent.write_weights(other)
    np.testing.assert_array_equal(outputs(other), before)
    agent.write_weights(rounding := small().bfloat16())
    np.testing.assert_allclose(outputs(rounding.float()), agent.q_values(X), atol=0.05)


def test_an_update_is_the_one_that_pytorch_makes():
    module = small()
    settings = {"batch_size": 1, "learning_starts": 1, "train_every": 1, "gamma": 0.9, "loss": "huber"}
    optimizer = {"name": "sgd", "lr": 0.1, "max_grad_norm": None}
    agent = DQN(VECTORS, TWO_ACTIONS, network=module, optimizer=optimizer, device="cpu", **settings)
    agent.observe(X[0], 1, 0.5, X[1], False, True)
    q = module(torch.from_numpy(X[:2]))
    nn.functional.huber_loss(q[0, 1], 0.5 + 0.9 * q[1].max().detach()).backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    assert agent.updates == 1
    np.testing.assert_allclose(agent.q_values(X), outputs(module), atol=1e-6)


def test_a_preset_adds_its_layers_after_a_module_and_says_so_if_that_gives_q_values(caplog):
    module = small()
    agent = Rainbow(VECTORS, TWO_ACTIONS, network=module, device="cpu")
    np.testing.assert_allclose(run_link(agent.network.torso, X).array, outputs(module), atol=1e-6)
    assert "new layers come after it" in warnings_in(caplog)[0]


def test_a_reset_draws_weights_as_widely_as_pytorch_does():
    settings = {"resets": {"every_updates": 2, "keep": 0.0, "until": 1000}, "train_every": 1, "engine": "eager"}
    module = nn.Sequential(nn.Linear(4, 400), nn.Linear(400, 2))
    nn.init.constant_(module[1].weight, 1.0)
    fed(small_agent(network=module, **settings), 41).write_weights(module)
    assert module[1].weight.std().item() == pytest.approx(nn.Linear(400, 2).weight.std().item(), rel=0.1)


class Tiles(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(256, 2)

    def forward(self, x):
        return self.table(x.long()).sum((1, 2))


class Shifted(nn.Module):
    """Looks numbers up in a table of eight rows, the first of which is for `start`."""

    def __init__(self, start):
        super().__init__()
        self.start = start
        self.table = nn.Embedding(8, 2)

    def forward(self, x):
        return (self.table(x.long() - self.start) if self.start else self.table.weight[x.long()]).sum((1, 2))


@pytest.mark.parametrize(("start", "dtype"), [(100_000, np.int64), (0, np.uint8)])
def test_a_table_that_fits_only_the_spaces_numbers_is_compiled_and_exported(start, dtype):
    module = Shifted(start)
    x = (start + np.arange(8).reshape(2, 2, 2)).astype(dtype)
    before = outputs(module, x)
    agent = small_agent(spaces.Box(start, start + 7, (2, 2), dtype), network=module.train(), engine="compiled")
    for step in range(60):
        agent.observe(x[step % 2], 0, 1.0, x[1 - step % 2], step % 5 == 4, False)
    agent.write_weights(module)
    expected = outputs(module, x)
    assert abs(expected - before).max() > 1e-4
    np.testing.assert_allclose(agent.q_values(x), expected, atol=1e-5)
    argmax.export(agent, "policy.pt2")
    np.testing.assert_allclose(torch.export.load("policy.pt2").module()(torch.from_numpy(x)), expected, atol=1e-5)


def as_tensor(batch):
    return torch.as_tensor(np.array(batch))


PAIR = spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiBinary(3)])
MASKED = spaces.Dict(board=floats(2, 2), action_mask=spaces.MultiBinary(2))
# A space, a module, and what that module is written to be given for a list of observations.
INPUTS = {
    "bytes that it centres": (pixels(2, 2), lambda: Applying(lambda x: (x.float() - 128) / 128), as_tensor),
    "bytes that it only shifts": (pixels(2, 2), lambda: Applying(lambda x: (x.float() - 128) / 16), as_tensor),
    "bytes that it makes grey": (
        pixels(2, 2, 3),
        lambda: Applying(lambda x: (x * torch.tensor([0.3, 0.6, 0.1])).sum(3) / 255),
        as_tensor,
    ),
    "scaled pixels that it rounds": (
        pixels(2, 2),
        lambda: Applying(lambda x: (x * 255).round() / 255),
        lambda batch: as_tensor(batch) / 255,
    ),
    "bytes as codes": (pixels(8, 8), Tiles, as_tensor),
    "a one-hot vector": (spaces.Discrete(4), small, lambda batch: torch.eye(4)[as_tensor(batch)]),
    "a tuple": (
        PAIR,
        lambda: Applying(lambda x: torch.cat([x[0][:, None], x[1]], 1)),
        lambda batch: [as_tensor(part).float() for part in zip(*batch, strict=True)],
    ),
    "a dictionary without its mask": (
        MASKED,
        lambda: Applying(lambda x: torch.cat(list(x.values()))),
        lambda batch: {"board": as_tensor([one["board"] for one in batch])},
    ),
    "channels first for lazy layers": (
        floats(5, 5, 2),
        lambda: nn.Sequential(nn.LazyConv2d(3, 2), nn.Flatten(), nn.LazyLinear(2)),
        lambda batch: as_tensor(batch).permute(0, 3, 1, 2),
    ),
}


@pytest.mark.parametrize("name", INPUTS)
def test_a_module_is_given_what_it_is_written_for(name):
    space, make, argument = INPUTS[name]
    module = make()
    space.seed(0)
    observations = [space.sample() for _ in range(5)]
    agent = small_agent(space, network=module, engine="eager")
    agent.write_weights(other := make())
    for one in (module, other):
        np.testing.assert_allclose(agent.q_values(observations), one(argument(observations)).detach(), atol=1e-5)


def test_whole_numbers_are_divided_exactly():
    module = Applying(lambda x: torch.cat([x // 41, x % 41], 1).float(), 2)
    multiples = 41 * np.arange(16)[:, None]  # in float32, 41 * (1 / 41) is less than 1
    agent = small_agent(spaces.Box(0, 999, (1,), np.int64), network=module, engine="compiled")
    np.testing.assert_allclose(agent.q_values(multiples), outputs(module, multiples), atol=1e-5)


def test_numbers_in_a_narrow_range_reach_a_module_with_no_offset():
    module = Applying(lambda x: x - 48.85, 1)
    agent = small_agent(spaces.Box(48.85, 48.86, (1,), np.float64), network=module, engine="eager")
    latitude = np.array([48.855])
    agent.observe(latitude, 0, 0.0, latitude, False, False)
    np.testing.assert_allclose(agent.q_values([latitude]), outputs(module, np.float32([latitude])), atol=1e-5)


def test_a_division_by_255_is_folded_into_the_scaling_of_pixels():
    link = translate(Applying(lambda x: x.float() / 255), ObservationEncoding(pixels(2, 2)))
    assert {node.operator for node in link.graph.nodes} == {"alias", "reshape", "linear"}


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 1

    @staticmethod
    def backward(context, gradient):
        return -gradient


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total += x.detach().sum(0)
        return x


class Noisy(nn.Linear):
    def reset_noise(self):
        pass


class WarmingUp(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) * (1 if self.calls < 1000 else 2)


def sorting(x):
    return x.sort(dim=1).values


def branching(x):
    return x if x.sum() > 0 else -x


REFUSED = {
    rf"operator sort.*line {sorting.__code__.co_firstlineno + 1}: `return x.sort": lambda: Applying(sorting),
    r"operator threshold.*the layer '1' \(Threshold\)": lambda: nn.Sequential(nn.Linear(4, 2), nn.Threshold(0, 1)),
    rf"line {branching.__code__.co_firstlineno + 1}\), since it takes a number out": lambda: Applying(branching),
    "layer 'function' .*a dilation is not covered": lambda: Applying(nn.MaxPool1d(2, 1, dilation=2), 2),
    "depends on the size of the batch": lambda: Applying(lambda x: torch.stack(list(x))),
    "other outputs": lambda: Applying(lambda x: x * 2 if len(x) == 1 else x),
    "'0.weight' another gradient": lambda: nn.Sequential(nn.Linear(4, 4), Applying(Reversed.apply)),
    "changes one of its own tensors": lambda: Applying(Counting()),
    "depends on the rest of the batch": lambda: Applying(lambda x: x / x.abs().max()),
    "batch_first=True": lambda: nn.Sequential(nn.Unflatten(1, (1, 4)), Applying(nn.TransformerEncoderLayer(4, 1, 4))),
    "whole numbers above 16,777,216": lambda: Applying(lambda x: (x.long() * 100_000_007 % 7).float()),
    "layer '1' has momentum=None": lambda: nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2, momentum=None)),
    "changes its attribute '0.calls'": lambda: nn.Sequential(WarmingUp()),
    "Python's random numbers": lambda: Applying(lambda x: x if random.random() < 0.9999 else -x),
    "NumPy's random numbers": lambda: Applying(lambda x: x + np.random.randn()),  # noqa: NPY002
    "never get new noise": lambda: Noisy(4, 2),
    "should return one tensor": lambda: nn.LSTM(4, 2),
    r"failed on float32 \(batch, 4\) \(test_modules_as_networks.py": lambda: Applying(nn.Identity(), 5),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_translated_is_named(message, capfd):
    with pytest.raises(argmax.ArgmaxError, match=message):
        small_agent(network=REFUSED[message]())
    assert capfd.readouterr() == ("", "")


def test_a_normalizer_is_refused_before_an_embedding():
    with pytest.raises(argmax.ArgmaxError, match="would spoil the whole numbers"):
        small_agent(spaces.Box(0, 9, (2, 2), np.int64), network={"torso": Tiles(), "normalize": True})


def test_a_starting_point_leaves_a_trained_modules_values_as_they_are():
    module = small()
    keys = {"env.id": "CartPole-v1", "network.torso": module, "network.whole": True, "optimizer.lr": 1e-12}
    short = {"steps": 200, "agent.learning_starts": 100, "eval.episodes": 0, "device": "cpu", "engine": "eager"}
    agent = argmax.train(None, keys | short, "run", progress=False).agent
    assert agent.updates > 10
    np.testing.assert_allclose(agent.q_values(X), outputs(module), atol=1e-4)


def test_a_named_module_is_seeded_by_the_config_and_its_run_resumes_with_no_trust():
    keys = {"network__torso": f"{__name__}:Mixed", "network__kwargs": {"width": 6}, "network__whole": True}
    keys |= {"network__hidden": None, "engine": "eager", "eval__episodes": 0, "optimizer__lr_end": None}
    whole = train("whole", **keys, steps=200).agent
    train("parts", **keys, steps=100)
    resumed = argmax.resume("parts", {"steps": 200}, progress=False).agent
    assert whole.updates > 0
    assert_same(get_weights(resumed.network), get_weights(whole.network))


def test_the_examples_on_the_page_run():
    exec(examples("pytorch.md")[0], page := {"__name__": "example"})
    observations = torch.from_numpy(X)
    np.testing.assert_allclose(page["agent"].q_values(X), page["module"](observations).detach(), atol=1e-5)
