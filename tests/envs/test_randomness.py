"""A seed reaches every source of an environment's random numbers, and each environment has streams of its own."""

# ruff: noqa: NPY002

import random

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax.envs.journal import Journal
from argmax.envs.making import adopt, make_environments
from argmax.envs.settings import EnvSettings
from argmax.envs.wrappers.randomness import lending_generators
from tests import toys


class Dice(gymnasium.Env):
    """Shows draws from both global generators and from a space of its class. `random` is first used late."""

    observation_space = spaces.Box(-9, 9, (4,))
    action_space = spaces.Discrete(2)

    def __init__(self, made=True):
        self.made = np.random.random() + random.random() if made else 0

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.seen(), {}

    def step(self, action):
        self.time += 1
        return self.seen(), np.random.random(), self.time > 3 and random.random() < 0.3, False, {}

    def seen(self):
        late = random.gauss(0, 1) if self.time > 2 else 0
        return np.float32([self.made, np.random.normal(), late, self.observation_space.sample()[0]])


def observed(envs, seeds):
    with envs, lending_generators():
        envs.reset(dict(enumerate(seeds)))
        steps = []
        for _ in range(12):
            envs.send(np.zeros(envs.count, int))
            steps.append(envs.receive().next_observations)
    return np.array(steps)


def test_an_environments_numbers_depend_on_its_seed_and_not_on_its_company():
    alone = observed(adopt(Dice(False)), [5])[:, 0]
    together = observed(adopt([Dice(False) for _ in range(3)]), [4, 5, 6])
    np.testing.assert_array_equal(together[:, 1], alone)
    assert (together[2, 0, 1:] != together[2, 1, 1:]).all()


@pytest.mark.slow
def test_workers_draw_what_environments_in_this_process_do():
    settings = [EnvSettings(id=f"{__name__}:Dice", subprocess=apart) for apart in (False, True)]
    np.testing.assert_array_equal(*(observed(make_environments(one, seed=2), [7]) for one in settings))


def test_a_users_vector_environment_is_seeded_under_a_wrapper_of_its_own():
    def make():
        vector = gymnasium.vector.SyncVectorEnv([Dice, Dice])
        return gymnasium.wrappers.vector.TransformObservation(vector, lambda seen: seen + random.random())

    np.testing.assert_array_equal(observed(adopt(make), [1, 2]), observed(adopt(make), [1, 2]))


def test_evaluations_and_a_resume_change_nothing_that_is_learned(caplog):
    keys = {"env__id": Dice, "env__num_envs": 2}
    whole = toys.train(out="whole", steps=120, eval__episodes=0, **keys)
    toys.train(out="parts", steps=70, eval__episodes=2, eval__every=20, **keys)
    parts = toys.train(out="parts", steps=120, eval__episodes=2, eval__every=20, **keys)
    toys.assert_same(toys.weights_of(whole.agent), toys.weights_of(parts.agent))
    assert "not reproducible" not in caplog.text


def test_playing_is_seeded_and_leaves_the_callers_generators_alone():
    agent = toys.small_agent(Dice.observation_space)
    results = []
    for seed in 1, 2:
        np.random.seed(seed)
        random.seed(seed)
        argmax.Trainer(toys.small_agent(Dice.observation_space), Dice, progress=False).run(10)
        results.append(
            [
                *argmax.evaluate(agent, 2, env=Dice).returns,
                *argmax.record(lambda _: 0, 2, env=Dice).observations.ravel(),
            ]
        )
        assert np.random.random() == np.random.RandomState(seed).random()
        assert random.random() == random.Random(seed).random()
    assert results[0] == results[1]


class Cases(toys.Counter):
    """Shows the number of its case, which goes up at every reset."""

    def reset(self, *, seed=None, options=None):
        return super().reset()


@pytest.mark.parametrize("subprocess", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_new_seed_in_training_skips_no_case(subprocess):
    with make_environments(EnvSettings(id=f"{__name__}:Cases", subprocess=subprocess)) as envs:
        envs.reseed_every = 6
        journal = Journal(envs, 0, {})
        journal.start()
        cases = []
        for _ in range(24):
            envs.send(np.zeros(1, int))
            cases.append(journal.receive().observations[0, 0])
    assert cases == [step // 3 for step in range(24)]
