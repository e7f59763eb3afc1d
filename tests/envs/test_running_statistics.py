"""Wrappers that keep statistics: they belong to the policy, and reported returns are the environment's own."""

import copy
import json
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import argmax
from argmax.envs.making import adopt
from argmax.envs.running_statistics import SharedStatistics, Statistics
from argmax.storage.archive import read_archive, write_archive
from argmax.storage.policy_file import read_policy
from tests import toys
from tests.toys import assert_same, small_agent, warnings_in, weights_of

BOTH = ["NormalizeObservation", "NormalizeReward"]


class Sign(gymnasium.Env):
    """An environment whose observation, 100 or 110, says which action pays for the five steps of an episode.

    Statistics from within one episode cannot tell the two apart.
    """

    observation_space = spaces.Box(0, 200, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, shown=None, offset=0):
        self.shown = [] if shown is None else shown
        self.offset = offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        self.clock = 0
        return self.show(), {}

    def step(self, action):
        self.clock += 1
        return self.show(), float(action == self.side), self.clock == 5, False, {}

    def show(self):
        self.shown.append(100 + 10 * self.side + self.offset)
        return np.float32(self.shown[-1:])


def learn_sign(out="run", **more):
    settings = {"steps": 600, "agent__gamma": 0.0, "optimizer__lr": 0.01, "eval__episodes": 6}
    return toys.train(out, env={"id": Sign, "wrappers": BOTH}, **settings | more)


def test_the_policy_scores_in_its_run_once_loaded_and_as_onnx(caplog):
    run = learn_sign()
    agent = argmax.load("run/best.npz", env=Sign)
    assert run.summary["best_mean_return"] == 5
    assert [argmax.evaluate(agent, 1, seed).returns for seed in range(6)] == [[5]] * 6
    assert argmax.record(agent, 2).returns.tolist() == [5, 5]

    statistics = read_policy(run.path / "best.npz").statistics["obs_rms"]
    env = agent.make_env()
    for seed in range(4):
        observation = env.reset(seed=seed)[0]
        raw = env.unwrapped.shown[-1]
        np.testing.assert_allclose(observation, (raw - statistics.mean) / np.sqrt(statistics.var), rtol=1e-5)
    argmax.export(agent, "model.onnx")
    (found,) = onnxruntime.InferenceSession("model.onnx").run(None, {"observations": np.float32([[raw]])})
    np.testing.assert_allclose(found, agent.q_values([observation]), atol=1e-5)
    assert (
        toys.train("next", env={"id": Sign, "wrappers": BOTH}, init_from=run, steps=0).summary["best_mean_return"] == 5
    )
    assert not warnings_in(caplog)


@pytest.mark.parametrize("kind", ["list", "sync", "outside"])
def test_the_statistics_are_those_of_all_the_environments_together(kind):
    shown = []
    makers = [lambda offset=offset: Sign(shown, offset) for offset in (0, 30, 60)]
    wrapped = [lambda make=make: wrappers.NormalizeObservation(make()) for make in makers]
    env = {
        "list": lambda: wrapped,
        "sync": lambda: SyncVectorEnv(wrapped),
        "outside": lambda: wrappers.vector.NormalizeObservation(SyncVectorEnv(makers)),
    }[kind]()
    agent = small_agent(Sign.observation_space, learning_starts=10**6)
    argmax.Trainer(agent, env, progress=False).run(120)
    statistics = agent.core.policy.statistics["obs_rms"]
    counted = shown[: round(statistics.count)]
    assert len(counted) > 0.85 * len(shown)
    np.testing.assert_allclose([statistics.mean[0], statistics.var[0]], [np.mean(counted), np.var(counted)], rtol=1e-3)


@pytest.mark.slow
def test_a_resume_is_bit_for_bit_across_new_seeds_and_in_workers(caplog):
    env = {"id": "CartPole-v1", "wrappers": BOTH, "history": 2}
    settings = {"agent__train_every": 16, "eval": {"episodes": 0}}
    straight = toys.train("straight", env=env, steps=2200, **settings).agent
    toys.train(env=env | {"subprocess": True}, steps=2101, **settings)
    resumed = argmax.resume("run", {"steps": 2200}, progress=False).agent
    assert_same(weights_of(resumed), weights_of(straight))
    assert_same(resumed.core.get_state()["statistics"], straight.core.get_state()["statistics"])
    assert not warnings_in(caplog)


def test_evaluating_changes_neither_the_policys_statistics_nor_a_users_wrapper():
    agent = learn_sign().agent
    env = wrappers.NormalizeObservation(Sign())
    before = copy.deepcopy(agent.core.get_state()["statistics"])
    wrappers_statistics = env.obs_rms
    assert argmax.evaluate(agent, 4, env=env).returns == [5] * 4
    assert_same(agent.core.get_state()["statistics"], before)
    assert env.obs_rms is wrappers_statistics
    assert wrappers_statistics.count < 1


def cartpole():
    return gymnasium.make("CartPole-v1")


REWARD_WRAPPERS = {
    "scaled": lambda: wrappers.NormalizeReward(cartpole()),
    "clipped": lambda: wrappers.ClipReward(cartpole(), 0, 0.5),
    "both": lambda: wrappers.TransformReward(wrappers.NormalizeReward(cartpole()), lambda reward: min(reward, 0.1)),
    "in a vector": lambda: SyncVectorEnv([lambda: wrappers.NormalizeReward(cartpole())] * 2, autoreset_mode="SameStep"),
    "around a vector": lambda: wrappers.vector.NormalizeReward(SyncVectorEnv([cartpole] * 2)),
}


@pytest.mark.parametrize("make", REWARD_WRAPPERS.values(), ids=REWARD_WRAPPERS)
def test_returns_are_the_environments_own_though_the_changed_rewards_are_learned_from(make):
    agent = small_agent(learning_starts=10**6)
    trainer = argmax.Trainer(agent, make, progress=False)
    trainer.run(200)
    assert trainer.episodes
    assert all(episode.score == episode.length for episode in trainer.episodes)
    assert agent.core.learner.replay.storage.table["reward"][150:200].max() < 0.9
    result = argmax.evaluate(agent, 3, env=make)
    assert result.returns == result.lengths


class CustomNormalizer(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.centre = np.zeros(4, np.float32)

    def observation(self, observation):
        self.centre += 0.1 * (observation - self.centre)
        return observation - self.centre


class WithinEpisode(CustomNormalizer):
    def reset(self, **options):
        self.centre[:] = 0
        return super().reset(**options)


class Noisy(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.random = np.random.default_rng()

    def observation(self, observation):
        return observation + self.random.normal() + np.random.normal()  # noqa: NPY002


class NeedsTheRealOne(CustomNormalizer):
    def __init__(self, env):
        super().__init__(env)
        self.running_mean = 0.0

    def observation(self, observation):
        return super().observation(observation) * self.unwrapped.gravity


@pytest.mark.parametrize(
    ("names", "culprit"),
    [
        ([Noisy], None),
        ([NeedsTheRealOne], "NeedsTheRealOne"),
        ([CustomNormalizer], "CustomNormalizer"),
        ([WithinEpisode], None),
        (["NormalizeObservation"] * 2, "NormalizeObs"),
    ],
)
def test_state_that_cannot_be_carried_is_named_before_training(names, culprit, caplog):
    toys.train(env__wrappers=names, steps=0, eval__episodes=0)
    assert [f"wrapper {culprit}" in said for said in warnings_in(caplog)] == ([True] if culprit else [])


def test_what_cannot_be_right_is_said(caplog):
    agent = learn_sign(steps=50).agent
    argmax.evaluate(agent, 1, env=Sign)
    assert "this environment lacks that wrapper" in caplog.text
    meta, arrays = read_archive(Path("run/last.npz"), "")
    old = Path("old.npz")
    write_archive(old, meta, {k: v for k, v in arrays.items() if "weights" in k})
    argmax.evaluate(argmax.load(old, env=Sign), 1)
    assert "has no statistics" in caplog.text
    toys.train(
        "demos",
        env={"id": Sign, "wrappers": BOTH},
        demos={"path": argmax.record(agent, 1), "pretrain_updates": 0},
        steps=0,
    )
    assert "not scaled by this run's statistics" in caplog.text


def test_onnx_leaves_normalizing_to_its_user_if_a_later_wrapper_changes_the_observations(caplog):
    clip = {"name": "TransformObservation", "kwargs": {"func": np.tanh, "observation_space": None}}
    agent = toys.train(env__wrappers=["NormalizeObservation", clip], steps=20).agent
    argmax.export(agent, "model.onnx")
    (found,) = onnxruntime.InferenceSession("model.onnx").run(None, {"observations": toys.X})
    np.testing.assert_allclose(found, agent.q_values(toys.X), atol=1e-5)
    notes = {entry.key: json.loads(entry.value) for entry in onnx.load("model.onnx").metadata_props}
    assert notes["observation_mean"] == agent.core.policy.statistics["obs_rms"].mean.tolist()
    assert "as the last wrapper gives them" in caplog.text


def test_a_users_own_workers_share_statistics_and_are_warned_about_returns(caplog):
    env = AsyncVectorEnv([lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(Sign()))] * 2)
    agent = small_agent(Sign.observation_space, learning_starts=10**6)
    argmax.Trainer(agent, env, progress=False).run(100)
    env.close()
    assert agent.core.policy.statistics["obs_rms"].count > 100
    assert "reported returns are the changed ones" in caplog.text


def test_evaluating_in_the_trainers_environment_loses_no_sample():
    env = wrappers.NormalizeObservation(Sign())
    agent = small_agent(Sign.observation_space, learning_starts=10**6)
    trainer = argmax.Trainer(agent, env, progress=False)
    trainer.run(100)
    count = env.obs_rms.count
    argmax.evaluate(agent, 2, env=env)
    trainer.run(1)
    assert env.obs_rms.count == pytest.approx(count + 2)  # a reset and a step


class SignWithFee(gymnasium.ObservationWrapper):
    observation_space = spaces.Box(0, 200, (2,))

    def __init__(self, fee=3.0):
        super().__init__(Sign())
        self.fee = fee

    def observation(self, observation):
        return np.float32([observation[0], self.fee])


def test_a_number_that_was_constant_stays_at_0_when_it_moves():
    agent = toys.train(env={"id": SignWithFee, "wrappers": ["NormalizeObservation"]}, steps=30).agent
    env = agent.make_env()
    usual = env.reset(seed=0)[0]
    env.set_wrapper_attr("fee", 4.0)
    np.testing.assert_allclose(env.reset(seed=0)[0], [usual[0], 0], atol=1e-6)
    assert abs(usual[0]) > 0.3
    argmax.export(agent, "model.onnx")
    raw = np.float32([[env.unwrapped.shown[-1], 4.0]])
    (found,) = onnxruntime.InferenceSession("model.onnx").run(None, {"observations": raw})
    np.testing.assert_allclose(found, agent.q_values([usual]), atol=1e-5)


def test_actors_that_each_leave_another_tasks_statistics_behind_do_not_bring_them_back():
    start = Statistics(np.zeros(1), np.ones(1), 1e6).for_another_task()
    shared = SharedStatistics(adopt(wrappers.NormalizeObservation(Sign())), {"obs_rms": start})
    for mean in (105.0, 104.0):
        shared.add({"obs_rms": Statistics(np.array([mean]), np.array([25.0]), 50.0)}, since={"obs_rms": start})
    assert shared.statistics["obs_rms"].mean == pytest.approx(105, abs=1)
