"""A policy or a checkpoint has the attributes that its network had, and never loads as another function."""

import copy
import functools

import gymnasium
import numpy as np
import pytest

import argmax
from argmax import ArgmaxError, F, L, chainer
from argmax.agents import Head
from argmax.storage.policy_file import read_policy
from tests import toys
from tests.toys import X, small_agent, warnings_in
from tests.training.test_resume import assert_pieces_equal_whole

GAIN = 1.0


class Block(chainer.Chain):
    shift = 0.0

    def __init__(self, scale=1.0):
        super().__init__()
        self.scale = scale
        self.options = {"activation": F.relu, "powers": (1, 1)}
        self.latest = None
        with self.init_scope():
            self.first = L.Linear(None, 8)
            self.rest = chainer.Sequential(functools.partial(F.leaky_relu, slope=0.5), L.Linear(8, 2))

    def forward(self, x):
        h = self.options["activation"](self.first(x * self.scale + self.shift))
        return self.rest(h - 0.5) * self.options["powers"][1] * GAIN


class Blend(Head):
    atoms = 2

    def __init__(self):
        self.share = 0.9
        self.gains = np.ones(2, np.float32)

    def q(self, output):
        return output[:, :, 0] * self.share + output[:, :, 1] * float(self.gains[1])

    def td_loss(self, prediction, targets):
        return F.mean((prediction - targets) ** 2, axis=1)


def block_agent(**settings):
    return small_agent(network={"torso": f"{__name__}:Block", "whole": True}, engine="eager", **settings)


def reloaded(agent, **options):
    agent.save("policy.npz")
    return argmax.load("policy.npz", trust=True, **options)


def replace_first_function(link):
    link.rest[0] = functools.partial(F.elu, alpha=3.0)


@pytest.mark.parametrize(
    "edit",
    [
        lambda link: setattr(link, "scale", np.float32(-2)),
        lambda link: setattr(link, "shift", 3.0),
        lambda link: link.options.update(activation=F.tanh, powers=(1, -4)),
        replace_first_function,
    ],
)
def test_an_edited_attribute_survives_saving_copying_and_saving_again(edit, caplog):
    agent = block_agent()
    before = agent.q_values(X)
    edit(agent.network)
    agent.network.latest = np.zeros(3)  # a result that the link keeps, which is no part of the function
    expected = agent.q_values(X)
    assert abs(expected - before).max() > 0.1
    np.testing.assert_array_equal(reloaded(copy.deepcopy(reloaded(agent))).q_values(X), expected)
    assert not warnings_in(caplog)


def test_edits_to_a_head_and_to_a_built_in_layer_are_saved():
    head = Blend()
    agent = small_agent(network={"head": head, "hidden": [8]}, engine="eager")
    head.share = -1.0
    head.gains *= 5
    agent.network.torso_end.min_max = True
    np.testing.assert_array_equal(reloaded(agent).q_values(X), agent.q_values(X))


def test_code_that_replaced_a_part_is_named_and_has_to_be_passed_again(caplog):
    def edited(link):
        link.options["activation"] = lambda h: h * h
        return link

    agent = block_agent()
    edited(agent.network)
    with pytest.raises(ArgmaxError, match="network/options/activation had been replaced"):
        reloaded(agent)
    assert "network/options/activation" in warnings_in(caplog)[0]
    np.testing.assert_array_equal(reloaded(agent, network=edited(Block())).q_values(X), agent.q_values(X))


def test_a_built_in_layer_of_another_type_with_the_same_weights_is_refused():
    class Doubled(L.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    agent = small_agent(engine="eager")
    del agent.network.output
    with agent.network.init_scope():
        agent.network.output = Doubled(16, 2)
    with pytest.raises(ArgmaxError, match="network/output had been replaced"):
        reloaded(agent)


def test_a_link_takes_the_attributes_that_the_saved_one_was_made_with(caplog):
    link = Block(1.0001)  # too small a change for the fixed inputs to show
    link.shift = 1e-4
    agent = small_agent(network=link, engine="eager")
    loaded = reloaded(agent, network=Block())
    assert (loaded.network.scale, loaded.network.shift) == (1.0001, 1e-4)
    np.testing.assert_array_equal(reloaded(loaded, network=Block(1.1)).q_values(X), agent.q_values(X))
    assert "network/scale" in warnings_in(caplog)[0]


def test_other_code_is_refused_and_rounding_is_not(monkeypatch):
    agent = block_agent()
    agent.save("policy.npz")
    monkeypatch.setitem(globals(), "GAIN", 1 + 1e-6)  # as another CPU might round
    argmax.load("policy.npz", trust=True, overrides={"precision": "bf16"})
    monkeypatch.setitem(globals(), "GAIN", 1.1)
    with pytest.raises(ArgmaxError, match="other Q-values"):
        argmax.load("policy.npz", trust=True, overrides={"optimizer.lr": 0.1})


def test_a_frozen_normalizer_is_no_edit():
    agent = small_agent(network={"hidden": [4], "normalize": True, "freeze": ["normalizer"]}, engine="eager")
    assert not reloaded(agent, overrides={"network.freeze": []}).network.normalizer.is_frozen


def test_a_checkpoints_state_has_the_edits_of_both_networks():
    agent = block_agent()
    agent.network.scale = 0.5
    agent.core.networks.settle()
    agent.core.networks.target.scale = 0.25
    resumed = block_agent()
    resumed.core.set_state(agent.core.get_state())
    assert (resumed.network.scale, resumed.core.networks.target.scale) == (0.5, 0.25)


def anneal(nets):
    nets.online.torso.scale *= 0.9


ANNEALED = {
    "network.torso": f"{__name__}:Block",
    "agent.hooks": {"anneal": {"name": f"{__name__}:anneal", "every_updates": 5}},
    "engine": "eager",
}


@pytest.mark.slow
def test_a_run_resumes_and_is_saved_with_what_a_hook_has_annealed():
    assert_pieces_equal_whole([90, 130], **ANNEALED)
    run = toys.train("scored", steps=130, **ANNEALED, **{"eval.every": 40, "eval.episodes": 1})
    assert run.agent.network.torso.scale < 0.9
    for name in ("last", "best"):
        policy = read_policy(run.path / f"{name}.npz")
        scale = argmax.load(run.path / f"{name}.npz", trust=True).network.torso.scale
        assert scale == pytest.approx(0.9 ** (policy.notes["updates"] // 5))


class Capped(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.layer = L.Linear(4, 2)

    def forward(self, x):
        return self.layer(F.clip(x, -50.0 * GAIN, 50.0 * GAIN))


@pytest.mark.parametrize("bounds", [(0, 300), (-np.inf, np.inf)])
def test_a_change_that_shows_only_for_large_inputs_is_refused(bounds, monkeypatch):
    agent = small_agent(gymnasium.spaces.Box(*bounds, (4,)), network=Capped(), engine="eager")
    reloaded(agent, network=Capped())
    monkeypatch.setitem(globals(), "GAIN", 4.0)
    with pytest.raises(ArgmaxError, match="other Q-values"):
        argmax.load("policy.npz", network=Capped())


def test_bare_weights_name_the_edits_that_they_lack(caplog):
    agent = block_agent()
    argmax.export(agent, "plain.npz")
    agent.network.scale = 2.0
    argmax.export(agent, "edited.npz")
    (warning,) = warnings_in(caplog)
    assert "edited.npz has only the weights, and not the changes to network/scale" in warning


def test_a_subclass_gets_its_plain_attributes_back_and_is_told_of_the_others(caplog):
    class Tilted(argmax.agents.DQN):
        def q_values(self, observations):
            return super().q_values(observations) * self.gamma + self.tilt["by"]

    agent = Tilted(toys.VECTORS, toys.TWO_ACTIONS, engine="eager")
    agent.gamma = 3
    agent.tilt = {"by": np.array([0.0, 7.0])}
    agent.helper = object()
    np.testing.assert_array_equal(reloaded(agent, cls=Tilted).q_values(X), agent.q_values(X))
    saving, loading = warnings_in(caplog)
    assert "Tilted.q_values" in saving
    assert "lacks its helper." in loading


def test_a_setting_that_is_assigned_to_an_agent_or_its_config_names_the_cure(caplog):
    agent = small_agent(engine="eager")
    for name in ("gamma", "gamma", "epsilon", "lr", "name", "notes"):
        setattr(agent, name, 0)
    keys = [warning.partition("reads ")[2].split()[0] for warning in warnings_in(caplog)]
    assert keys == ["agent.gamma", "exploration.start", "optimizer.lr"]
    with pytest.raises(ArgmaxError, match=r"'lr' cannot be set.*overrides"):
        agent.config.optimizer.lr = 0
