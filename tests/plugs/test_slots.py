"""The table of slots agrees with the config's fields, and with the built-ins that there are."""

import pytest

from argmax.agents.acting.explorers import built_in_explorers
from argmax.agents.algorithms.dqn import TARGETS
from argmax.agents.heads.built_in import built_in_heads
from argmax.config.loading import load_config
from argmax.config.schema import RunConfig
from argmax.networks.head_kinds import HEAD_KINDS
from argmax.networks.layers.recurrent import BUILTIN_CELLS
from argmax.networks.layers.torsos import TORSOS
from argmax.plugs import slots
from argmax.settings.fields import dotted_fields, is_within
from argmax.training.logs.trackers import BUILTIN_TRACKERS


def test_each_built_in_name_has_an_implementation_and_no_other_has():
    config = load_config("cartpole.yaml")
    implemented = [
        (slots.TORSO, ["auto", "board", *TORSOS]),  # `board` is made from a game's parts and actions, by the builder
        (slots.HEAD, built_in_heads(config)),
        (slots.HEAD, HEAD_KINDS),
        (slots.MEMORY, BUILTIN_CELLS),
        (slots.EXPLORER, built_in_explorers(config.exploration, built_in_heads(config)["scalar"]())),
        (slots.TARGET, TARGETS),
        (slots.TRACKERS, BUILTIN_TRACKERS),
    ]
    for slot, names in implemented:
        assert set(slot.built_ins) == set(names), slot.key


@pytest.mark.parametrize("slot", slots.SLOTS, ids=lambda slot: slot.key)
def test_a_slot_is_a_key_of_the_config(slot):
    keys = [key for key, _ in dotted_fields(RunConfig)]
    assert any(is_within(key, [slot.key]) or is_within(slot.key, [key]) for key in keys)


def test_the_code_in_every_form_of_slot_is_found():
    data = {
        "network": {"torso": "mine:Torso", "head": "quantile"},
        "agent": {"hooks": {"renew": {"name": "mine:renew"}}, "target": {"name": "mine:target"}},
        "callbacks": ["mine:first", {"name": "mine:second"}],
        "env": {"id": "gym:CartPole-v1"},
        "demos": {"path": "minari:some/data-v0"},
    }
    assert slots.code_named_in(data) == {
        "network.torso": "mine:Torso",
        "agent.target": "mine:target",
        "agent.hooks.renew": "mine:renew",
        "callbacks.0": "mine:first",
        "callbacks.1": "mine:second",
    }
    assert slots.code_named_in(data, slots.Stage.NETWORK) == {"network.torso": "mine:Torso"}
