"""Leaving out the episodes that have ended changes no result, and compiles only where it pays."""

import gymnasium
import numpy as np
import pytest

import argmax
from argmax.playing import shrinking_pass as passes
from tests import toys


def sizes_asked_of(agent, monkeypatch):
    sizes = []
    run = agent.core.policy.run
    monkeypatch.setattr(agent.core.policy, "run", lambda rows, *more: sizes.append(len(rows)) or run(rows, *more))
    return sizes


class Uneven(toys.Masked):
    """An environment whose episodes differ in length, and whose reward is the action taken."""

    def step(self, action):
        observation, _, _, _, info = super().step(action)
        return observation, float(action), self.np_random.random() < 0.05, False, info


@pytest.mark.parametrize(("epsilon", "name"), [(0, "dqn"), (0.3, "dqn"), (0, "drqn")])
def test_each_episode_is_what_it_is_when_played_alone(epsilon, name, monkeypatch):
    monkeypatch.setattr(passes, "WORTH_COMPILING", 10)
    agent = toys.small_agent(Uneven().observation_space, Uneven().action_space, engine="eager", name=name)
    alone = argmax.evaluate(agent, 12, epsilon=epsilon, env=Uneven())
    sizes = sizes_asked_of(agent, monkeypatch)
    assert argmax.evaluate(agent, 12, epsilon=epsilon, env=[Uneven] * 7) == alone
    assert (sizes[0], sizes[-1] < 4) == (7, True)


def test_the_pass_shrinks_after_enough_waste_and_grows_when_more_are_playing(monkeypatch):
    monkeypatch.setattr(passes, "WORTH_COMPILING", 40)  # ten rows of four numbers
    agent = toys.small_agent()
    observations = toys.X[:8]
    expected = agent.q_values(observations)
    sizes = sizes_asked_of(agent, monkeypatch)
    shrinking = passes.ShrinkingPass(agent.core.actor)
    for playing in [[0, 2, 3, 5, 7]] * 2 + [[7, 2, 5]] * 3 + [[5]] * 4 + [[*range(8)]]:
        np.testing.assert_allclose(shrinking.q_values(observations, playing)[playing], expected[playing], atol=1e-6)
    assert sizes == [8, 8, 8, 8, 4, 4, 4, 4, 1, 8]


def test_small_observations_keep_one_pass(monkeypatch):
    agent = toys.small_agent()
    sizes = sizes_asked_of(agent, monkeypatch)
    result = argmax.evaluate(agent, 16, epsilon=1, env=[lambda: gymnasium.make("CartPole-v1")] * 16)
    assert max(result.lengths) > 2 * min(result.lengths)
    assert set(sizes) == {16}
