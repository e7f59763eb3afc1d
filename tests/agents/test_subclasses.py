"""Trainers and evaluation obey an `act` or `observe` that a user has overridden."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax.agents import DoubleDQN
from argmax.envs.encoding.observations import ObservationEncoding
from tests import toys
from tests.toys import assert_same, weights_of

SMALL = {"network": {"hidden": [8]}, "batch_size": 8, "learning_starts": 20, "n_step": 3, "device": "cpu"}


def trained(kind, make_env, count, steps=90):
    envs = [make_env() for _ in range(count)]
    agent = kind(envs[0].observation_space, envs[0].action_space, **SMALL)
    argmax.Trainer(agent, envs, progress=False).run(steps)
    return agent


class Shaped(DoubleDQN):
    def observe(self, observation, action, reward, *rest, stream=None, **masks):
        super().observe(observation, action, reward * 2, *rest, stream=stream, **masks)


@pytest.mark.parametrize("make_env", [lambda: gymnasium.make("CartPole-v1"), toys.Masked, toys.small_images])
def test_observe_is_obeyed_and_all_else_is_the_same(make_env):
    doubled = trained(DoubleDQN, lambda: gymnasium.wrappers.TransformReward(make_env(), lambda r: r * 2), 3)
    assert_same(weights_of(trained(Shaped, make_env, 3)), weights_of(doubled))


def test_act_is_obeyed_and_told_the_stream():
    class ByStream(DoubleDQN):
        def act(self, observation, explore=False, mask=None, stream=None):
            return stream if explore else 0

    agent = trained(ByStream, toys.Counter, 2)
    assert agent.core.learner.replay.storage.table["action"][:90].tolist() == [0, 1] * 45
    agent = trained(ByStream, lambda: gymnasium.make("CartPole-v1"), 1)
    agent.network.output.b.array[...] = [0, 99]
    assert not argmax.record(agent, 1, env="CartPole-v1").actions.any()


def test_a_method_without_stream_is_obeyed_with_a_warning_for_several_environments(caplog):
    class Older(DoubleDQN):
        calls = 0

        def act(self, observation, explore=False):
            self.calls += 1
            return super().act(observation, explore)

    agent = trained(Older, toys.Counter, 1)
    assert agent.calls == 90
    assert_same(weights_of(agent), weights_of(trained(DoubleDQN, toys.Counter, 1)))
    assert not caplog.text
    assert trained(Older, toys.Counter, 2).calls == 90
    assert [("Older.act" in text, "stream=None" in text) for text in caplog.messages] == [(True, True)]


class Bare(DoubleDQN):
    calls = 0

    def act(self, observation):
        self.calls += 1
        return super().act(observation)

    def observe(self, observation, action, reward, following, done):
        self.calls += 1
        super().observe(observation, action, reward, following, done)


@pytest.mark.parametrize("make_env", [toys.Masked, toys.Counter])
def test_arguments_that_a_method_lacks_still_reach_the_agent(make_env, caplog):
    ours = trained(Bare, make_env, 1)
    theirs = trained(DoubleDQN, make_env, 1)
    assert ours.calls == 180
    assert_same(*(agent.core.learner.replay.storage.table[:90] for agent in (ours, theirs)))
    assert not caplog.text


@pytest.mark.parametrize(
    ("act", "cause"),
    [(lambda self, seen, *, heat: 0, "'heat'"), (lambda self, seen, deterministic=False: 0, "'deterministic'")],
)
def test_a_method_with_an_argument_of_unknown_meaning_is_refused(act, cause):
    with pytest.raises(argmax.ArgmaxError, match=f"Odd.act cannot be called.*{cause}"):
        trained(type("Odd", (DoubleDQN,), {"act": act}), toys.Counter, 1)


def test_the_explorer_hears_once_of_each_episode_that_it_explored():
    ends = []

    class Explorer:
        def choose(self, q, masks, step, rng):
            return q.argmax(axis=1)

        def end_episode(self, stream):
            ends.append(stream)

    agent = DoubleDQN(toys.Counter.observation_space, toys.TWO_ACTIONS, exploration={"name": Explorer()}, **SMALL)
    for player in agent, agent.actor():
        ends.clear()
        player.act([0, 0])
        player.start_episode()
        assert ends == []
        player.act([0, 0], explore=True)
        player.start_episode()
        player.start_episode()
        assert ends == [0]


def test_an_act_of_ones_own_is_loaded_with_its_class_and_never_lost_in_silence(tmp_path, caplog):
    class Rule(DoubleDQN):
        def act(self, observation):
            return "mine"

    agent = Rule(toys.Counter.observation_space, toys.TWO_ACTIONS, **SMALL)
    path = tmp_path / "rule.npz"
    agent.save(path)
    argmax.export(agent, tmp_path / "weights.npz")
    assert argmax.load(path).act([0, 0]) in (0, 1)
    assert argmax.load(path, cls=Rule).act([0, 0]) == "mine"
    assert ["Rule" in message for message in caplog.messages] == [True] * 3


def test_streams_keep_the_episodes_of_an_own_loop_apart():
    agent = DoubleDQN(toys.Counter.observation_space, toys.Counter.action_space, **SMALL)
    for time in range(3):
        for stream in range(2):
            agent.observe([stream, time], 0, 0, [stream, time + 1], False, stream=stream)
    assert agent.core.learner.replay.storage.table["following"][:6].tolist() == [2, 3, 4, 5, -1, -1]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=2),
        spaces.MultiDiscrete([2, 3]),
        spaces.Box(0, 255, (2, 7, 6, 3), np.uint8),
        spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 255, (2, 2), np.uint8), spaces.MultiBinary(2)]),
        spaces.Dict({"seen": spaces.Box(-1, 1, (3,)), "action_mask": spaces.MultiBinary(2)}),
    ],
    ids=str,
)
def test_the_methods_get_observations_in_their_own_form(space):
    space.seed(0)
    encoding, observation = ObservationEncoding(space), space.sample()
    mask = observation["action_mask"] if encoding.has_mask else None
    decoded = encoding.decode(encoding.encode([observation])[0], mask)
    assert space.contains(decoded)
    np.testing.assert_array_equal(spaces.flatten(space, decoded), spaces.flatten(space, observation))
