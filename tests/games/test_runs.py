"""A game has all that a run has, or else a clear refusal."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax import ArgmaxError
from argmax.agents import DoubleDQN
from argmax.cli import main
from argmax.config.loading import read_layers
from argmax.reports.grouping import group, split_by_measure
from argmax.reports.results import find_results
from argmax.storage.checkpoints import Checkpoints
from tests import toys
from tests.game_toys import TIC_TAC_TOE, Nim, Roles, train
from tests.project.test_docs import examples

MEMORY = {"network__memory": "gru", "agent__sequence_length": 2, "agent__burn_in": 1}


def all_of(run):
    """What a run has stored, but for its timings."""
    state = Checkpoints(run.path / "state").read_state()["loop"]["pool"]
    pool = [[array.tobytes() for array in member["weights"].values()] for member in state["members"].values()]
    lines = [{name: value for name, value in line.items() if "second" not in name} for line in run.metrics]
    policies = [toys.weights_of(argmax.load(run.path / name, "cpu")) for name in ("last.npz", "best.npz")]
    return pool, run.summary["pool"], lines, [[array.tobytes() for array in one.values()] for one in policies]


class KilledError(BaseException):
    pass


@pytest.mark.parametrize("overrides", [{}, pytest.param(MEMORY, marks=pytest.mark.slow)])
def test_a_killed_run_resumes_bit_for_bit_with_its_pool_and_openings(overrides, device):
    def kill(agent, metrics):
        if agent.steps == 100:
            raise KilledError

    overrides = overrides | {"device": device, "checkpoint__every": 80}  # in the middle of a joint step
    overrides |= {"self_play__opening_moves": 2}
    overrides |= {"engine": "compiled"} if device == "gpu" else {}
    whole = train("whole", **overrides)
    with pytest.raises(KilledError):
        train("killed", kill, **overrides)
    resumed = train("killed", **overrides)
    assert [member["step"] for member in whole.summary["pool"]] == [51, 75, 102]
    assert all_of(resumed) == all_of(whole)


def test_a_stored_run_of_a_game_goes_on_with_its_pool():
    shutil.copytree(Path(__file__).parent.parent / "fixtures/game-run", "run")
    run = argmax.resume("run", {"steps": 80}, trust=True, progress=False)
    assert [member["step"] for member in run.summary["pool"]] == [27, 51, 75]
    assert argmax.load("run/best.npz").act(1, mask=[1, 0], player="bob") == 1


@pytest.mark.slow
def test_the_examples_of_the_page_on_games_run():
    exec("\n".join(examples("games.md")), page := {})
    assert sum(page["result"].tally()) > 2
    assert page["learner"].updates > 0


def test_the_same_command_goes_on_with_a_run_that_has_found_its_rivals(caplog):
    train("run", steps=6)
    assert train("run", steps=12).agent.config.self_play.rivals is True
    assert "has changed" not in caplog.text


def test_a_report_keeps_apart_the_runs_that_met_different_opponents():
    train("runs/found", steps=6)
    train("runs/named", steps=6, eval__opponent="random")
    train("runs/team", steps=6, self_play__rivals=False)
    tasks = split_by_measure(group(find_results([Path("runs")])))
    assert {task: sorted(run.path.name for (run,) in groups.values()) for task, groups in tasks.items()} == {
        "tests.game_toys:Nim (eval.opponent=random)": ["found", "named"],
        "tests.game_toys:Nim (eval.opponent=self)": ["team"],
    }


def test_the_pools_moves_are_played_but_not_stored():
    alone = train(self_play__share=0, eval__episodes=0)
    against_pool = train(self_play__share=1, self_play__every=3, eval__episodes=0)
    assert len(alone.agent.core.learner.replay) >= 120 - 3
    assert 50 <= len(against_pool.agent.core.learner.replay) <= 80


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [{"agent.n_step": 3}, {"agent.name": "qr_dqn", "network.atoms": 8}])
def test_self_play_finds_the_winning_moves_of_nim(overrides):
    short = {"steps": 6000, "threads": 1, "env.num_envs": 8, "network.hidden": [32], "eval.episodes": 0}
    short |= {"agent.learning_starts": 100, "agent.target_sync_every": 100, "agent.train_every": 4}
    agent = argmax.train(None, {"env.id": "tests.game_toys:Nim"} | short | overrides, progress=False).agent
    for player, stones in [*(("ann", n) for n in (1, 2, 4, 5, 7, 8)), *(("bob", n) for n in (1, 2, 4, 5, 7))]:
        assert agent.act(stones, mask=[True, stones > 1], player=player) == stones % 3


def test_one_network_gives_players_who_see_the_same_thing_different_moves():
    game = Roles()
    options = {"network": {"hidden": [16]}, "optimizer": {"lr": 0.01}, "engine": "eager", "threads": 1}
    agent = DoubleDQN(game.observation_space, game.action_space, learning_starts=40, train_every=2, **options)
    argmax.Trainer(agent, game, progress=False).run(200)
    assert [agent.act(np.zeros(1), player=name) for name in ("left", "right")] == [0, 1]
    assert argmax.evaluate(agent, 2, env=Roles).returns == [4, 4]  # the team's sum


def test_a_loop_of_ones_own_keeps_each_players_steps_and_memory_apart():
    game = Nim()
    agent = DoubleDQN(game.observation_space, game.action_space, network={"memory": "gru"}, engine="eager")
    fresh = agent.q_values([4], player="bob")
    agent.act(5, player="ann")
    np.testing.assert_array_equal(agent.q_values([4], player="bob"), fresh)
    agent.act(4, player="bob")
    assert (agent.q_values([4], player="bob") != fresh).any()
    agent.start_episode()
    np.testing.assert_array_equal(agent.q_values([4], player="bob"), fresh)
    for player, before, after in [("ann", 8, 6), ("bob", 7, 5), ("ann", 6, 4), ("bob", 5, 3)]:
        agent.observe(before, 1, 0.0, after, False, player=player)
    assert agent.core.learner.replay.storage.table["following"][:4].tolist() == [2, 3, -1, -1]


@pytest.mark.parametrize(
    ("env", "name"),
    [
        (TIC_TAC_TOE, "games.yaml"),
        ("pettingzoo.classic.rps_v2:parallel_env", "games.yaml"),
        ("pettingzoo.classic.connect_four_v3:env", "boards.yaml"),
        ("tests.game_toys:Roles", "teams.yaml"),
    ],
)
def test_the_starting_point_goes_by_whether_the_players_are_rivals(env, name):
    assert read_layers(None, {"env.id": env}, None).starting_point == name


class Unlike(Nim):
    def action_space(self, agent):
        return spaces.Discrete(2 if agent == "ann" else 3)


class UnlikeWithMasks(Unlike):
    seen = spaces.Dict(action_mask=spaces.MultiBinary(3))


class KeepsTheTurn(Nim):
    def play(self, mover, action):
        self.terminations[mover] = True

    def _was_dead_step(self, action):
        pass


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"env__id": Unlike}, r"same action space.*Discrete\(2\).*Discrete\(3\).*pad_action_space"),
        ({"env__id": UnlikeWithMasks}, r"a 0 for each action that this adds\.$"),
        ({"env__id": KeepsTheTurn}, "_was_dead_step"),
        ({"env__id": "pettingzoo.classic.tictactoe_v3"}, "tictactoe_v3:env for turns"),
        ({"env__history": 2}, "network.memory"),
        ({"env__wrappers": ["NormalizeReward"]}, "is for one agent"),
        ({"distributed__actors": 2}, "distributed is for tasks with one agent"),
        ({"eval__opponent": "randon"}, "an opponent is random.*'random'"),
    ],
)
def test_what_does_not_go_with_a_game_is_refused_before_the_run_starts(overrides, cause, tmp_path):
    with pytest.raises(ArgmaxError, match=cause):
        train("run", **overrides)
    assert not (tmp_path / "run").exists()


def test_an_agent_says_what_it_needs_to_know_of_the_players():
    game = Nim()
    agent = DoubleDQN(game.observation_space, game.action_space, engine="eager")
    with pytest.raises(ArgmaxError, match=r"player=, which is one of \['ann', 'bob'\]"):
        agent.act(4)
    with pytest.raises(ArgmaxError, match="no player 'anne'"):
        agent.act(4, player="anne")
    with pytest.raises(ArgmaxError, match="cannot be recorded"):
        argmax.record(agent, 1, env=game)
    with pytest.raises(ArgmaxError, match="neither method is called"):
        argmax.Trainer(DoubleDQN(game.seen, game.choices, engine="eager"), game)


@pytest.mark.slow
def test_a_game_of_pettingzoos_own_is_scored_filmed_and_exported_with_no_trust(capsys):
    onnxruntime = pytest.importorskip("onnxruntime")
    wrappers = ["pettingzoo.utils.wrappers:OrderEnforcingWrapper"]
    train("wrapped", env__id=TIC_TAC_TOE, env__wrappers=wrappers, steps=10)
    run = train("run", env__id=TIC_TAC_TOE)
    main(["evaluate", "run/best.npz", "--opponent", "wrapped", "--json", "--video", "game.gif"])
    printed = json.loads(capsys.readouterr().out)
    assert [sum(tally.values()) for tally in printed["by_seat"].values()] == [1, 1]
    game = run.agent.make_env()
    game.reset()
    game.step(4)
    seen = game.observe("player_2")
    argmax.export(run.agent, "policy.onnx")
    inputs = {"observations.observation": seen["observation"][None], "observations.acting_player": np.array([1])}
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(None, inputs)
    np.testing.assert_allclose(exported, run.agent.q_values([seen], player="player_2"), atol=1e-5)
