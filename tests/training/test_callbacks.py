"""Callbacks follow one rule, in every phase and however the training was started."""

import gymnasium
import pytest

import argmax
from argmax.agents import DQfD
from tests import toys

PRETRAINING = {"pretrain_updates": 2000}


@pytest.fixture
def demos():
    return argmax.record(lambda observation: int(observation[2] > 0), episodes=2, env="CartPole-v1")


def by_trainer(demos, callback):
    env = gymnasium.make("CartPole-v1")
    agent = DQfD(env.observation_space, env.action_space, network={"hidden": [8]}, demos={"path": demos, **PRETRAINING})
    argmax.Trainer(agent, env, callbacks=callback, progress=False).run(1000)
    return agent


def in_a_folder(demos, callback):
    overrides = {"agent.name": "dqfd", "demos": {"path": demos, **PRETRAINING}, "steps": 1000, "log.every": 1000}
    return argmax.train(toys.SMALL, overrides, "run", callbacks=callback, progress=False).agent


@pytest.mark.parametrize("train", [by_trainer, in_a_folder])
def test_callbacks_get_the_lines_of_pretraining_and_then_those_of_stepping(train, demos):
    lines = []
    train(demos, lambda agent, line: lines.append(line))
    *pretraining, stepping = lines
    assert {line["step"] for line in pretraining} == {0}
    assert {1000, 2000} <= {line["updates"] for line in pretraining}
    assert all("loss" in line and "return" not in line for line in pretraining)
    assert stepping["step"] == 1000
    assert "return" in stepping


@pytest.mark.parametrize("train", [by_trainer, in_a_folder])
def test_a_callback_can_stop_the_training_before_the_first_step(train, demos):
    agent = train(demos, lambda agent, line: True)
    assert agent.steps == 0
    assert 0 < agent.updates < 2000
