"""After a `Trainer`, an agent and its saved policy play in the environment that they last trained in."""

import gymnasium
import pytest

import argmax

SHORT = {"id": "CartPole-v1", "kwargs": {"max_episode_steps": 3}}


def short_cartpole():
    return gymnasium.make("CartPole-v1", max_episode_steps=3)


def heavy_cartpole():
    env = gymnasium.make("CartPole-v1")
    env.unwrapped.gravity = 50
    return env


def started(**keys):
    keys = {"steps": 0, "eval.episodes": 0, "engine": "eager", **keys}
    return argmax.train("cartpole.yaml", keys, progress=False).agent


@pytest.mark.parametrize(
    "env", [lambda: SHORT, short_cartpole, lambda: short_cartpole, lambda: [short_cartpole(), short_cartpole()]]
)
def test_a_loaded_policy_takes_the_trainers_environment(env):
    started().save("first.npz")
    agent = argmax.load("first.npz")
    argmax.Trainer(agent, env(), progress=False).run(4)
    agent.save("second.npz")
    assert argmax.evaluate("first.npz", 1).lengths != [3]
    assert argmax.evaluate(agent, 1).lengths == argmax.evaluate("second.npz", 1).lengths == [3]


def test_a_name_replaces_the_earlier_factory_and_evaluation_changes():
    started(
        **{"env.id": heavy_cartpole, "eval.env.wrappers": [{"name": "TimeLimit", "kwargs": {"max_episode_steps": 2}}]}
    ).save("first.npz")
    agent = argmax.load("first.npz", env=heavy_cartpole)
    assert argmax.evaluate(agent, 1).lengths == [2]
    argmax.Trainer(agent, SHORT, progress=False)
    assert argmax.evaluate(agent, 1).lengths == [3]
    assert agent.make_env().unwrapped.gravity == 9.8


def test_an_environment_that_the_agents_own_factory_may_have_made_replaces_nothing():
    agent = started(**{"env.id": heavy_cartpole})
    argmax.Trainer(agent, agent.make_env(), progress=False)
    assert agent.make_env().unwrapped.gravity == 50


def test_environments_that_differ_replace_nothing():
    started().save("first.npz")
    agent = argmax.load("first.npz")
    argmax.Trainer(agent, [short_cartpole(), gymnasium.make("CartPole-v1")], progress=False)
    assert agent.config.env.kwargs == {}


@pytest.mark.parametrize(("inner", "outer"), [(3, 9), (9, 3)])
def test_the_shorter_of_two_time_limits_is_remembered(inner, outer):
    agent = started()
    env = gymnasium.wrappers.TimeLimit(gymnasium.make("CartPole-v1", max_episode_steps=inner), outer)
    argmax.Trainer(agent, env, progress=False)
    assert argmax.evaluate(agent, 1).lengths == [3]


def test_the_trainer_that_ran_last_decides():
    agent = started()
    first = argmax.Trainer(agent, SHORT, progress=False)
    argmax.Trainer(agent, "CartPole-v1", progress=False)
    first.run(1)
    assert argmax.evaluate(agent, 1).lengths == [3]
