"""Atari games that rest once their episodes have ended, while the others play on."""

import numpy as np
import pytest

import argmax
from argmax.envs.atari.environments import AtariEnvironments
from argmax.envs.making import make_env, make_environments, resolve
from argmax.envs.settings import EnvSettings
from argmax.playing.episodes import play
from tests.toys import small_agent

BREAKOUT = {"id": "ALE/Breakout-v5", "num_envs": 3}


def fitful_player(envs, playing):
    """Choose actions that give each episode its own pace, so that episodes end at different times."""
    actions = np.zeros(envs.count, np.int64)
    for row, episode in playing.items():
        actions[row] = 1 + int(envs.observations[row].sum()) % 3 if episode % 2 else 1
    return actions


def arrays_of(step, row):
    return {name: value[row].tobytes() for name, value in vars(step).items() if isinstance(value, np.ndarray)}


def moves_in(envs):
    with envs:
        return [
            (episode, ends, step.infos[row], arrays_of(step, row))
            for episode, step, row, ends, *_ in play(envs, fitful_player, 5, seed=0, max_steps=250)
        ]


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
def test_games_that_rest_give_the_moves_of_one_vector_environment(threads):
    settings = resolve(EnvSettings(**BREAKOUT))
    plain = moves_in(make_environments(settings, threads))
    assert len({sum(move[0] == episode for move in plain) for episode in range(5)}) > 1
    assert moves_in(make_environments(settings, threads, resting=True)) == plain


def test_an_evaluation_emulates_no_game_past_its_end(monkeypatch):
    with make_env(resolve(EnvSettings(**BREAKOUT))) as env:
        network = {"torso": "mlp", "hidden": []}
        agent = small_agent(env.observation_space, env.action_space, network=network, env=BREAKOUT)
    sent = []
    send = AtariEnvironments.send

    def recording_send(envs, actions):
        sent.extend(actions)
        send(envs, actions)

    monkeypatch.setattr(AtariEnvironments, "send", recording_send)
    result = argmax.evaluate(agent, 4, epsilon=1)
    assert len(set(result.lengths)) > 1
    assert len(sent) == sum(result.lengths)
