"""Goal functions and wrappers that agree with every real step, and would still give wrong relabelled ones."""

import random

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TransformObservation, vector

from argmax import ArgmaxError
from argmax.config.loading import load_config
from argmax.envs.goals import goal_functions
from tests.goal_toys import Corridor
from tests.replay.test_hindsight import GAMMA, Bench, dense, sparse


class Near(Corridor):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return (abs(achieved_goal - desired_goal)[..., 0] <= 1) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return achieved_goal[..., 0] == desired_goal[..., 0] + 2


def changed(change, env=None, wrapper=TransformObservation, keys=("achieved_goal", "desired_goal")):
    env = env or Near()
    return wrapper(env, lambda seen: seen | {key: change(seen[key]) for key in keys}, env.observation_space)


class Sevenths(gymnasium.Wrapper):
    def step(self, action):
        seen, *rest = self.env.step(action)
        return {key: part / 7 + 0 * self.np_random.random() for key, part in seen.items()}, *rest


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (changed, lambda goal: goal / 7),
        (changed, lambda goal: 1 - goal / 2.5),
        (lambda _: changed(lambda goal: goal / 9, changed(lambda goal: goal + 3)), lambda goal: (goal + 3) / 9),
        (lambda _: Sevenths(Near()), lambda goal: goal / 7),
        (lambda change: SyncVectorEnv([lambda: changed(change)] * 2), lambda goal: goal / 7),
        (lambda change: changed(change, SyncVectorEnv([Near] * 2), vector.TransformObservation), lambda goal: goal / 7),
    ],
)
def test_the_functions_get_scaled_goals_back_in_their_own_units(make, change):
    cells, goals = np.indices((5, 5), np.float32).reshape(2, -1, 1)
    functions = goal_functions(make(change))
    for name in ("compute_reward", "compute_terminated"):
        expected = getattr(Near(), name)(cells, goals, {})
        assert (getattr(functions, name)(change(cells), change(goals), {}) == expected).all()


def test_a_wrapper_may_set_goals_of_its_own():
    assert goal_functions(changed(lambda _: np.float32([random.random()]), keys=["desired_goal"])).units is None


def test_trying_a_wrapper_leaves_the_environment_as_it_was():
    env = Sevenths(Near())
    env.reset(seed=0)
    before = env.np_random.bit_generator.state
    assert goal_functions(env).units
    assert (env.np_random.bit_generator.state, env.unwrapped.steps) == (before, 0)


@pytest.mark.parametrize(
    "make", [lambda: changed(np.tanh), lambda: changed(lambda goal: goal / 7, keys=["desired_goal"])]
)
def test_a_change_of_goals_that_cannot_be_undone_is_refused_only_with_hindsight(make):
    with pytest.raises(ArgmaxError, match="TransformObservation changes the goals"):
        goal_functions(make())
    assert not load_config(None, {"env.id": make, "replay.hindsight": None}).replay.hindsight


@pytest.mark.parametrize("ends", [None, lambda *step: sparse(*step) == 0])
@pytest.mark.parametrize("reward", [sparse, dense])
def test_a_reward_for_a_goal_of_its_own_is_refused(reward, ends):
    bench = Bench(lambda achieved, desired, info: reward(achieved, np.float32([9]), info), ends)
    with pytest.raises(ArgmaxError, match=r"ignores its desired_goal.*self\.goal"):
        bench.walk([0, 1] * 12, 9, reward)


def test_a_reward_that_follows_the_environments_state_is_refused():
    toll = [0]
    bench = Bench(lambda *step: sparse(*step) - toll[0])
    bench.add((0, 0, 9), -1, (1, 1, 9))
    toll[0] = 1
    with pytest.raises(ArgmaxError, match="two rewards for the same arguments"):
        bench.add((1, 1, 9), -2, (2, 2, 9))


def test_a_cost_of_the_place_is_not_taken_for_a_goal_of_its_own():
    def muddy(achieved, desired, info):
        return -1.0 - (achieved[..., 0] == 1)

    def within_two(achieved, desired, info):
        return muddy(achieved, desired, info) + (abs(achieved - desired)[..., 0] <= 2)

    for reward, ends, goal in ((muddy, lambda *step: sparse(*step) == 0, 9), (within_two, None, 2)):
        bench = Bench(reward, ends)
        bench.walk([0, 1, 3] * 14, goal, reward)
        assert len(bench.replay) == 41


@pytest.mark.parametrize(
    "ends",
    [
        lambda achieved, desired, info: achieved[..., 0] == 9,
        lambda achieved, desired, info: (achieved[..., 0] >= 0) & (achieved == desired).all(),
    ],
)
def test_ends_are_right_though_compute_terminated_has_its_own_goal_or_mixes_rows(ends):
    bench = Bench(ends=ends)
    bench.walk([0, 1, 2], goal=9)
    assert bench.outcomes() == {(0, 1): (0, 0), (0, 2): (-1, GAMMA), (1, 2): (0, 0)}


@pytest.mark.parametrize(
    "reward",
    [
        lambda achieved, desired, info: sparse(achieved, desired, info) / 2 - np.linalg.norm(achieved - desired) / 2,
        lambda achieved, desired, info: -abs(achieved[0] - desired[0]),
        lambda achieved, desired, info: (achieved[:, 0] - desired[:, 0]) * 0 - abs(achieved - desired).max(),
    ],
)
def test_each_step_gets_its_own_reward_from_a_function_that_mixes_rows_also_after_a_resume(reward):
    bench = Bench(reward)
    bench.walk([0, 1, 2], 9, lambda achieved, desired, info: np.sum(reward(achieved[None], desired[None], info)))
    assert {key: paid for key, (paid, _) in bench.outcomes().items()} == {(0, 1): 0, (0, 2): -1, (1, 2): 0}
    resumed = Bench(reward).replay.goal_task
    resumed.set_state(bench.replay.goal_task.get_state())
    assert resumed.get_state()["take_batches"] == [False, True]
