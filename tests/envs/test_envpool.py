"""EnvPool's tasks, as `envpool:ID`."""

import numpy as np
import pytest

import argmax
from argmax import ArgmaxError, importing
from argmax.envs.journal import Journal
from argmax.envs.making import make_env, make_environments, resolve
from argmax.envs.settings import EnvSettings
from argmax.envs.vector.pools import PoolEnvironments
from tests import toys

CARTPOLE = "envpool:CartPole-v1"


def made(threads=1, **settings):
    return make_environments(resolve(EnvSettings(**settings)), threads)


def steps_of(journal, count):
    """For each row, its steps among `count` joint ones. Actions depend on the observations alone."""
    envs = journal.environments
    rows = [[] for _ in range(envs.count)]
    for _ in range(count):
        envs.send(envs.observations.view(np.int32)[:, 0] // 2 % 2)
        step = journal.receive()
        columns = step.observations, step.actions, step.rewards, step.next_observations, step.terminated, step.truncated
        for row in step.streams:
            rows[row].append([column[row].tolist() for column in columns])
    return rows


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_each_row_has_the_steps_of_envpools_own_environment_without_those_that_only_reset():
    import envpool

    journal = Journal(made(id=CARTPOLE, num_envs=3, kwargs={"max_episode_steps": 20}), 0, {})
    journal.start()
    rows = steps_of(journal, 600)
    for steps, seed in zip(rows, journal.get_state()["seeds"], strict=True):
        alone = envpool.make_gymnasium("CartPole-v1", seed=seed)
        observations, _ = alone.reset()
        for step in steps:
            after, (reward,), (terminated,), _, info = alone.step(np.array([step[1]]))
            truncated = info["elapsed_step"][0] == 20
            assert step == [observations[0].tolist(), step[1], reward, after[0].tolist(), terminated, truncated]
            observations = alone.reset()[0] if terminated or truncated else after
    assert len({(step[4], step[5]) for steps in rows for step in steps}) == 4


def test_a_hole_on_the_last_step_of_the_time_limit_is_terminal():
    with make_env(EnvSettings(id="envpool:FrozenLake-v1", kwargs={"max_episode_steps": 2})) as lake:
        lake.reset(seed=0)
        ends = set()
        for _ in range(40):
            assert lake.step(1)[2:4] == (False, False)
            square, _, terminated, truncated, _ = lake.step(1)
            ends.add((square == 5, terminated, truncated))
            lake.reset()
    assert ends == {(True, True, True), (False, False, True)}


@pytest.mark.parametrize(("stop", "limit"), [(30, 18), (205, 500), (212, 500), (219, 18)])
def test_a_resume_repeats_only_the_steps_since_the_last_round_of_seeds_and_goes_on_the_same(stop, limit):
    whole, resumed = (
        Journal(made(id=CARTPOLE, num_envs=5, kwargs={"max_episode_steps": limit}), 0, {}) for _ in range(2)
    )
    for journal in whole, resumed:
        journal.environments.reseed_every = 50
    whole.start()
    steps_of(whole, stop)
    state = whole.get_state()
    assert resumed.set_state(state)
    assert steps_of(resumed, 120) == steps_of(whole, 120)
    assert max(map(len, state["actions"].values())) < 100
    assert state["seeds_used"] == 1 + stop // 50  # so a round needs one pool, and not one for each environment


def test_new_seeds_cut_no_episode_short():
    journal = Journal(made(id=CARTPOLE, num_envs=4), 0, {})
    journal.environments.reseed_every = 30
    journal.start()
    starts = []
    for steps in steps_of(journal, 200):
        for step, following in zip(steps, steps[1:], strict=False):  # noqa: RUF007
            assert (following[0] != step[3]) == step[4]
            starts += [tuple(following[0])] if step[4] else []
    assert len(set(starts)) == len(starts) > 20


def test_a_run_resumes_to_the_same_weights_and_opens_without_trust():
    keys = {"env__id": CARTPOLE, "engine": "eager"}
    whole = toys.train("whole", steps=90, **keys)
    toys.train("parts", steps=61, **keys)
    toys.assert_same(toys.weights_of(toys.train("parts", steps=90, **keys).agent), toys.weights_of(whole.agent))
    assert EnvSettings(id=CARTPOLE).code() == []
    assert EnvSettings(id="envpool:make").code() == ["envpool:make"]
    agent = argmax.load("whole")
    together, alone = (argmax.evaluate(agent, 5, env=env, epsilon=0.5).returns for env in (None, agent.make_env()))
    assert list(together) == list(alone)
    assert len(set(together)) > 1


@pytest.mark.parametrize(
    "settings", [{"id": "envpool:Play2048-v1"}, {"id": "envpool:Game2048-v1", "keys": ["board"]}], ids=str
)
def test_a_tasks_masks_and_parts_are_those_of_its_single_form(settings):
    with made(num_envs=2, **settings) as envs, make_env(EnvSettings(**settings)) as single:
        assert isinstance(envs, PoolEnvironments)
        envs.reset({0: 1, 1: 9})
        observation, info = single.reset(seed=9)
        masks = []
        for _ in range(20):
            masks.append((info if "action_mask" in info else observation)["action_mask"].tolist())
            assert envs.masks[1].tolist() == masks[-1]
            np.testing.assert_array_equal(envs.observations[1], envs.observation_encoding.encode([observation])[0])
            actions = envs.masks.argmax(axis=1)
            envs.send(actions)
            envs.finish_step()
            observation, *_, info = single.step(actions[1])
    assert not np.all(masks)


def test_an_atari_game_goes_on_after_a_lost_life_and_obeys_the_atari_section():
    with made(2, id="envpool:Breakout-v5", num_envs=2, history=2, atari={"max_frames": 240}) as envs:
        envs.reset({0: 0, 1: 1})
        steps = []
        for _ in range(60):
            envs.send(np.array([1, 0]))  # only the first game serves the ball, and then it misses
            steps.append(envs.receive())
    lives = np.array([5] + [step.infos[0]["lives"] for step in steps])
    assert lives[-1] < 5
    assert [step.life_lost.tolist() for step in steps] == [[is_lost, False] for is_lost in np.diff(lives) < 0]
    assert [step.truncated.tolist() for step in steps] == [[False, False]] * 59 + [[True, True]]
    assert not any(step.terminated.any() for step in steps)
    assert envs.observation_encoding.frames == 2
    np.testing.assert_array_equal(steps[9].next_observations[:, 0], steps[9].observations[:, 1])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"id": "envpool:CartPol-v1"}, "Did you mean 'CartPole-v1'"),
        ({"id": "envpool:TicTacToe-v1"}, "several players"),
        ({"id": CARTPOLE, "kwargs": {"batch_size": 1}}, "sets EnvPool's 'batch_size' itself"),
        ({"id": CARTPOLE, "kwargs": {"base_path": "elsewhere"}}, "could run a program"),
        ({"id": CARTPOLE, "kwargs": {"length": 1}}, "could not be made.*'length'"),
        ({"id": "envpool:Pong-v5", "kwargs": {"episodic_life": True}}, "Use env.atari"),
    ],
)
def test_what_cannot_be_trained_is_refused(settings, cause):
    with pytest.raises(ArgmaxError, match=cause):
        made(**settings)


def test_a_task_draws_itself_or_says_that_it_cannot():
    assert make_env(EnvSettings(id=CARTPOLE), render_mode="rgb_array").render().shape == (400, 600, 3)
    with pytest.raises(ArgmaxError, match="cannot draw envpool:FrozenLake-v1"):
        make_env(EnvSettings(id="envpool:FrozenLake-v1"), render_mode="rgb_array")


def test_a_missing_package_gives_the_cure(monkeypatch):
    monkeypatch.setattr(importing, "is_installed", lambda name: False)
    with pytest.raises(ArgmaxError, match=r"pip install 'argmax-rl\[envpool\]'"):
        made(id=CARTPOLE)
