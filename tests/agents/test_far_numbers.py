"""An environment's numbers that are far from 0, such as Unix times, stay apart in float32."""

import copy

import gymnasium
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from gymnasium import spaces

import argmax
from argmax.envs.encoding.spaces import has_offsets
from tests import toys
from tests.toys import small_agent, warnings_in
from tests.training.test_resume import assert_pieces_equal_whole

NOON = 1_700_000_000
TIMES = NOON + 10 * np.arange(60)


class Clock(gymnasium.Env):
    """Ten minutes in steps of 10 seconds, as a vector or as a dictionary."""

    def __init__(self, dtype="float64", is_dict=False):
        self.box = spaces.Box(0, 2**31 - 1, (2,), np.dtype(dtype).type)
        self.is_dict = is_dict
        self.observation_space = spaces.Dict(at=self.box, shift=spaces.Discrete(2)) if is_dict else self.box
        self.action_space = spaces.Discrete(2)

    def at(self, tick):
        vector = np.array([TIMES[tick], 3], self.box.dtype)
        return {"at": vector, "shift": 1} if self.is_dict else vector

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tick = 0
        return self.at(0), {}

    def step(self, action):
        self.tick += 1
        return self.at(self.tick), float(action == (self.tick > 30)), self.tick == 59, False, {}

    def every_observation(self):
        return [self.at(tick) for tick in range(60)]


def distinct(agent, env):
    return len(np.unique(agent.q_values(env.every_observation()), axis=0))


def play_by_hand(agent, env):
    agent.act(env.observation_space.sample())  # a trial call settles nothing
    observation, _ = env.reset()
    for _ in range(3):
        following, reward, *_ = env.step(0)
        agent.observe(observation, 0, reward, following, False)
        observation = following


def play_by_trainer(agent, env):
    argmax.Trainer(agent, env, progress=False).run(3)


@pytest.mark.parametrize("play", [play_by_hand, play_by_trainer])
@pytest.mark.parametrize(("dtype", "is_dict"), [("float64", False), ("int64", True), ("int32", False)])
def test_times_stay_apart_in_the_agent_its_copies_and_its_onnx_model(play, dtype, is_dict):
    env = Clock(dtype, is_dict)
    agent = small_agent(env.observation_space, engine="eager")
    play(agent, env)
    observations = env.every_observation()
    expected = agent.q_values(observations)
    assert distinct(agent, env) == 60
    agent.save("policy.npz")
    for twin in (argmax.load("policy.npz"), copy.deepcopy(agent)):
        twin.observe(observations[40], 0, 0.0, observations[41], False)
        np.testing.assert_array_equal(twin.q_values(observations), expected)
    encoding = agent.core.policy.observations
    np.testing.assert_equal(encoding.decode(encoding.encode(observations)[7]), observations[7])
    argmax.export(agent, "model.onnx")
    batch = {"observations": np.array(observations)}
    if is_dict:
        batch = {f"observations.{key}": np.array([one[key] for one in observations]) for key in ("at", "shift")}
    np.testing.assert_allclose(onnxruntime.InferenceSession("model.onnx").run(None, batch)[0], expected, 1e-4, 1e-4)


CLOCK = {"env.id": f"{__name__}:Clock", "engine": "eager"}


def test_a_run_with_a_history_of_times_resumes_bit_for_bit():
    assert_pieces_equal_whole([21, 70], **CLOCK, **{"env.history": 2})
    encoding = argmax.load("pieces", trust=True).core.policy.observations
    np.testing.assert_array_equal(encoding.encode([[[NOON + 10, 3], [NOON + 20, 3]]]), [[[10, 3], [20, 3]]])


def test_init_from_keeps_a_policys_offsets_and_fits_them_for_one_that_has_none():
    first = toys.train("first", steps=10, **CLOCK)
    second = toys.train("second", steps=10, init_from="first", **CLOCK, **{"env.kwargs": {"dtype": "int64"}})
    times = Clock().every_observation()
    np.testing.assert_array_equal(second.agent.q_values(times), first.agent.q_values(times))
    small_agent(spaces.Box(-1, 1, (2,), np.float64), network={"hidden": [16], "normalize": True}).save("near.npz")
    assert has_offsets(toys.train("third", steps=10, init_from="near.npz", **CLOCK).agent.observation_space)


def test_a_table_takes_the_offsets_of_a_policy_from_an_environment():
    first = toys.train("first", steps=10, **CLOCK)
    table = pd.DataFrame({"at": TIMES, "crew": 3, "move": TIMES // 10 % 2, "gain": 1.0})
    columns = {"observation": ["at", "crew"], "action": "move", "reward": "gain"}
    demos = {"path": table, "columns": columns, "pretrain_updates": 1, "holdout": 0}
    config = {"agent": "cql", "engine": "eager", "demos": demos}
    second = argmax.train(config, {"init_from": "first", "optimizer.lr": 1e-12}, progress=False)
    np.testing.assert_allclose(second.agent.q_values(table), first.agent.q_values(Clock().every_observation()), 1e-4)


@pytest.mark.parametrize("is_dict", [False, True])
def test_a_recording_keeps_every_time_and_gives_an_agent_its_offsets(is_dict):
    env = Clock(is_dict=is_dict)
    argmax.record(lambda observation: 0, episodes=1, env=env).save("demos.npz")
    agent = small_agent(env.observation_space, demos={"path": "demos.npz", "pretrain_updates": 0}, engine="eager")
    stored = agent.core.start_learning().replay.observations(pinned=True)
    assert set(np.diff(np.unique(stored[:, 0]))) == {10}
    assert set(stored[:, 0]) <= set(agent.core.policy.observations.encode(env.every_observation())[:, 0])


def test_a_policy_that_learned_without_offsets_gets_none():
    env = Clock()
    small_agent(env.observation_space).save("policy.npz")
    agent = argmax.load("policy.npz", overrides={"engine": "eager"})
    before = agent.q_values(env.every_observation())
    play_by_trainer(agent, env)
    np.testing.assert_array_equal(agent.q_values(env.every_observation()), before)


@pytest.mark.parametrize(("value", "seen", "warnings"), [(1e6, 1e6, 0), (NOON, 0, 1)])
def test_a_users_link_gets_numbers_as_they_are_unless_whole_ones_would_merge(value, seen, warnings, caplog):
    agent = small_agent(spaces.Box(0, np.inf, (4,), np.float64), network=toys.Mlp(), engine="eager")
    agent.act(np.full(4, value), explore=True)
    assert agent.core.policy.observations.encode([np.full(4, value)])[0, 0] == seen
    assert len(warnings_in(caplog)) == warnings


@pytest.mark.parametrize(("level", "spread"), [(50_000, 1e-3), (-47.6, 1e-5)])
def test_a_normalizer_gets_small_moves_about_a_level_as_it_gets_them_about_zero(level, spread):
    moves = np.random.default_rng(0).random((50, 2)) * spread
    moves[0] = 0
    found = []
    for observations in (moves, moves + level):
        space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
        agent = small_agent(space, network={"hidden": [8], "normalize": True}, engine="eager")
        for index in range(49):
            agent.observe(observations[index], index % 2, 1.0, observations[index + 1], False)
        assert agent.updates
        found.append(agent.q_values(observations))
    np.testing.assert_allclose(found[1], found[0], atol=1e-4)


@pytest.mark.parametrize(("dtype", "normalize"), [("float32", True), ("int64", True), ("float64", False)])
def test_other_numbers_at_a_modest_level_reach_the_network_as_they_are(dtype, normalize):
    agent = small_agent(spaces.Box(0, 99, (2,), np.dtype(dtype).type), network={"normalize": normalize}, engine="eager")
    agent.act(np.full(2, 47, dtype), explore=True)
    assert not has_offsets(agent.observation_space)


@pytest.mark.slow
def test_ape_x_actors_use_the_learners_offsets():
    run = toys.train("run", steps=80, **CLOCK, distributed={"actors": 1, "batch_steps": 20}, **{"eval.episodes": 0})
    stored = run.agent.core.learner.replay.observations(pinned=False)
    assert set(np.diff(np.unique(stored[:, 0]))) == {10}
    assert stored[:, 0].min() == 0
