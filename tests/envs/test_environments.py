"""Making environments from ids and factories, and encoding their observations and actions."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import argmax
from argmax import ArgmaxError
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.spaces import build_space, describe_space
from tests import toys
from tests.toys import COUNTER_STEPS, Counter, Sampled, assert_same, small_agent, stored, weights_of


def test_a_truncated_episode_bootstraps_from_its_last_observation_and_arrays_may_be_reused():
    assert stored(Counter(), 12) == COUNTER_STEPS


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_stores_the_same_steps(mode):
    vector = SyncVectorEnv([Counter] * 2, autoreset_mode=mode, copy=False)
    assert stored(vector, 24) == [step for step in COUNTER_STEPS for _ in range(2)]


def test_a_native_vector_environment_trains_and_evaluates():
    def make():
        return gymnasium.make_vec("CartPole-v1", 3, "vector_entry_point")

    run = toys.train(env={"id": make, "num_envs": 1}, eval__episodes=7)
    assert run.summary["steps"] == 300
    result = argmax.evaluate(run.agent, 7)
    assert result.returns == result.lengths
    assert min(result.lengths) >= 8


SPACES = {
    "scalar": (spaces.Box(0, 1, ()), (1,)),
    "float64 table": (spaces.Box(-1, 1, (3, 2), np.float64), (3, 2)),
    "integers": (spaces.Box(-5, 500, (3,), np.int64), (3,)),
    "channels first": (spaces.Box(0, 255, (3, 9, 7), np.uint8), (3, 9, 7)),
    "channels last": (spaces.Box(0, 255, (9, 7, 3), np.uint8), (3, 9, 7)),
    "booleans": (spaces.Box(0, 1, (5, 5, 7), bool), (7, 5, 5)),
    "plain image": (spaces.Box(0, 1, (16, 20)), (1, 16, 20)),
    "stacked images": (spaces.Box(0, 255, (2, 6, 5, 3), np.uint8), (6, 6, 5)),
    "discrete": (spaces.Discrete(5, start=-2), (5,)),
    "multi-discrete": (spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, 5]]), (11,)),
    "multi-binary": (spaces.MultiBinary((2, 3)), (2, 3)),
    "tuple": (spaces.Tuple([spaces.Discrete(3), spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,))])]), (7,)),
    "dict": (spaces.Dict(b=spaces.Box(0, 1, (2, 2)), a=spaces.Dict(c=spaces.Discrete(3))), (7,)),
}


@pytest.mark.parametrize(("space", "shape"), SPACES.values(), ids=SPACES)
def test_observation_spaces_train_save_and_record(space, shape):
    assert build_space(describe_space(space)) == space
    run = toys.train(env__id=lambda: Sampled(space), steps=60, engine="eager")
    samples = [space.sample() for _ in range(3)]
    encoding = ObservationEncoding(space)
    encoded = encoding.encode(samples)
    assert encoded.shape == (3, *shape)
    if not isinstance(space, spaces.Box):
        np.testing.assert_array_equal(encoded.reshape(3, -1), [spaces.flatten(space, one) for one in samples])
    np.testing.assert_array_equal(encoding.encode_stored(encoding.decode_for_storing(encoded)), encoded)
    batch = gymnasium.vector.utils.concatenate(space, samples, gymnasium.vector.utils.create_empty_array(space, 3))
    np.testing.assert_array_equal(argmax.load("run").q_values(batch), run.agent.q_values(samples))


def test_images_reach_a_users_link_channels_first_and_scaled():
    link = toys.Mlp()
    agent = small_agent(spaces.Box(0, 255, (5, 4, 3), np.uint8), network=link)
    images = np.random.default_rng(0).integers(0, 256, (2, 5, 4, 3), np.uint8)
    np.testing.assert_allclose(
        agent.q_values(images), link(images.transpose(0, 3, 1, 2).astype("f") / 255).array, atol=1e-6
    )


@pytest.mark.parametrize("actions", [spaces.Discrete(3, start=5), spaces.MultiDiscrete([2, 3], start=[1, -1])], ids=str)
def test_actions_are_the_environments_own(actions):
    agent = toys.train(env__id=lambda: Sampled(toys.VECTORS, actions), steps=60).agent
    assert actions.contains(agent.act(np.zeros(4)))
    encoding = agent.core.policy.actions
    assert encoding.encode([encoding.decode(n) for n in range(encoding.count)]).tolist() == list(range(encoding.count))


def test_a_mask_in_the_observation_is_obeyed_and_is_no_input():
    class InObservation(gymnasium.Wrapper):
        def __init__(self):
            super().__init__(toys.Masked())
            self.observation_space = spaces.Dict(state=self.env.observation_space, action_mask=spaces.MultiBinary(3))

        def reset(self, **options):
            state, info = self.env.reset(**options)
            return {"state": state, **info}, {}

        def step(self, action):
            state, *rest, info = self.env.step(action)
            return {"state": state, **info}, *rest, {}

    agent = toys.train(env__id=InObservation).agent
    assert agent.network.hidden[0].linear.W.shape == (16, 4)
    assert [agent.act({"state": np.zeros(4), "action_mask": mask}) for mask in np.eye(3)] == [0, 1, 2]


def test_history_and_wrappers_from_the_config():
    wrappers = [{"name": "TimeLimit", "kwargs": {"max_episode_steps": 5}}, "tests.envs.test_environments:Doubled"]
    run = toys.train(env__history=3, env__wrappers=wrappers)
    assert run.metrics[0]["return"] == 10
    assert run.agent.core.learner.replay.storage.ring.frames_added == 300 + 60
    env = argmax.load("run", trust=True).make_env()
    first = env.reset(seed=0)[0]
    second = env.step(0)[0]
    assert first.shape == (3, 4)
    np.testing.assert_array_equal(second[:2], first[1:])


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


@pytest.mark.parametrize("env_id", ["gym:CartPole-v1", "tests.envs.test_environments:make_gym"])
def test_gym_026_learns_what_gymnasium_does(env_id):
    assert_same(weights_of(toys.train("old", env__id=env_id).agent), weights_of(toys.train("new").agent))


def make_gym():
    import gym

    return gym.make("CartPole-v1")


def test_the_four_value_api_and_gyms_spaces():
    import gym

    class Old:
        observation_space = gym.spaces.Box(0, np.inf, (2,))
        action_space = gym.spaces.Discrete(2)

        def __init__(self):
            self.inner = Counter()

        def reset(self):
            return self.inner.reset()[0]

        def step(self, action):
            observation, reward, terminated, truncated, _ = self.inner.step(action)
            return observation, reward, terminated or truncated, {"TimeLimit.truncated": truncated}

    assert stored(Old(), 12) == COUNTER_STEPS
    assert small_agent(Old.observation_space, Old.action_space).observation_space == Counter.observation_space


@pytest.mark.slow
def test_workers_learn_what_one_process_does_with_an_environment_defined_in_place():
    class Local(toys.Masked):
        pass

    runs = [
        toys.train(f"run{flag}", env={"id": Local, "subprocess": flag}, steps=2200, eval__episodes=0)
        for flag in (False, True)
    ]
    assert_same(*(weights_of(run.agent) for run in runs))


def test_a_factory_in_the_current_folder():
    Path("my_local_env.py").write_text("import gymnasium\ndef make(name): return gymnasium.make(name)\n")
    assert (
        toys.train(
            env={"id": "my_local_env:make", "kwargs": {"name": "Acrobot-v1"}}, steps=10, eval__episodes=0
        ).agent.action_space.n
        == 3
    )


def test_minatar_gets_its_own_torso():
    agent = toys.train(env__id="MinAtar/Breakout-v0", steps=60).agent
    assert (agent.config.network.torso, agent.action_space.n) == ("minatar", 6)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"id": "Cartpole-v1"}, "Did you mean 'CartPole-v1'"),
        ({"id": "ALE/Pongg-v5"}, "Did you mean 'ALE/Pong-v5'"),
        ({"id": "Pendulum-v1", "wrappers": ["ClipAction"]}, "unbounded.*Leave out any ClipAction"),
        ({"id": "no_such_module:make"}, "cannot import 'no_such_module'"),
        ({"id": "tests.toys:Countr"}, "Did you mean 'Counter'"),
        ({"id": "builtins:dict"}, "needs reset, step"),
        ({"kwargs": {"gravity": 1}}, "could not be made: TypeError"),
        ({"wrappers": ["TimeLimt"]}, "Did you mean 'TimeLimit'"),
        ({"id": "ALE/Pong-v5", "kwargs": {"frameskip": 2}}, "env.atari"),
    ],
)
def test_mistakes_are_named_and_leave_no_folder(env, cause):
    with pytest.raises(ArgmaxError, match=cause):
        toys.train(env=env)
    assert not Path("run").exists()
