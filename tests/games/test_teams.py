"""Runs with `agent.mixer`: what they learn, that they resume and compile, and what they refuse."""

import copy

import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax import ArgmaxError
from argmax.agents import Agent
from argmax.config.loading import load_config
from argmax.envs.games.game import spaces_of
from benchmarks.learning.team_tasks import TwoStepGame
from tests import toys
from tests.game_toys import Move, Roles, ScriptedRounds
from tests.project.test_docs import examples

NOBODY = [False] * 3
SMALL = {
    "steps": 120,
    "threads": 1,
    "env": {"id": f"{__name__}:Dwindling", "num_envs": 3},
    "network": {"hidden": [8]},
    "agent": {"mixer": "qmix", "learning_starts": 30, "batch_size": 4, "train_every": 5, "target_sync_every": 25},
    "replay": {"capacity": 100},
    "self_play": {"rivals": False},
    "eval": {"episodes": 0},
    "log": {"every": 20},
}
EVERYTHING = {"network.memory": "gru", "agent.sequence_length": 2, "agent.burn_in": 1, "agent.n_step": 2}
EVERYTHING |= {"replay.prioritized": True, "agent.target_sync_every": "update", "agent.target_tau": 0.1}


class Dwindling(ScriptedRounds):
    """Three players with masks and a global state, who leave one after another."""

    def __init__(self):
        script = [
            Move(0, [1, 0, -1], [True, False, False], NOBODY),
            Move(0, [0, 2, 0], NOBODY, [False, False, True]),
            Move(0, [0, -3, 0], NOBODY, NOBODY),
        ]
        super().__init__(3, script)

    def state(self):
        return [self.time, 100 * len(self.agents)]


def train(overrides=(), out=None, callbacks=()):
    return argmax.train(SMALL, dict(overrides), out, callbacks=callbacks, progress=False)


def learned(agent):
    state = agent.core.get_state()["engine"]
    return {name: state[name] for name in ("online", "target", "plugs")}


class KilledError(BaseException):
    pass


@pytest.mark.parametrize(
    ("overrides", "device"),
    [
        ({}, "cpu"),
        pytest.param(EVERYTHING, "cpu", marks=pytest.mark.slow),
        pytest.param(EVERYTHING, "gpu", marks=pytest.mark.gpu),
    ],
)
def test_a_killed_team_resumes_bit_for_bit_in_the_compiled_engine(overrides, device):
    def kill(agent, metrics):
        if agent.steps == 100:
            raise KilledError

    overrides = overrides | {"device": device, "engine": "compiled", "checkpoint.every": 80}
    whole = train(overrides, "whole")
    with pytest.raises(KilledError):
        train(overrides, "killed", kill)
    toys.assert_same(learned(train(overrides, "killed").agent), learned(whole.agent))
    assert whole.agent.config.agent.state_size == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        {
            "agent.state_size": 0,
            "agent.value_rescale": True,
            "agent.losses": {"cql": {"weight": 2}},
            "agent.cql_weight": 1,
        },
        {"agent.mixer": "vdn", "network.head": "quantile", "network.atoms": 3, "replay.prioritized": True},
    ],
    ids=["qmix", "vdn"],
)
def test_the_compiled_update_learns_what_plain_chainer_does(overrides, device):
    overrides = overrides | {"optimizer.name": "sgd", "exploration.end": 1.0, "steps": 70}
    compiled = train(overrides | {"engine": "compiled", "device": device})
    plain = train(overrides | {"engine": "eager", "device": "cpu"})
    toys.assert_same(learned(compiled.agent), learned(plain.agent), rtol=1e-3, atol=1e-5)


def test_the_mixer_learns_and_its_target_follows_only_at_a_sync():
    def mixers_after(steps):
        plugs = learned(train({"steps": steps, "engine": "eager"}, "run").agent)["plugs"]
        return plugs["agent.mixer"]["weights/W"], plugs["agent.mixer.target"]["weights/W"]

    online, target = mixers_after(50)
    later_online, later_target = mixers_after(70)
    assert (target == online).all()
    assert (later_target == online).all()
    assert (later_online != online).any()


def test_a_teams_policy_is_one_players_and_a_copy_of_the_agent_has_its_mixer():
    run = train({"engine": "eager", "steps": 60})
    independent = train({"engine": "eager", "steps": 0, "agent.mixer": "none"})
    assert toys.weights_of(run.path / "last.npz").keys() == toys.weights_of(independent.path / "last.npz").keys()
    seen = {"observation": np.float32([1, 2]), "action_mask": np.int8([0, 1, 0])}
    assert argmax.load(run.path / "last.npz").act(seen, player=2) == 1
    toys.assert_same(learned(copy.deepcopy(run.agent)), learned(run.agent))


@pytest.mark.slow
@pytest.mark.parametrize(("mixer", "score"), [("vdn", 7), ("qmix", 8)])
def test_under_full_exploration_only_qmix_finds_the_best_of_the_two_step_game(mixer, score):
    keys = {"env.id": TwoStepGame, "agent.mixer": mixer, "steps": 4000, "threads": 1, "eval.episodes": 1}
    keys |= {"network.hidden": [16], "exploration.end": 1.0, "agent.batch_size": 32}
    assert argmax.train(None, keys, progress=False).metrics[-1]["eval_mean_return"] == score


class Latecomer(Roles):
    def reset(self, seed=None, options=None):
        results = super().reset()
        self.agents = ["left"]
        return results

    def step(self, actions):
        self.agents = list(self.possible_agents)
        return tuple(map(self.to_all, (np.ones(1, np.float32), 0, False, False, {})))


class BrokenState(Dwindling):
    def __init__(self, later):
        super().__init__()
        self.later = later

    def state(self):
        return self.later if self.time else [0, 0]


class Gallery(Roles):
    seen = spaces.Box(0, 1, (2**17,), np.float32)

    def to_all(self, value):
        return super().to_all(np.zeros(2**17, np.float32) if isinstance(value, np.ndarray) else value)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"env.id": "CartPole-v1"}, "not a game's"),
        ({"env.id": "tests.game_toys:Nim"}, "played in turns"),
        ({"env.id": Gallery}, "at most 262,144"),
        ({"self_play.rivals": True}, "says that they compete"),
        ({"network.head": "quantile"}, "Set network.head to scalar,"),
        ({"network.head": "categorical", "agent.mixer": "vdn"}, "to scalar or quantile"),
        ({"agent.name": "pqn"}, "agent.rollout is for one player's"),
        ({"agent.name": "munchausen"}, "agent.munchausen is for"),
        ({"agent.bonus": "rnd"}, "agent.bonus is for"),
        ({"agent.target": "tests.ideas:soft_target"}, "your own agent.target"),
    ],
)
def test_what_does_not_go_with_a_mixer_is_refused_before_the_run_starts(overrides, cause, tmp_path):
    with pytest.raises(ArgmaxError, match=cause):
        train(overrides, "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (Latecomer, "right has joined a game that was under way"),
        (lambda: BrokenState([1]), "reads 2 numbers from the game's state.., and it has given 1"),
        (lambda: BrokenState([1, np.nan]), "not finite"),
        (lambda: BrokenState("two"), "should give an array of numbers"),
    ],
)
def test_a_step_that_a_team_cannot_learn_from_stops_the_run(env, cause):
    with pytest.raises(ArgmaxError, match=cause):
        train({"env.id": env, "engine": "eager"})


def test_an_agent_made_from_a_games_methods_reads_the_state_that_it_declares():
    game = TwoStepGame()
    agent = Agent(game.observation_space, game.action_space, mixer="qmix", engine="eager", device="cpu")
    argmax.Trainer(agent, game, progress=False).run(2)
    shares = agent.core.learner.replay.storage.side.arrays["global_states"]
    assert shares[:2].ravel().tolist() == [1, 0, 0, 0]  # the first stage, one-hot, over both players' rows


class StateOfThoseLeft(ScriptedRounds):
    def state(self):
        return np.concatenate([self.arrays[one] for one in self.agents])


def test_a_state_that_fails_after_the_end_matters_only_if_the_game_was_truncated():
    def run(terminates):
        game = StateOfThoseLeft(2, [Move(0, [1, 1], [terminates] * 2, [False] * 2)])
        options = {"state_size": 4, "self_play": {"rivals": False}, "engine": "eager", "device": "cpu", "seed": 0}
        argmax.Trainer(Agent(*spaces_of(game), mixer="qmix", **options), game, progress=False).run(4)

    run(terminates=True)
    with pytest.raises(ArgmaxError, match=r"after a game is truncated.*ValueError.*state_size to 0"):
        run(terminates=False)


def test_an_agent_made_from_spaces_alone_is_told_what_the_game_needs():
    agent = Agent(*spaces_of(TwoStepGame()), mixer="qmix", engine="eager", device="cpu")
    with pytest.raises(ArgmaxError, match="state_size=3"):
        argmax.Trainer(agent, TwoStepGame)
    with pytest.raises(ArgmaxError, match="all the players' steps at once"):
        agent.observe(0, 0, 0.0, 1, False, player="first")


class Tug(Roles):
    def step(self, actions):
        observations, _, *rest = super().step(actions)
        return observations, {"left": actions["left"], "right": -actions["left"]}, *rest


def test_rivals_learn_for_themselves_unless_a_mixer_is_asked_for_which_gets_a_warning(caplog):
    keys = {"env.id": Tug, "steps": 0, "eval.episodes": 0, "engine": "eager"}
    assert argmax.train(None, keys, progress=False).agent.config.agent.mixer == "none"
    assert "seem to be rivals" not in caplog.text
    assert not argmax.train(None, keys | {"agent.mixer": "vdn"}, progress=False).agent.config.self_play.has_rivals(None)
    assert "seem to be rivals" in caplog.text


def test_a_short_run_from_the_starting_point_updates_more_often_and_keeps_its_pace_when_extended():
    keys = {"env.id": "tests.game_toys:Roles", "eval.episodes": 0, "engine": "eager", "agent.learning_starts": 999}
    assert load_config(None, keys | {"steps": 60_000}).agent.target_sync_every == 640
    argmax.train(None, keys | {"steps": 20}, "run", progress=False)
    agent = argmax.train(None, keys | {"steps": 60}, "run", progress=False).agent.config.agent
    assert (agent.learning_starts, agent.train_every, agent.target_sync_every) == (999, 1, 12)


@pytest.mark.slow
def test_the_pages_example_runs():
    exec(examples("teams.md")[0], page := {})
    assert page["agent"].updates
    assert page["agent"].config.agent.state_size == 54


class Dials(Roles):
    choices = spaces.MultiDiscrete([2, 3])

    def step(self, actions):
        return super().step({name: action[0] for name, action in actions.items()})


def size_of_values(nets, batch):
    return argmax.F.sum(nets.online(batch.observations).q ** 2, axis=1)


@pytest.mark.slow
def test_a_team_of_factored_players_learns_its_roles_beside_a_users_own_code():
    keys = {"env.id": Dials, "network.actions": "factored", "network.noisy": True, "steps": 600, "engine": "eager"}
    keys |= {
        "agent.losses": {"size": {"name": size_of_values, "weight": 1e-3}},
        "agent.augment": "tests.ideas:add_noise",
    }
    keys |= {"replay.prioritized": True, "replay.priority": "tests.ideas:capped", "agent.anneal.n_step": 3}
    keys |= {"agent.batch_size": 16, "optimizer.lr": 0.02, "eval.episodes": 1}
    assert train(keys).metrics[-1]["eval_mean_return"] == 4
