"""An environment that is named for a policy shows it what it learned to see, and reads its actions as it meant them."""

import gymnasium
import pytest

import argmax

RESCALED = [
    {"name": "RescaleAction", "kwargs": {"min_action": -1.0, "max_action": 1.0}},
    {"name": "RescaleObservation", "kwargs": {"min_obs": -1.0, "max_obs": 1.0}},
]


class Own(gymnasium.Wrapper):
    pass


def started(**env):
    keys = {"env": env, "steps": 0, "eval.episodes": 0, "engine": "eager"}
    return argmax.train("cartpole.yaml", keys, progress=False).agent


def returns(agent, env=None):
    return argmax.evaluate(agent, 2, env=env, max_steps=20, epsilon=0.5).returns


@pytest.mark.parametrize(
    ("env_id", "keys", "without"),
    [
        ("Pendulum-v1", {"wrappers": RESCALED}, {"wrappers": []}),
        ("Taxi-v4", {"action_mask": False}, {"action_mask": True}),
    ],
)
def test_the_name_alone_plays_as_in_training_unless_a_key_is_set(env_id, keys, without):
    agent = started(id=env_id, **keys)
    assert returns(agent, env_id) == returns(agent)
    assert returns(agent, {"id": env_id, **without}) != returns(agent)


def test_a_trainer_keeps_the_history_and_the_bins_but_not_the_time_limit():
    limit = {"name": "TimeLimit", "kwargs": {"max_episode_steps": 3}}
    agent = started(id="Pendulum-v1", history=3, action_bins=5, wrappers=[limit, *RESCALED])
    argmax.Trainer(agent, "Pendulum-v1", progress=False).run(1)
    agent.save("policy.npz")
    env = argmax.load("policy.npz").config.env
    assert (env.history, env.action_bins) == (3, 5)
    assert [wrapper.name for wrapper in env.wrappers] == ["RescaleAction", "RescaleObservation"]


def test_a_users_wrapper_that_is_left_out_is_named(caplog):
    agent = started(id="CartPole-v1", wrappers=[Own])
    returns(agent, {"id": "CartPole-v1", "wrappers": []})
    assert "learned under" not in caplog.text
    returns(agent, "CartPole-v1")
    assert "learned under" in caplog.text
    assert "Own" in caplog.text


def test_an_actor_records_under_the_policys_statistics():
    agent = started(id="CartPole-v1", wrappers=["NormalizeObservation"])
    argmax.Trainer(agent, progress=False).run(50)
    by_agent, by_actor = (argmax.record(player, 1, env="CartPole-v1", max_steps=3) for player in (agent, agent.actor()))
    assert by_actor.observations == pytest.approx(by_agent.observations)
