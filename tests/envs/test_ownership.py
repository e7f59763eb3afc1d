"""Environments, arrays and agents that are used from more than one place."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import argmax
from argmax import ArgmaxError
from argmax.envs.wrappers.layers import layers_of
from tests import toys
from tests.toys import COUNTER_STEPS, Counter, assert_same, small_agent, stored, stored_steps, warnings_in, weights_of

TWICE = [step for step in COUNTER_STEPS for _ in range(2)]


@pytest.mark.parametrize(
    "several",
    [
        lambda env: [env, env],
        lambda env: [gymnasium.Wrapper(env), gymnasium.Wrapper(env)],
        lambda env: SyncVectorEnv([lambda: env] * 2),
    ],
)
def test_one_object_in_several_slots_is_copied(several, caplog):
    assert stored(several(Counter()), 24) == TWICE
    assert len(warnings_in(caplog)) == 1


@pytest.mark.parametrize("as_id", [lambda env: env, lambda env: lambda: env], ids=["itself", "factory"])
def test_one_object_for_training_and_evaluation_learns_what_new_ones_do(as_id):
    shared = toys.train("shared", env__id=as_id(gymnasium.make("CartPole-v1")), eval__every=70)
    fresh = toys.train("fresh", eval__every=70)
    assert_same(weights_of(shared.agent), weights_of(fresh.agent))
    assert shared.summary["eval_mean_return"] == fresh.summary["eval_mean_return"]


def test_one_that_cannot_be_copied_is_refused():
    env = Counter()
    env.connection = threading.Lock()
    with pytest.raises(ArgmaxError, match=r"cannot be copied.*makes a new one"):
        stored([env, env], 1)


def by_hand(agent, env):
    env.reset()
    env.step(0)


@pytest.mark.parametrize("disturb", [lambda agent, env: argmax.evaluate(agent, 1, env=env), by_hand])
def test_a_trainer_starts_new_episodes_if_another_has_played_in_its_environment(disturb):
    env = gymnasium.wrappers.TimeLimit(Counter(), 100)
    agent = small_agent(Counter.observation_space)
    trainer = argmax.Trainer(agent, env, progress=False)
    trainer.run(2)
    disturb(agent, env)
    trainer.run(6)
    assert stored_steps(agent) == COUNTER_STEPS[:2] + COUNTER_STEPS[:6]
    assert [episode.score for episode in trainer.episodes] == [6, 6]


class CustomTimeLimit(gymnasium.wrappers.TimeLimit):
    pass


WRAPPED = {
    "time limit": lambda env: gymnasium.wrappers.TimeLimit(env, 100),
    "custom time limit": lambda env: CustomTimeLimit(env, 100),
    "no time limit": gymnasium.wrappers.OrderEnforcing,
    "clipped rewards": lambda env: gymnasium.wrappers.ClipReward(env, 0, 10),
}


def same_step_again(env):
    """Play up to the very step at which the trainer stopped, which an episode's clock would not show."""
    env.reset(seed=0)
    env.step(0)
    env.step(0)


@pytest.mark.parametrize("play", [lambda env: env.step(0), lambda env: env.reset(), same_step_again])
@pytest.mark.parametrize("outside", [lambda env: env, gymnasium.Wrapper, lambda env: SyncVectorEnv([lambda: env])])
@pytest.mark.parametrize("wrap", WRAPPED.values(), ids=WRAPPED)
def test_a_trainer_notices_a_users_play_under_any_of_gymnasiums_wrappers(wrap, outside, play):
    env = wrap(Counter())
    agent = small_agent(Counter.observation_space)
    trainer = argmax.Trainer(agent, outside(env), progress=False)
    trainer.run(2)
    play(env)
    trainer.run(3)
    assert stored_steps(agent) == COUNTER_STEPS[:2] + COUNTER_STEPS[:3]


@pytest.mark.parametrize("wrap", WRAPPED.values(), ids=WRAPPED)
def test_a_trainer_goes_on_with_its_episode_after_play_in_a_copy_of_its_environment(wrap):
    env = wrap(Counter())
    agent = small_agent(Counter.observation_space)
    trainer = argmax.Trainer(agent, env, progress=False)
    trainer.run(2)
    by_hand(agent, copy.deepcopy(env))
    trainer.run(4)
    assert stored_steps(agent) == COUNTER_STEPS[:6]


def test_a_trainer_notices_a_reset_that_replaces_the_inner_environment():
    class Renewed(gymnasium.Wrapper):
        def reset(self, **options):
            self.env = gymnasium.wrappers.TimeLimit(Counter(), 100)
            return super().reset(**options)

    env = Renewed(Counter())
    agent = small_agent(Counter.observation_space)
    trainer = argmax.Trainer(agent, env, progress=False)
    trainer.run(4)
    env.reset()
    trainer.run(3)
    assert [episode.length for episode in trainer.episodes] == [3, 3]
    assert stored_steps(agent)[4:] == COUNTER_STEPS[:3]


def test_a_trainers_environment_stays_usable_copyable_and_picklable():
    env = gymnasium.make("CartPole-v1")
    description = str(env)
    spec = env.spec
    argmax.Trainer(small_agent(), env, progress=False).run(5)
    assert (str(env), env.spec) == (description, spec)
    assert isinstance(env.env, gymnasium.wrappers.OrderEnforcing)
    env.set_wrapper_attr("gravity", 5.0)
    assert env.unwrapped.gravity == env.env.env.env.gravity == env.get_wrapper_attr("gravity") == 5.0

    pickled = pickle.dumps(env)
    assert b"argmax" not in pickled
    copies = [copy.deepcopy(env), pickle.loads(pickled)]
    expected = env.step(0)[0]
    for twin in copies:
        assert twin.unwrapped is not env.unwrapped
        np.testing.assert_array_equal(twin.step(0)[0], expected)


@pytest.mark.parametrize("wrap", [gymnasium.wrappers.NormalizeObservation, gymnasium.wrappers.NormalizeReward])
def test_further_trainers_add_no_layers_to_an_environment(wrap):
    env = wrap(Counter())
    seen = []
    for _ in range(3):
        argmax.Trainer(small_agent(Counter.observation_space), env, progress=False).run(2)
        seen.append([env.env, *layers_of(env)])
    assert seen[0] == seen[1] == seen[2]


def test_environments_may_all_write_to_one_array_and_keep_one_info():
    screen = np.zeros(2, np.float32)

    class OneScreen(Counter):
        def reset(self, **options):
            screen[:] = super().reset(**options)[0]
            self.info = getattr(self, "info", {})
            self.info["time"] = 0
            return screen, self.info

        def step(self, action):
            screen[:], *outcome, _ = super().step(action)
            self.info["time"] = screen[1]
            return screen, *outcome, self.info

    assert sorted(stored([OneScreen(), OneScreen(5)], 6)) == sorted(stored([Counter(), Counter(5)], 6))
    run = toys.train(env__id=OneScreen, steps=30, log__info_keys="time")
    assert run.metrics[0]["final_info/time"] == 3


class InPlace(gymnasium.Wrapper):
    """An environment that rewrites one array for its state, given in a new dictionary, and one for its mask."""

    def __init__(self):
        super().__init__(toys.Masked())
        self.observation_space = spaces.Dict(state=self.env.observation_space, time=spaces.Discrete(2))
        self.state = np.zeros(4, np.float32)
        self.legal = np.zeros(3, bool)

    def reset(self, **options):
        self.state[:], info = self.env.reset(**options)
        self.legal[:] = info["action_mask"]
        return {"state": self.state, "time": 0}, self.legal

    def step(self, action):
        self.state[:], *outcome, info = self.env.step(action)
        self.legal[:] = info["action_mask"]
        return {"state": self.state, "time": 1}, *outcome, self.legal


def custom_loop(keep):
    """Train an agent by `act` and `observe` on `InPlace`, passing each of the environment's results through `keep`."""
    env = InPlace()
    agent = small_agent(env.observation_space, env.action_space)
    observation, mask = keep(env.reset(seed=0))
    for _ in range(100):
        action = agent.act(observation, explore=True, mask=mask)
        following, reward, terminated, truncated, next_mask = keep(env.step(action))
        agent.observe(observation, action, reward, following, terminated, truncated, mask=mask, next_mask=next_mask)
        observation, mask = keep(env.reset()) if terminated else (following, next_mask)
    return agent


def test_a_custom_loop_on_rewritten_arrays_learns_what_it_does_from_copies(caplog):
    ours = custom_loop(lambda result: result)
    theirs = custom_loop(copy.deepcopy)
    assert_same(weights_of(ours), weights_of(theirs))
    assert_same(*(agent.core.learner.replay.storage.table["mask"] for agent in (ours, theirs)))
    assert not warnings_in(caplog)


def test_without_act_only_an_episodes_first_observation_is_lost_and_that_is_said(caplog):
    env = Counter()
    agent = small_agent(Counter.observation_space)
    observation, _ = env.reset(seed=0)
    for _ in range(6):
        following, reward, terminated, truncated, _ = env.step(0)
        agent.observe(observation, 0, reward, following, terminated, truncated)
        observation = env.reset()[0] if terminated or truncated else following
    assert stored_steps(agent)[4:] == COUNTER_STEPS[4:6]
    assert "first observation is lost" in caplog.text


@pytest.mark.parametrize("acts", [False, True])
def test_a_part_that_observations_share_leaves_the_other_parts_as_given(acts, caplog):
    box = spaces.Box(0, 9, (1,))
    agent = small_agent(spaces.Dict(goal=box, x=box))
    goal = np.ones(1, np.float32)
    for x in range(6):
        if acts:
            agent.act({"goal": goal, "x": np.float32([9])})
        agent.observe({"goal": goal, "x": np.float32([x])}, 0, 0, {"goal": goal, "x": np.float32([8])}, x == 2)
    assert [step[:2] for step in stored_steps(agent)] == [(1, x) for x in range(6)]
    assert not warnings_in(caplog)


def test_a_goal_that_is_relabelled_in_its_buffer_is_stored_as_given():
    box = spaces.Box(0, 9, (1,))
    agent = small_agent(spaces.Dict(goal=box, x=box))
    goal = np.zeros(1, np.float32)
    for label in range(6):
        goal[:] = label
        agent.observe({"goal": goal, "x": np.float32([1])}, 0, 0, {"goal": goal, "x": np.float32([2])}, False)
    assert [step[:2] for step in stored_steps(agent)] == [(label, 1) for label in range(6)]


def test_threads_get_their_own_answers(device):
    agent = small_agent(network={"hidden": [64]}, device=device)
    batches = np.random.default_rng(0).normal(size=(3000 if device == "cpu" else 200, 1, 4))
    with ThreadPoolExecutor(4) as pool:  # first, so that they also race to compile
        together = list(pool.map(agent.q_values, batches))
        actions = list(pool.map(agent.act, batches[:, 0]))
    np.testing.assert_array_equal(together, [agent.q_values(batch) for batch in batches])
    assert actions == np.argmax(together, axis=2).ravel().tolist()


def test_serving_from_another_thread_changes_nothing_that_is_learned():
    alone = small_agent(name="rainbow")
    agent = small_agent(name="rainbow")
    argmax.Trainer(alone, "CartPole-v1", progress=False).run(300)
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(argmax.Trainer(agent, "CartPole-v1", progress=False).run, 300)
        while not training.done():
            assert np.isfinite(agent.q_values(toys.X[:1])).all()
    training.result()
    assert_same(weights_of(agent), weights_of(alone))


@pytest.mark.parametrize(
    "env", [{"history": 2}, {"wrappers": {"name": "FrameStackObservation", "kwargs": {"stack_size": "2"}}}]
)
def test_a_stack_of_frames_from_one_rewritten_array_has_each_frame(env):
    agent = toys.train(env={"id": Counter, **env}, steps=0).agent
    assert argmax.record(agent, 1).observations[:, :, 1].tolist() == [[0, 0], [0, 1], [1, 2]]
    made = agent.make_env()
    made.reset()
    assert made.step(0)[0][:, 1].tolist() == [0, 1]
