"""Ape-X: actors on Ray that feed one learner."""

import os
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import argmax
from argmax.config.schema import DistributedSettings
from argmax.errors import TrainingError
from argmax.plugs.resolver import PlugResolver
from argmax.ray_cluster import connected
from argmax.training.apex import Collector, actor_epsilon
from tests import toys


def test_each_actor_has_its_own_epsilon():
    assert [actor_epsilon(DistributedSettings(actors=3), n) for n in range(3)] == pytest.approx([0.4, 0.4**4.5, 0.4**8])
    assert actor_epsilon(DistributedSettings(actors=1), 0) == 0.4


def test_an_actor_sends_its_memorys_states_and_keeps_them_from_one_batch_to_the_next():
    learner = toys.train(agent={"name": "r2d2"}, env={"id": "tests.toys:Counter"}, steps=0, engine="eager").agent
    spaces = (learner.observation_space, learner.action_space)
    actor = Collector(learner.config, PlugResolver(), Path.cwd(), spaces, prefers_tables=False)
    steps = [step for _ in range(3) for step in actor.collect(toys.weights_of(learner), {}, 0, 4, [])[0]]
    state = np.zeros((2, 128), np.float32)
    for step in steps:
        np.testing.assert_allclose(step.extras["states"], state, atol=1e-6)
        _, state = learner.network.step(argmax.chainer.Variable(step.observations), state)
        state = state.array * ~(step.terminated | step.truncated)[:, None]
    assert steps[2].extras["states"].any()  # the first step of the second batch


@pytest.fixture(scope="module")
def cluster():
    with connected("local", least_cpus=4):
        yield


class Traceable(gymnasium.Wrapper):
    """A CartPole that leaves a file named after the id of the process that steps it."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.note = Path(f"{os.getpid()}.pid")

    def step(self, action):
        self.note = self.note and self.note.touch()
        return super().step(action)


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
def test_ape_x_solves_cartpole_though_an_actor_is_killed_and_resumes(caplog):
    def kill_an_actor(agent, row):
        if row["step"] == 6000:
            pids = (int(path.stem) for path in Path().glob("*.pid"))
            os.kill(next(pid for pid in pids if pid != os.getpid()), signal.SIGKILL)

    settings = {"env.id": Traceable, "distributed.actors": 2, "eval.every": 2500}
    first = argmax.train(
        "cartpole.yaml",
        {**settings, "steps": 10_001, "optimizer.decay_steps": 80_000},
        "run",
        callbacks=[kill_an_actor],
    )
    assert "starts again" in caplog.text
    assert (first.summary["steps"], first.summary["updates"], first.agent.config.replay.prioritized) == (
        10_001,
        2251,
        True,
    )
    assert first.metrics[-2]["epsilon"] == pytest.approx((0.4 + 0.4**8) / 2)
    run = argmax.train("cartpole.yaml", {**settings, "steps": 150_000, "eval.stop_at": 475}, "run")
    assert run.summary["eval_mean_return"] >= 475


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
def test_actors_streams_do_not_mix():
    run = toys.train(
        env={"id": "tests.toys:Counter", "kwargs": {"length": 50}},
        distributed={"actors": 2, "batch_steps": 6},
        steps=2000,
    )
    storage = run.agent.core.learner.replay.storage
    frames = storage.frames.read(0, 1000).view(np.float32)
    rows = storage.table[storage.table["following"] >= 0]
    assert len(rows) > 100
    np.testing.assert_array_equal(
        frames[storage.table["observation"][rows["following"]]], frames[rows["next_observation"]]
    )
    assert {row["episode_length"] for row in run.metrics if "return" in row} == {50}


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
def test_an_environment_that_raises_stops_the_run():
    with pytest.raises(TrainingError, match=r"actor 0 failed.*the simulator broke"):
        toys.train(env={"id": "tests.toys:Faulty", "kwargs": {"fault": "raise"}}, distributed={"actors": 1})
