"""Runs that have no config."""

import pytest

from argmax import ArgmaxError
from argmax.agents.checks.idle_keys import idle_keys
from argmax.agents.settings.presets import PRESETS, warn_if_cancelled
from argmax.cli import main
from argmax.config.loading import load_config
from tests.toys import warnings_in


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        (["env.id=CartPole-v1"], "vectors"),
        (["env=FrozenLake-v1", "env.history=4"], "vectors"),
        (["env.id=tests.toys:shop"], "images"),
        (["env.id=tests.toys:shop", "env.keys=[price]"], "vectors"),
        (["env.id=Pendulum-v1"], "control"),
        (["env.id=ALE/Breakout-v5"], "atari"),
        (["env.id=MinAtar/Freeway-v0"], "minatar"),
        (["demos.path=log.npz"], "offline"),
        (["demos.path=log.npz", "env.id=CartPole-v1", "steps=0"], "offline"),
    ],
)
def test_the_kind_of_task_picks_a_shipped_config_and_the_run_says_which(overrides, name, caplog):
    caplog.set_level("INFO")
    assert load_config(None, overrides) == load_config(name, overrides)
    assert f"Starting from the shipped {name}.yaml" in caplog.text


@pytest.mark.parametrize("name", PRESETS)
def test_any_preset_goes_with_a_starting_point(name, caplog):
    demos = {} if name == "pqn" else {"demos.path": "log.npz"}
    config = load_config(None, {"env.id": "CartPole-v1", "agent.name": name, **demos})
    warn_if_cancelled(config)
    assert not warnings_in(caplog)
    assert not idle_keys(config.model_copy(update={"network": config.network.model_copy(update={"hidden": [1]})}))


def test_a_range_that_is_given_for_hl_gauss_is_in_the_units_of_the_rewards():
    keys = {"env.id": "CartPole-v1", "network.head": "hl_gauss"}
    fitted, given = (load_config(None, keys | more).agent for more in ({}, {"network.v_max": 110}))
    assert (fitted.value_rescale, fitted.reward_scale) == (True, "auto")
    assert (given.value_rescale, given.reward_scale) == (False, 1)


@pytest.mark.parametrize(
    ("keys", "n_step", "is_prioritized"),
    [
        ({"agent.bonus": "rnd"}, 3, True),
        ({"agent.bonus.weight": 2}, 3, True),
        ({"agent.bonus": "rnd", "agent.n_step": 7}, 7, True),
        ({"agent.bonus.weight": 0}, 1, False),
        ({"agent.bonus": "my_module:penalty"}, 1, False),
        ({"agent.bonus": "rnd", "agent.name": "pqn"}, 1, False),
    ],
)
def test_only_rnd_with_a_replay_brings_the_keys_for_novelty(keys, n_step, is_prioritized):
    config = load_config(None, {"env.id": "CartPole-v1"} | keys)
    assert (config.agent.n_step, config.replay.prioritized) == (n_step, is_prioritized)


def test_the_bins_of_control_yaml_give_way_to_those_of_a_policy():
    keys = {"env.id": "Pendulum-v1"}
    assert load_config(None, keys).env.action_bins == 3
    assert load_config(None, keys | {"init_from": "policy.npz"}).env.action_bins is None


def test_many_joint_actions_get_a_hint(caplog):
    load_config(None, {"env.id": "benchmarks.learning.action_tasks:Machines", "env.kwargs": {"count": 5}})
    assert "3,125 combinations" in warnings_in(caplog)[0]


def test_text_in_the_observations_is_left_out_with_a_warning(caplog):
    assert load_config(None, ["env.id=tests.agents.test_dict_observations:with_text"]).env.keys == ["image", "price"]
    assert "will not see 'mission'" in warnings_in(caplog)[0]


def test_the_command_starts_and_goes_on_with_no_config(capsys):
    for steps in (10, 20):
        main(["train", "env.id=CartPole-v1", f"steps={steps}", "--out", "run"])
    assert "run: 20 steps" in capsys.readouterr().out
    with pytest.raises(ArgmaxError, match=r"env.id=CartPole-v1"):
        load_config(None, ["seed=1"])


def test_schedules_follow_a_shorter_run_and_a_lower_rate():
    config = load_config(None, ["env.id=CartPole-v1", "steps=20000", "optimizer.lr=1e-6"])
    usual = load_config(None, ["env.id=CartPole-v1"])
    assert config.exploration.decay_steps / config.steps == usual.exploration.decay_steps / usual.steps
    assert config.optimizer.lr_end == 1e-6


@pytest.mark.parametrize("whole", [False, True])
def test_a_link_of_ones_own_goes_with_a_starting_point(whole):
    config = load_config(None, {"env.id": "CartPole-v1", "network.torso": "mine:Net", "network.whole": whole})
    assert (config.network.normalize, config.network.dueling) == (True, not whole)
    assert not idle_keys(config)


@pytest.mark.parametrize(("name", "weight"), [("cql", 0.1), ("bcq", 0), ("bc", 0), ("rainbow", 0)])
def test_a_starting_point_gives_way_to_another_preset_also_where_it_is_extended(name, weight):
    overrides = {"demos.path": "log.npz", "agent.name": name}
    config = load_config({"extends": "offline.yaml"}, overrides)
    assert config == load_config(None, overrides)
    assert config.agent.cql_weight == weight
