"""Atari's preprocessing and protocols: frame skip, sticky actions, lost lives and the limit on frames."""

import numpy as np
import pytest

import argmax
from argmax.envs.atari import emulators
from argmax.envs.atari.environments import AtariEnvironments
from argmax.envs.making import make_env, make_environments, resolve
from argmax.envs.settings import AtariSettings, EnvSettings
from tests import toys
from tests.toys import small_agent

NOOP, FIRE, UP, DOWN = range(4)


def settings(env_id, **atari):
    return resolve(EnvSettings(id=env_id, atari=atari))


def play(env_settings, actions):
    with make_environments(env_settings) as envs:
        envs.reset({0: 1})
        start = envs.info["episode_frame_number"][0]
        steps = []
        for action in actions:
            envs.send(np.array([action]))
            steps.append(envs.receive())
        return steps, start, envs.info["episode_frame_number"][0]


def test_a_step_is_four_frames_and_sticky_as_the_config_says_whatever_the_id():
    def screens(env_id, **atari):
        steps, start, end = play(settings(env_id, **atari), [UP, DOWN, DOWN, UP, NOOP] * 10)
        assert end - start == 200
        return np.array([step.next_observations for step in steps]).tobytes()

    plain = screens("ALE/Pong-v5", no_op_starts=0)
    assert screens("PongNoFrameskip-v4", protocol="sticky", sticky_actions=0) == plain
    assert screens("PongNoFrameskip-v4", protocol="sticky") != plain


@pytest.mark.parametrize(("protocol", "lost"), [("nature", 4), ("sticky", 0)])
def test_a_lost_life_ends_only_the_backup(protocol, lost):
    steps, _, _ = play(settings("ALE/Breakout-v5", protocol=protocol), [FIRE] * 250)
    end = next(at for at, step in enumerate(steps) if step.terminated[0])
    assert sum(step.life_lost[0] for step in steps[: end + 1]) == lost
    for at in range(end + 1):
        np.testing.assert_array_equal(steps[at].next_observations[0, :3], steps[at].observations[0, 1:])
    assert not steps[end + 1].observations[0, :3].any()


def test_reported_returns_are_unclipped_and_for_the_whole_game():
    run = toys.train(
        env={"id": "ALE/SpaceInvaders-v5", "num_envs": 1},
        agent={"reward_clip": "sign", "learning_starts": 10**6},
        **{"steps": 1000, "network.torso": "mlp", "exploration.end": 1, "replay.capacity": 1000, "eval.episodes": 0},
    )
    first = next(row for row in run.metrics if "return" in row)
    game = run.agent.core.learner.replay.storage.table[: int(first["episode_length"])]
    assert (game["continues"] == 0).sum() == 3
    assert first["return"] >= 5 * game["reward"].sum() > 0


def test_a_policy_that_never_fires_is_truncated():
    """The limit is 108,000 frames unless set; the test sets a lower one to be quick."""
    assert settings("ALE/Breakout-v5").atari.max_frames == 108_000
    config = {"id": "ALE/Breakout-v5", "atari": {"max_frames": 400, "no_op_starts": 0}}
    with make_env(resolve(EnvSettings(**config))) as env:
        agent = small_agent(env.observation_space, env.action_space, network={"torso": "mlp", "hidden": []}, env=config)
        observation, info = env.reset(seed=0)
        assert (observation.shape, observation.dtype, info["lives"]) == ((4, 84, 84), np.uint8, 5)
    agent.network.output.b.array[NOOP] = 100
    result = argmax.evaluate(agent, 1)
    assert (result.returns, result.lengths, result.truncated) == ([0], [100], [True])


def test_games_in_groups_are_those_of_one_vector_environment(monkeypatch):
    from ale_py.vector_env import AtariVectorEnv

    monkeypatch.setattr(emulators, "group_count", lambda games, threads: 2)
    plain = AtariVectorEnv(
        "space_invaders",
        3,
        autoreset_mode="SameStep",
        noop_max=31,
        repeat_action_probability=0.25,
        use_fire_reset=False,
        max_num_frames_per_episode=600,
        reward_clipping=False,
    )
    rules = AtariSettings(no_op_starts=30, sticky_actions=0.25, fire_on_reset=False, max_frames=600)
    with AtariEnvironments("space_invaders", 3, 4, rules, threads=2) as envs:
        envs.reset({0: 5, 1: 6, 2: 7})
        np.testing.assert_array_equal(envs.observations, plain.reset(seed=np.array([5, 6, 7]))[0])
        totals = np.zeros((2, 3))
        for time, actions in enumerate(np.random.default_rng(0).integers(0, 6, (180, 3))):
            if time == 20:
                envs.reset({2: 9})
                plain.reset(seed=np.array([9]), options={"reset_mask": np.array([False, False, True])})
            envs.send(actions)
            step = envs.receive()
            observations, rewards, _, truncated, info = plain.step(actions)
            np.testing.assert_array_equal(envs.observations, observations)
            for row, is_over in enumerate(truncated):
                last = info["final_obs"] if is_over else observations
                np.testing.assert_array_equal(step.next_observations[row], last[row])
            np.testing.assert_array_equal([step.scores, step.truncated], [rewards, truncated])
            assert [one["lives"] for one in step.infos] == info["lives"].tolist()
            totals += [rewards, truncated]
    assert totals.all()


@pytest.mark.parametrize(("threads", "cores", "groups"), [(2, 2, 4), (4, 4, 2), (16, 16, 1), (2, 8, 1), (1, 1, 1)])
def test_games_are_grouped_only_where_that_takes_no_more_cores_and_starts_sooner(threads, cores, groups, monkeypatch):
    monkeypatch.setattr(emulators, "available_cores", lambda: cores)
    assert emulators.group_count(16, threads) == groups
