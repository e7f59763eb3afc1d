"""Going on from another run's weights."""

from pathlib import Path

import numpy as np
import pytest

import argmax
from argmax import ArgmaxError
from tests import toys
from tests.toys import assert_same, warnings_in, weights_of

OTHER_ACTIONS = {"env.id": toys.MASKED}  # with CartPole's observations
SHORT = {"env": "CartPole-v1", "steps": 0, "eval": {"episodes": 0}, "init_from": "teacher"}


@pytest.fixture
def teacher():
    network = {"hidden": [8, 4], "dueling": True, "normalize": True, "head": "quantile", "atoms": 3}
    return toys.train("teacher", network=network, agent__reward_scale="auto", steps=60, engine="eager").agent


def test_init_from_brings_its_policys_settings_even_over_a_shipped_config(teacher, caplog):
    student = argmax.train({"extends": "dqn.yaml", **SHORT}, {"eval.every": 0}, "run", progress=False).agent
    np.testing.assert_allclose(student.q_values(toys.X), teacher.q_values(toys.X), rtol=1e-4, atol=1e-6)
    Path("teacher/last.npz").unlink()
    again = argmax.train({"extends": "dqn.yaml", **SHORT}, {"steps": 9, "eval.every": 0}, "run", progress=False)
    assert again.summary["steps"] == 9
    assert not warnings_in(caplog)


@pytest.mark.parametrize(
    ("overrides", "drawn"),
    [
        (OTHER_ACTIONS, ["output"]),
        ({"network.hidden": [8, 5]}, ["hidden/1/linear", "output", "value"]),
        ({"init_layers": ["normalizer", "reward_scale", "hidden"]}, ["output", "value"]),
    ],
)
def test_the_layers_that_fit_are_taken_and_the_run_says_which(teacher, overrides, drawn, caplog):
    caplog.set_level("INFO")
    student = argmax.train(SHORT, overrides, progress=False).agent
    theirs = weights_of(teacher)
    differing = {path for path, values in weights_of(student).items() if not np.array_equal(values, theirs[path])}
    assert sorted({path.rpartition("/")[0] for path in differing}) == drawn
    assert f"draws {', '.join(drawn)} anew" in caplog.text
    assert_same(student.core.get_state()["engine"]["target"], student.core.get_state()["engine"]["online"])


def test_a_layer_that_is_asked_for_must_fit(teacher):
    with pytest.raises(ArgmaxError, match="'output/W' is"):
        argmax.train(SHORT, {**OTHER_ACTIONS, "init_layers": "output"})
    with pytest.raises(ArgmaxError, match="no weights under 'torso'"):
        argmax.train(SHORT, {"init_layers": "torso"})


def test_frozen_layers_stay_as_they_are(teacher, device):
    frozen = {"network.freeze": ["normalizer", "hidden/0"], "optimizer.l2": 0.1, "device": device}
    student = argmax.train(SHORT, {**frozen, "steps": 40, "agent.learning_starts": 20}, progress=False).agent
    theirs = weights_of(teacher)
    same = {path.split("/linear")[0] for path, x in weights_of(student).items() if np.array_equal(x, theirs[path])}
    assert {name for name in same if not name.startswith(("reward_scale", "normalizer"))} == {"hidden/0"}
    assert {"normalizer/mean", "normalizer/variance"} <= same


def test_a_loaded_agent_goes_on_at_the_epsilon_and_the_rate_that_are_given(teacher):
    agent = argmax.load("teacher", overrides={"exploration.start": 0.01, "optimizer.lr": 1e-5})
    line = argmax.Trainer(agent, progress=False).run(100)
    assert (line["epsilon"], line["lr"]) == pytest.approx((0.01, 1e-5))
    for key, value in {"network.hidden": [3], "agent.reward_scale": 1, "agent.name": "dqn", "gamma": 1}.items():
        with pytest.raises(ArgmaxError, match=key):
            argmax.load("teacher", overrides={key: value})


@pytest.mark.parametrize("key", ["agent.reward_scale", "agent.value_rescale"])
def test_q_values_that_are_taken_over_in_other_units_get_a_warning(teacher, key, caplog):
    argmax.train(SHORT, {key: 2 if "reward" in key else True}, progress=False)
    assert f"the policy learned with {key}=" in caplog.text


def test_a_normalizer_that_is_frozen_before_it_has_statistics_gets_a_warning(caplog):
    toys.train(network={"normalize": True, "freeze": "normalizer"}, steps=60, engine="eager")
    assert "has no statistics yet" in warnings_in(caplog)[0]
