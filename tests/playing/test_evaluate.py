"""Which episodes an evaluation plays, and how many of them count."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import argmax
from argmax.playing.intervals import margin_of_error
from tests.toys import small_agent

SPACE = spaces.Box(0, 100, (1,))


class Suite(gymnasium.Env):
    """Each reset moves on to the next case. Case n lasts 1 + n % 3 steps, and pays n at its end."""

    observation_space = SPACE
    action_space = spaces.Discrete(2)
    case = -1

    def reset(self, *, seed=None, options=None):
        self.case += 1
        self.left = 1 + self.case % 3
        return np.float32([self.case]), {}

    def step(self, action):
        self.left -= 1
        return np.float32([self.case]), float(self.case * (not self.left)), not self.left, False, {}


class Corridor(Suite):
    """The seed picks one of `starts` places, from which the agent is carried to 20. Steps from `paid_from` on pay 1."""

    def __init__(self, starts, paid_from):
        self.starts = starts
        self.paid_from = paid_from

    def reset(self, *, seed=None, options=None):
        super(Suite, self).reset(seed=seed)
        self.place = self.np_random.integers(self.starts)
        return np.float32([self.place]), {}

    def step(self, action):
        self.place += 1
        return np.float32([self.place]), float(self.place >= self.paid_from), self.place == 20, False, {}


@pytest.mark.parametrize("count", [1, 3])
def test_each_case_is_played_once_however_many_environments_there_are(count):
    agent = small_agent(SPACE, env={"id": f"{__name__}:Suite", "num_envs": count})
    assert argmax.evaluate(agent, 7).returns == list(range(7))


@pytest.mark.slow
def test_each_case_is_played_once_in_workers():
    agent = small_agent(SPACE, env={"id": f"{__name__}:Suite", "num_envs": 2, "subprocess": True})
    assert argmax.evaluate(agent, 7).returns == list(range(7))


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_vector_environment_skips_no_case(mode):
    vector = SyncVectorEnv([Suite] * 2, autoreset_mode=mode)
    assert argmax.evaluate(small_agent(SPACE), 6, env=vector).returns == [0, 0, 1, 1, 2, 2]


def test_a_recording_goes_on_at_the_case_after_the_last_evaluations():
    env = Suite()
    argmax.evaluate(small_agent(SPACE), 2, env=env)
    assert argmax.record(lambda observation: 0, 3, env=env).returns.tolist() == [2, 3, 4]


def test_one_game_played_many_times_has_no_interval():
    result = argmax.evaluate(small_agent(SPACE), 5, env=Corridor(starts=1, paid_from=20))
    assert (result.same_as, result.interval) == ([0] * 5, None)
    assert "5 episodes, all the same" in str(result)


@pytest.mark.parametrize(("paid_from", "distinct"), [(20, 3), (5, 1)], ids=["equal returns", "an idle opening"])
def test_episodes_differ_by_their_steps(paid_from, distinct):
    result = argmax.evaluate(small_agent(SPACE), 20, env=Corridor(3, paid_from))
    assert (len(set(result.returns)), result.distinct_episodes) == (1, distinct)


def test_repeats_do_not_narrow_the_interval():
    result = argmax.evaluate(small_agent(SPACE), 100, env=Corridor(starts=6, paid_from=0))
    low, high = result.interval
    assert (high - low) / 2 == pytest.approx(2.570582 * result.std_return / 5**0.5)


def test_repeats_do_not_widen_the_interval_past_the_returns():
    assert argmax.evaluate(small_agent(SPACE), 40, env=Corridor(starts=2, paid_from=0)).interval == (19, 20)


class Lottery(Corridor):
    """One step from one start, which pays 1 with a chance of 0.7."""

    def step(self, action):
        return np.float32([0]), float(self.np_random.random() < 0.7), True, False, {}


def test_episodes_that_chance_makes_alike_all_count():
    result = argmax.evaluate(small_agent(SPACE), 400, env=Lottery(starts=1, paid_from=0))
    low, high = result.interval
    assert result.distinct_episodes == 2
    assert (high - low) / 2 == pytest.approx(1.96 * (0.7 * 0.3 / 400) ** 0.5, rel=0.1)


def test_the_margin_is_students():
    assert margin_of_error([1, 2, 3]) == pytest.approx(4.302653 / 3**0.5)
    assert margin_of_error([0, 2] * 5) == pytest.approx(2.262 / 3, rel=1e-3)


def test_a_vector_environment_resets_by_itself_again_after_an_evaluation():
    vector = SyncVectorEnv([Suite], autoreset_mode=AutoresetMode.SAME_STEP)
    argmax.evaluate(small_agent(SPACE), 3, env=vector)
    vector.reset(seed=0)
    assert vector.step(np.array([0]))[0].tolist() == [[4]]
