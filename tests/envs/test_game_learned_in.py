"""A policy keeps the Atari game that it learned in, and how its frames were made, wherever the game is named again."""

import copy
import io

import gymnasium
import pytest

import argmax
from argmax import ArgmaxError
from argmax.agents import DoubleDQN
from argmax.config.loading import load_config
from argmax.envs.making import make_env, resolve
from argmax.envs.settings import EnvSettings
from argmax.playing.environments import env_settings_from

PONG = "ALE/Pong-v5"
QBERT = "ALE/Qbert-v5"
INVADERS = "ALE/SpaceInvaders-v5"  # whose actions are Pong's
HABITS = {"life_loss_clears_stack": True, "fire_on_reset": True, "fire_each_life": True, "max_in_colour": True}
OPENING = 2  # the steps whose actions `fire_each_life` replaces, so that every policy plays them alike
SMALL = {"network.width": 0.25, "network.hidden": [8], "agent.batch_size": 4, "engine": "eager"}
TINY = {"network": {"width": 0.25, "hidden": [8]}, "replay": {"capacity": 2000}, "learning_starts": 1000}
NO_ENV = {**SMALL, "demos.pretrain_updates": 1, "demos.holdout": 0}


@pytest.fixture(scope="module")
def recording():
    return argmax.record("pretrained:pong", 1, env={"id": PONG, "atari": HABITS}, max_steps=20)


@pytest.fixture(scope="module", params=["a recording alone", "the game"])
def policy(request, recording, tmp_path_factory):
    """The file of a policy that has learned Pong, with frames that are not the default ones."""
    folder = tmp_path_factory.mktemp("run")
    if request.param == "the game":
        keys = {**SMALL, "env": {"id": PONG, "num_envs": 1, "atari": HABITS}, "steps": 0, "eval.episodes": 0}
        argmax.train("atari.yaml", keys | {"replay.capacity": 1000}, folder, progress=False)
    else:
        argmax.train(None, NO_ENV | {"demos.path": recording}, folder, progress=False)
    return folder / "last.npz"


def habits_in(env):
    return env.atari.model_dump(include=set(HABITS))


def saved_again(agent):
    file = io.BytesIO()
    agent.save(file)
    file.seek(0)
    return argmax.load(file)


def test_a_game_that_is_named_for_the_policy_makes_the_frames_that_it_learned_on(policy):
    agent = argmax.load(policy)
    for player in (agent, copy.deepcopy(agent), saved_again(agent)):
        assert habits_in(env_settings_from(PONG, player)) == HABITS
    assert habits_in(argmax.load(policy, overrides={"env.id": PONG}).config.env) == HABITS
    assert habits_in(load_config("atari.yaml", {"init_from": str(policy)}).env) == HABITS


def test_the_policy_sees_the_frames_of_the_recording_again(policy, recording):
    again = argmax.record(policy, 1, env=PONG, max_steps=OPENING + 1)
    plain = argmax.record("pretrained:pong", 1, env=PONG, max_steps=OPENING + 1)
    assert (again.observations[OPENING] == recording.observations[OPENING]).all()
    assert (again.observations[OPENING] != plain.observations[OPENING]).any()


def test_the_users_own_keys_win(policy):
    expected = HABITS | {"max_in_colour": False}
    named = {"id": PONG, "atari": {"max_in_colour": False}}
    assert habits_in(env_settings_from(named, argmax.load(policy))) == expected
    assert habits_in(argmax.load(policy, overrides={"env": named}).config.env) == expected
    assert habits_in(load_config("atari.yaml", {"init_from": str(policy), "env": named}).env) == expected


def test_an_environment_that_is_no_atari_game_gets_none_of_it(policy):
    settings = env_settings_from("CartPole-v1", argmax.load(policy))
    assert (settings.history, settings.atari) == (1, None)


def test_a_game_whose_actions_are_other_moves_is_refused(policy):
    with pytest.raises(ArgmaxError, match="would make the wrong moves"):
        argmax.evaluate(policy, 1, env=QBERT, max_steps=2)
    with pytest.raises(ArgmaxError, match="would make the wrong moves"):
        argmax.load(policy, overrides={"env.id": QBERT})


@pytest.mark.parametrize(("game", "is_copied"), [(PONG, True), (QBERT, False)])
def test_init_from_copies_the_outputs_only_for_the_same_moves(policy, game, is_copied):
    keys = {"init_from": str(policy), "env.id": game, "env.num_envs": 1, "steps": 0, "eval.episodes": 0}
    run = argmax.train("atari.yaml", keys | {"replay.capacity": 1000, "engine": "eager", "seed": 1}, progress=False)
    ours, theirs = (agent.network.output.W.array for agent in (run.agent, argmax.load(policy)))
    assert (ours == theirs).all() == is_copied


@pytest.mark.parametrize(("game", "is_copied"), [(PONG, True), (QBERT, False)])
def test_so_does_a_run_that_has_only_a_recording_of_its_game(policy, game, is_copied):
    idle = argmax.record(lambda observation: 0, 1, env=game, max_steps=20)
    keys = {"init_from": str(policy), "demos.path": idle, "network.freeze": ["output"], "seed": 1}
    run = argmax.train(None, NO_ENV | keys, progress=False)
    ours, theirs = (agent.network.output.W.array for agent in (run.agent, argmax.load(policy)))
    assert (ours == theirs).all() == is_copied


def test_a_trainer_refuses_a_recording_of_another_game(recording):
    spaces = argmax.load("pretrained:pong")
    agent = DoubleDQN(spaces.observation_space, spaces.action_space, demos={"path": recording})
    with pytest.raises(ArgmaxError, match="recorded in ALE/Pong-v5, but this run plays ALE/Qbert-v5"):
        argmax.Trainer(agent, QBERT)
    assert agent.config.env is None


@pytest.mark.parametrize("player", [lambda agent: agent, lambda agent: agent.act, lambda agent: agent.actor()])
def test_every_kind_of_player_records_its_own_frames_and_no_other_moves(policy, player):
    agent = argmax.load(policy)
    keys = argmax.record(player(agent), 1, env=PONG, max_steps=1).meta["preprocessing"]
    assert {key: keys[f"env.atari.{key}"] for key in HABITS} == HABITS
    with pytest.raises(ArgmaxError, match="would make the wrong moves"):
        argmax.record(player(agent), 1, env=QBERT, max_steps=1)


def test_a_video_takes_a_games_name(policy):
    with pytest.raises(ArgmaxError, match="would make the wrong moves"):
        argmax.video(policy, "qbert.mp4", env=QBERT, max_steps=1)
    assert argmax.video(policy, "pong.mp4", env=PONG, max_steps=1).path.stat().st_size


def untrained(**env):
    with make_env(resolve(EnvSettings(**env))) as game:
        return DoubleDQN(game.observation_space, game.action_space, env=env, **TINY)


def test_a_named_game_gets_the_policys_stack_and_joystick():
    agent = untrained(id=PONG, history=2, atari={"full_action_space": True})
    recorded = argmax.record(agent, 1, env=QBERT, max_steps=1)
    assert recorded.observations.shape == (1, 2, 84, 84)
    assert recorded.meta["preprocessing"]["env.atari.full_action_space"]


@pytest.mark.parametrize("wrappers", [[], [{"name": "TimeLimit", "kwargs": {"max_episode_steps": 9}}]])
def test_a_game_from_make_env_is_known_until_it_is_wrapped(wrappers):
    maker = untrained(id=QBERT, atari=HABITS, wrappers=wrappers)
    game = maker.make_env()
    meta = argmax.record(maker, 1, env=game, max_steps=1).meta
    assert (meta["env"], meta["preprocessing"]) == (QBERT, maker.config.env.preprocessing())
    pong = argmax.load("pretrained:pong")
    for form in (game, [game], maker.make_env):
        with pytest.raises(ArgmaxError, match="would make the wrong moves"):
            argmax.evaluate(pong, 1, env=form, max_steps=1)
    assert argmax.evaluate(pong, 1, env=gymnasium.Wrapper(game), max_steps=1).lengths == [1]


@pytest.mark.parametrize("is_named", [True, False])
def test_a_trainer_gives_a_policy_the_game_that_it_goes_on_in(is_named):
    section = {"id": INVADERS, "atari": HABITS}
    agent = untrained(id=PONG)
    argmax.Trainer(agent, section if is_named else untrained(**section).make_env, progress=False).run(1)
    saved = saved_again(agent).config.env
    assert (saved.id, habits_in(saved)) == (INVADERS, HABITS)


def test_a_trainer_refuses_a_recording_whose_frames_were_made_otherwise(recording):
    spaces = argmax.load("pretrained:pong")
    agent = DoubleDQN(spaces.observation_space, spaces.action_space, demos={"path": recording}, **TINY)
    with pytest.raises(ArgmaxError, match=r"recorded with env\.atari"):
        argmax.Trainer(agent, PONG)
