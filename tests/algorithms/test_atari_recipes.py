"""The papers' Atari recipes as wholes: their sizes, their updates, and their parts on other agents."""

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import argmax
from argmax.agents import BBF, BTR
from argmax.agents.builder import with_resolved_network
from argmax.agents.preset_agents import build_agent
from argmax.config.loading import load_config
from argmax.plugs.resolver import PlugResolver
from tests import toys
from tests.toys import assert_same
from tests.training.test_resume import assert_pieces_equal_whole, state_of

SCREENS = spaces.Box(0, 255, (4, 84, 84), np.uint8)
ACTIONS = 6
RECIPES = ("der", "drq", "spr", "bbf", "btr")


def layer(inputs, outputs, window=1):
    return inputs * outputs * window**2 + outputs


def impala(narrow, wide):
    stages = ((4, narrow), (narrow, wide), (wide, wide))
    return sum(layer(inputs, outputs, 3) + 4 * layer(outputs, outputs, 3) for inputs, outputs in stages)


def heads(hidden, atoms):
    return layer(hidden, ACTIONS * atoms) + layer(hidden, atoms)


def predicting(channels, hidden):
    return layer(channels + ACTIONS, channels, 3) + layer(channels, channels, 3) + layer(hidden, hidden)


NATURE = layer(4, 32, 8) + layer(32, 64, 4) + layer(64, 64, 3)
UNPADDED = 64 * 7 * 7
PADDED = 64 * 11 * 11
# Counted from the layers of each source's network. A noisy layer has twice the parameters. Where ours differs, the
# second number is by how much.
IN_SOURCES = {
    "papers/prioritized": (NATURE + layer(UNPADDED, 512) + 512 * ACTIONS + 1, ACTIONS - 1),  # its one shared bias
    "papers/dueling": (NATURE + 2 * layer(UNPADDED, 512) + heads(512, 1), 0),
    "papers/dqfd": (NATURE + 2 * layer(UNPADDED, 512) + heads(512, 1), 0),
    "papers/c51": (NATURE + layer(UNPADDED, 512) + layer(512, ACTIONS * 51), 0),
    "papers/qr_dqn": (NATURE + layer(UNPADDED, 512) + layer(512, ACTIONS * 200), 0),
    "papers/iqn": (NATURE + layer(64, UNPADDED) + layer(UNPADDED, 512) + layer(512, ACTIONS), 0),
    # The Zoo's last layers have only the biases' noise, and not their means.
    "papers/rainbow": (NATURE + 4 * layer(UNPADDED, 512) + 2 * heads(512, 51) - 7 * 51, 7 * 51),
    "papers/munchausen": (NATURE + layer(PADDED, 512) + layer(512, ACTIONS), 0),
    "der": (NATURE + 2 * layer(PADDED, 512) + 2 * heads(512, 51), 0),
    "drq": (NATURE + layer(PADDED, 512) + heads(512, 1), 0),
    "spr": (NATURE + 2 * layer(PADDED, 512) + 2 * heads(512, 51) + predicting(64, 512), 0),
    "bbf": (impala(64, 128) + layer(128 * 11 * 11, 2048) + heads(2048, 51) + predicting(128, 2048), 0),
    "btr": (impala(32, 64) + layer(64, 64 * 6 * 6) + 4 * layer(64 * 6 * 6, 512) + 2 * heads(512, 1), 0),
}


@pytest.mark.parametrize("name", IN_SOURCES)
def test_a_recipe_has_the_parameters_of_its_source(name):
    config = with_resolved_network(load_config(name, {"device": "cpu", "engine": "eager", "demos": None}), SCREENS)
    agent = build_agent(SCREENS, spaces.Discrete(ACTIONS), config, PlugResolver())
    _ = agent.core.builder.objective
    assert sum(parameter.size for parameter in agent.core.networks.optimizer.parameters) == sum(IN_SOURCES[name])


@pytest.mark.parametrize("name", ["spr", "bbf", "btr"])
def test_a_preset_has_its_papers_network_on_atari_without_its_config(name):
    def network_of(*source):
        return with_resolved_network(load_config(*source), SCREENS).network

    paper = network_of(name, {"network.init": "usual"} if name == "btr" else {})  # only its config has PyTorch's
    assert network_of({"env": "ALE/Pong-v5", "agent": name}) == paper
    assert network_of("drq", {"agent": name}) == paper.model_copy(update={"padded": True})  # which drq.yaml sets
    assert network_of({"env": "ALE/Pong-v5", "agent": name, "network": {"width": 3}}).width == 3


@pytest.mark.parametrize("name", RECIPES)
def test_a_run_on_atari_with_no_config_starts_from_its_agents_recipe(name):
    keys = {"env": "ALE/Boxing-v5", "agent": name, "steps": 5000}
    assert load_config(None, keys) == load_config(name, keys)


def test_a_preset_makes_do_with_a_small_network_elsewhere():
    for kind in (BBF, BTR):
        assert kind(toys.VECTORS, toys.TWO_ACTIONS).config.network.hidden == [128, 128]


def tiny(name):
    """The keys of a small version of a recipe. Its actions are random, so that every engine sees the same steps."""
    network = {"torso": "minatar", "hidden": [8], "atoms": None if name == "drq" else 5}
    network |= {"btr": {"pool": 2, "separate_streams": True}, "spr": {"padded": True}}.get(name, {})
    agent = {"name": name, "learning_starts": 20, "train_every": 4, "batch_size": 4, **toys.SMALL_SIZES.get(name, {})}
    common = {"env.id": "tests.toys:small_images", "exploration.end": 1, "optimizer": {"lr": 0.01, "eps": 0.01}}
    return {"network": network, "agent": agent, **common, "eval.episodes": 0}


def learned(out, settings, **more):
    agent = toys.train(out, **{"steps": 56, **settings, **more}).agent
    assert agent.engine == more["engine"]
    return {key: agent.core.get_state()["engine"][key] for key in ("online", "target", "plugs")}


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_matches_eager_chainer(name, device):
    settings = tiny(name) | ({} if name in ("der", "btr") else {"agent.target_sync_every": "update"})
    ours = learned("ours", settings, engine="compiled", device=device)
    assert_same(ours, learned("plain", settings, engine="eager", device="cpu"), rtol=1e-3, atol=1e-4)


ALL_PARTS = {
    "agent": {"spr_weight": 1, "future_steps": 2, "random_shift": 1, "random_intensity": 0.1, "learning_starts": 20},
    "agent.resets": {"every_updates": 4, "until": 200},
    "agent.anneal": {"gamma": 0.5, "updates": 3},
    "network": {"hidden": [6, 6], "spectral_norm": True, "min_max": True, "dueling": True, "separate_streams": True},
    "optimizer": {"lr": 0.01, "eps": 0.01, "weight_decay": 0.1},
    "env.id": "tests.toys:small_images",
    "exploration.end": 1,
    "eval.episodes": 0,
}
OF_A_REPLAY = {"agent.anneal.n_step": 4, "agent.target_sync_every": "update", "agent.target_tau": 0.5}
OF_A_REPLAY |= {"agent.act_with_target": True}
OTHER_AGENTS = {
    "r2d2": {"agent.sequence_length": 2, "agent.burn_in": 1, "agent.n_step": 2, **OF_A_REPLAY},
    "pqn": {"agent.rollout": {"size": 16, "epochs": 2, "minibatches": 2}, "network.pool": 2},
    "bootstrapped": {"network.members": 2, "network.pool": 2, "exploration.start": 1, **OF_A_REPLAY},
    "iqn": {"env.id": "tests.toys:shop", "network.atoms": 3, "network.normalize": True, **OF_A_REPLAY},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHER_AGENTS)
def test_all_the_parts_go_with_other_agents(name):
    settings = {**ALL_PARTS, "agent.name": name, "agent.one_step_weight": 0.5, **OTHER_AGENTS[name]}
    ours, plain = (learned(engine, settings, engine=engine) for engine in ("compiled", "eager"))
    assert_same(ours, plain, rtol=2e-3, atol=2e-4)


def test_bbf_resumes_bit_for_bit_before_at_and_after_a_reset():
    assert_pieces_equal_whole([27, 28, 33, 60], **tiny("bbf"))
    ages = state_of("whole")["agent"]["engine"]["ages"]
    assert set(ages.values()) == {4}  # of 22 updates, with a reset after every 6


def test_the_resets_go_on_in_an_extension_and_pause_before_each_end():
    settings = tiny("bbf") | {"engine": "eager", "agent.resets.until": None}
    for steps in (48, 100):
        run = toys.train(steps=steps, **settings)
    agent = run.agent
    assert [row["resets"] for row in run.metrics if "resets" in row][-1] == 5  # after 6, and after 18, 24, 30 and 36
    resets = agent.config.agent.resets
    assert (resets.until, resets.extended_to, agent.updates) == (48, [100], 42)
    assert set(agent.core.get_state()["engine"]["ages"].values()) == {6}


def test_a_policy_with_every_new_layer_exports_and_loads():
    settings = tiny("btr") | {"network.min_max": True, "agent.act_with_target": True, "engine": "eager"}
    run = toys.train(steps=40, **settings)
    images = np.random.default_rng(0).integers(256, size=(5, 7, 6, 3), dtype=np.uint8)
    argmax.export(run.agent, "policy.onnx")
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observations": images})
    for found in (exported, argmax.load(run.path).q_values(images)):
        np.testing.assert_allclose(found, run.agent.q_values(images), atol=1e-5)
