"""Steps that are taken in place, in separate environments and in vectors, are those of a plain loop."""

import random

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

from argmax import ArgmaxError
from argmax.engine.random_streams import derive_seed
from argmax.envs.journal import Journal
from argmax.envs.making import adopt, make_environments
from argmax.envs.settings import EnvSettings
from argmax.envs.vector.cartpole import VectorCartPoles
from argmax.envs.wrappers.randomness import lending_generators
from tests import toys


class Walk(gymnasium.Env):
    """Has episodes of unequal lengths with both endings, masks and lost lives now and then, and one reused array."""

    observation_space = spaces.Dict(place=spaces.Box(-99, 99, (2,)), time=spaces.Discrete(9))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.place = self.np_random.random(2, np.float32)
        return {"place": self.place, "time": 0}, {"action_mask": np.array([True, False, True])}

    def step(self, action):
        self.time += 1
        self.place += action
        luck = self.np_random.random()
        info = {"luck": luck} | ({"action_mask": np.arange(3) != action} if luck < 0.6 else {})
        info |= {"life_lost": True} if luck > 0.8 else {}
        return {"place": self.place, "time": self.time}, luck - action, luck < 0.2, self.time == 6, info


def plain_steps(env, seed, actions):
    """Each step of one environment as (observation, mask, reward, next observation, next mask, three flags, luck)."""

    def seen(observation, info):
        numbers = [*observation["place"].tolist(), *np.eye(9)[observation["time"]].tolist()]
        return numbers, list(info.get("action_mask", [True] * 3))

    before = seen(*env.reset(seed=seed))
    for action in actions:
        observation, reward, terminated, truncated, info = env.step(action)
        after = seen(observation, info)
        yield *before, reward, *after, terminated, truncated, "life_lost" in info, info["luck"]
        before = seen(*env.reset()) if terminated or truncated else after


def steps_in_place(envs, seeds, count):
    """For each row, its actions and its steps as `plain_steps` gives them, from `count` joint steps."""
    envs.reset(dict(enumerate(seeds)))
    arrays = envs.arrays
    rows = [([], []) for _ in seeds]
    for actions in np.random.default_rng(0).integers(3, size=(count, len(seeds))):
        before = [arrays.observations.tolist(), arrays.masks.tolist()]
        will_step = arrays.will_step.tolist()
        assert list(envs.streams) == np.flatnonzero(will_step).tolist()
        arrays.actions[...] = actions
        envs.start_step()
        assert list(envs.finish_step()) == np.flatnonzero(arrays.terminated | arrays.truncated).tolist()
        assert arrays.is_step.tolist() == will_step
        after = ["rewards", "next_observations", "next_masks", "terminated", "truncated", "life_lost"]
        columns = before + [getattr(arrays, name).tolist() for name in after]
        for row in np.flatnonzero(will_step):
            rows[row][0].append(actions[row])
            rows[row][1].append((*(column[row] for column in columns), envs.infos()[row]["luck"]))
    assert envs.arrays is arrays
    return rows


def vector_of(mode):
    return lambda: SyncVectorEnv([Walk] * 3, autoreset_mode=mode, copy=False)


KINDS = {"separate": lambda: [Walk() for _ in range(3)]} | {mode.value: vector_of(mode) for mode in AutoresetMode}


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_each_row_has_the_steps_of_its_environment_alone(make):
    for row, (actions, steps) in enumerate(steps_in_place(adopt(make()), [5, 6, 7], 60)):
        assert len(steps) > 40
        assert steps == list(plain_steps(Walk(), 5 + row, actions))


@pytest.mark.parametrize("kwargs", [{}, {"max_episode_steps": 2}, {"max_episode_steps": -1}])
def test_the_time_limit_of_an_id_is_kept_without_its_wrappers(kwargs, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Walk-v0", Walk, max_episode_steps=4, disable_env_checker=True)
    monkeypatch.setitem(gymnasium.registry, "Walk-v0", spec)
    envs = make_environments(EnvSettings(id="Walk-v0", kwargs=kwargs))
    [(actions, steps)] = steps_in_place(envs, [1], 60)
    assert steps == list(plain_steps(gymnasium.make("Walk-v0", **kwargs), 1, actions))


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        (0, np.zeros((1, 4)), "2 environments should give 2 observations, not 1"),
        (0, np.zeros((2, 1)), r"shape \(4,\) each"),
        (1, np.zeros(1), "2 values of reward, not 1"),
        (1, np.zeros((2, 2)), "reward should be one number"),
        (2, np.full(2, 0.5), "terminated should be True or False"),
        (3, np.zeros(1, bool), "2 values of truncated, not 1"),
        (4, {"action_mask": np.ones((2, 3), bool)}, "one entry for each of 2 actions"),
    ],
)
def test_nothing_that_a_vector_gives_is_broadcast(place, value, cause):
    class Mistaken(VectorWrapper):
        def step(self, actions):
            result = list(super().step(actions))
            result[place] = value
            return result

    envs = adopt(Mistaken(gymnasium.make_vec("CartPole-v1", 2)))
    envs.reset({0: 0, 1: 1})
    envs.start_step()
    with pytest.raises(ArgmaxError, match=cause):
        envs.finish_step()


class Gaussians(toys.Counter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, random.gauss(0, 1) + random.randrange(9), *rest


def test_each_environment_draws_from_random_what_a_generator_of_its_own_would():
    envs = adopt([Gaussians(), Gaussians()])
    generators = [random.Random(derive_seed(seed, "random")) for seed in (3, 4)]
    with lending_generators():
        envs.reset({0: 3, 1: 4})
        for _ in range(400):  # past the point where a Mersenne Twister renews all its state
            envs.finish_step()
            assert envs.arrays.rewards.tolist() == [one.gauss(0, 1) + one.randrange(9) for one in generators]


def journal_of(reseed_every, **settings):
    envs = make_environments(EnvSettings(id="CartPole-v1", num_envs=3, **settings))
    envs.reseed_every = reseed_every
    return Journal(envs, 0, {})


def play_on(journal, count):
    """The bytes of each of `count` joint steps, whose actions depend on the observations."""
    steps = []
    for _ in range(count):
        journal.environments.send(journal.environments.observations.view(np.int32)[:, 0] // 2 % 2)
        steps.append([value.tobytes() for value in vars(journal.receive()).values() if isinstance(value, np.ndarray)])
    return steps


@pytest.mark.parametrize("kwargs", [{"max_episode_steps": -1}, {"max_episode_steps": 15, "sutton_barto_reward": True}])
def test_cartpoles_vector_form_plays_and_resumes_the_episodes_of_the_single_one(kwargs):
    single, vector, resumed = (journal_of(270, vector=is_on, kwargs=kwargs) for is_on in (False, True, True))
    assert isinstance(vector.environments, VectorCartPoles)
    assert not isinstance(single.environments, VectorCartPoles)
    single.start()
    vector.start()
    assert play_on(vector, 280) == play_on(single, 280)
    assert resumed.set_state(single.get_state())
    assert play_on(resumed, 40) == play_on(single, 40)
    assert max(map(len, resumed.get_state()["actions"].values())) <= 50


@pytest.mark.parametrize(
    ("settings", "is_vector"),
    [
        ({"num_envs": 8}, True),
        ({"num_envs": 7}, False),
        ({"num_envs": 8, "wrappers": ["RecordEpisodeStatistics"]}, False),
        ({"num_envs": 8, "history": 2}, False),
        ({"num_envs": 8, "kwargs": {"render_mode": "rgb_array"}}, False),
    ],
)
def test_the_vector_form_is_taken_where_it_is_faster_and_the_same(settings, is_vector):
    assert isinstance(make_environments(EnvSettings(id="CartPole-v1", **settings)), VectorCartPoles) == is_vector


def test_an_evaluation_in_the_vector_form_plays_the_same_episodes():
    runs = [
        toys.train(str(is_on), env__vector=is_on, steps=0, eval__episodes=7, eval__epsilon=1) for is_on in (False, True)
    ]
    assert runs[0].summary["eval_mean_return"] == runs[1].summary["eval_mean_return"]
