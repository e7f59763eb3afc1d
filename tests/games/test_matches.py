"""Scoring a game's policy against opponents, choosing the strongest, and playing it in the terminal."""

import io
import math
from dataclasses import replace

import numpy as np
import pytest

import argmax
from argmax import ArgmaxError
from argmax.agents import DoubleDQN
from argmax.cli import main
from argmax.envs.games.game import OUTCOMES
from argmax.envs.games.recognizing import as_game
from argmax.envs.games.rivals import are_opposed, has_rivals
from argmax.playing.games.results import result_for
from argmax.playing.games.terminal import as_text
from argmax.training.games.ratings import elo_rating
from tests.game_toys import Nim, Roles, Turns, perfect_at_nim, train


def play_as(agent, strategy):
    """Set the weights of a linear network for Nim, so that it takes `strategy(stones)` stones."""
    agent.network.output.W.array[...] = 0
    agent.network.output.b.array[...] = 0
    for stones in range(9):
        agent.network.output.W.array[strategy(stones) - 1, stones] = 1
    return agent


def nim_agent(strategy, stones=None):
    env = {"id": "tests.game_toys:Nim", "kwargs": {"stones": stones}, "num_envs": 3}
    game = Nim()
    agent = DoubleDQN(game.observation_space, game.action_space, network={"hidden": []}, env=env, engine="eager")
    return play_as(agent, strategy)


def take_one(observation):
    return 1


def test_a_deterministic_pair_counts_each_of_its_games_once():
    result = argmax.evaluate(nim_agent(perfect_at_nim, stones=7), 20, opponent=perfect_at_nim)
    assert result.returns == [1, -1] * 10  # whoever starts from 7 stones wins
    assert (result.tally("ann"), result.tally("bob")) == ((1, 0, 0), (0, 0, 1))
    assert "18 games were repeats" in str(result)


def test_opening_moves_vary_the_games_and_their_repeats_count_once_too():
    agent = nim_agent(perfect_at_nim, stones=7)
    result = argmax.evaluate(agent, 40, opponent=nim_agent(perfect_at_nim), opening_moves=1)
    assert result.mean_return == 0  # each opening is played from both seats
    assert (result.tally("ann"), result.tally("bob")) == ((1, 0, 1), (1, 0, 1))


def test_every_game_against_random_play_counts():
    result = argmax.evaluate(nim_agent(perfect_at_nim, stones=4), 40)
    assert result.tally("ann") == (20, 0, 0)
    wins, draws, losses = result.tally("bob")  # it wins unless the opponent happens on the right move twice
    assert (wins + losses, draws) == (20, 0)
    assert 10 <= wins < 20


def test_an_opponent_gets_what_it_asks_for_by_name_and_may_not_cheat():
    asked = []

    def curious(observation, env, player, mask):
        asked.append((observation, env.stones, player, mask.tolist()))
        return 2

    with pytest.raises(ArgmaxError, match="curious chose 2, which is not legal"):
        argmax.evaluate(nim_agent(take_one, stones=5), 1, opponent=curious)
    assert asked == [(4, 4, "bob", [1, 1]), (1, 1, "bob", [1, 0])]


def test_the_best_policy_is_the_one_that_beats_the_others_and_not_the_last():
    def set_strategy(agent, metrics):
        play_as(agent, perfect_at_nim if agent.steps == 20 else lambda stones: 3 - perfect_at_nim(stones))

    frozen = {"network__hidden": [], "agent__learning_starts": 1000, "self_play__every": 10}
    run = train(None, set_strategy, steps=60, eval__every=20, eval__episodes=24, **frozen)
    best = argmax.load(run.path / "best.npz")
    assert [best.act(stones, mask=[1, 1], player="ann") for stones in (2, 4, 5, 7, 8)] == [2, 1, 2, 1, 2]
    assert all(member["rating"] is not None for member in run.summary["pool"])


def test_a_recurrent_agent_remembers_only_its_own_seats_turns():
    game = Nim(stones=8)
    agent = DoubleDQN(game.observation_space, game.action_space, network={"memory": "gru"}, engine="eager", seed=3)
    for link in agent.network.params():
        link.array[...] = np.random.default_rng(link.size).standard_normal(link.shape)
    lengths = argmax.evaluate(agent, 2, env=lambda: Nim(stones=8), opponent="self").lengths
    actors = {name: agent.actor() for name in game.possible_agents}
    game.reset()
    moves = 0
    while game.stones:
        name = game.agent_selection
        game.step(actors[name].act(game.stones, mask=game.infos[name]["action_mask"], player=name))
        moves += 1
    assert lengths == [moves, moves]


@pytest.mark.parametrize(
    ("returns", "results"), [([1, -1], "win loss"), ([2, 2], "draw draw"), ([1, 0, 1, 0], "win loss win loss")]
)
def test_the_highest_returns_win_unless_all_are_equal(returns, results):
    assert [result_for(player, returns) for player in range(len(returns))] == results.split()


def test_a_rating_is_the_one_that_the_odds_imply():
    nine_of_ten = [1.0] * 8 + [0.5]  # with the added draw
    assert elo_rating([(100.0, nine_of_ten)]) == pytest.approx(100 + 400 * math.log10(9), abs=0.1)


def test_players_are_rivals_if_their_returns_cancel_or_any_two_are_opposed():
    luck = np.random.default_rng(0).standard_normal((24, 5))
    assert are_opposed(luck - luck.mean(axis=1, keepdims=True), otherwise=False)
    assert are_opposed(luck[:, :1] * [1, 1, 1, -1], otherwise=False)  # three hunt one
    assert not are_opposed(luck[:, :1] + luck / 2, otherwise=True)


class Hunt(Roles):
    """The right player loses a `share` of what the left one gains, and has much luck of its own."""

    def __init__(self, share):
        self.share = share

    def reset(self, seed=None, options=None):
        self.luck = np.random.default_rng(seed).standard_normal(2)
        return super().reset()

    def step(self, actions):
        observations, _, *rest = super().step(actions)
        return observations, {"left": self.luck[0], "right": 2 * self.luck[1] - self.share * self.luck[0]}, *rest


@pytest.mark.parametrize(("share", "expected"), [(1, True), (0, False)])  # correlations of -0.45 and 0
def test_an_opposition_that_luck_hides_in_a_few_games_is_found_in_more(share, expected):
    assert has_rivals([as_game(Hunt(share))]) is expected


def test_a_tally_takes_a_seat_by_the_games_own_name_and_refuses_any_other():
    game = Nim(stones=1)
    agent = DoubleDQN(game.observation_space, game.action_space, engine="eager")
    result = argmax.evaluate(agent, episodes=1, env=game)
    assert result.tally("ann") == (1, 0, 0)
    assert result.tally("bob") == (0, 0, 0)
    assert replace(result, players=["0", "1"], seats=["0"]).tally(0) == (1, 0, 0)
    with pytest.raises(ArgmaxError, match="no player 'anne'"):
        result.tally("anne")


def test_an_illegal_move_still_meets_pettingzoos_own_wrapper():
    from pettingzoo.classic.tictactoe import tictactoe

    game = as_game(tictactoe.env())
    for _ in range(2):
        game.reset()
        game.step(4)
        *_, terminated, _, info = game.step(4)
        assert terminated
        assert {outcome.player: outcome.reward for outcome in info[OUTCOMES]} == {0: 0, 1: -1}


class Payouts(Turns):
    """Two players move in turn, and each move brings the next pair of `rewards`, whatever it is."""

    possible_agents = Nim.possible_agents
    seen = Nim.seen
    choices = Nim.choices

    def __init__(self, rewards):
        self.payouts = rewards

    def begin(self):
        self.time = 0
        self.agent_selection = "ann"

    def play(self, mover, action):
        self.rewards = dict(zip(self.agents, self.payouts[self.time], strict=True))
        self.time += 1
        self.terminations = dict.fromkeys(self.agents, self.time == len(self.payouts))
        self.agent_selection = self.agents[self.time % 2]

    def observe(self, agent):
        return self.time


class AbruptPayouts(Payouts):
    """It ends with no last turn for anyone."""

    def step(self, action):
        super().step(action)
        if all(self.terminations.values()):
            self.agents = []


def match_in(game, **options):
    return argmax.evaluate(nim_agent(take_one), episodes=2, env=game, opponent="random", **options)


@pytest.mark.parametrize(
    ("rewards", "results"),
    [
        ([(0.1, -0.1), (0.2, -0.2), (-0.3, 0.3)], "draw draw"),
        (np.float32([(0.1, 0.3), (0.2, 0)]), "draw draw"),
        ([(0.1, 0.3), (0.2001, 0)], "win loss"),
        ([(1e-9, 2e-9)], "loss win"),
        ([(10**9 + 1, 10**9)], "win loss"),
    ],
)
def test_rounding_decides_no_game_and_any_real_lead_does(rewards, results):
    assert match_in(Payouts(rewards)).results == results.split()


@pytest.mark.parametrize(("moves", "returns"), [(1, [1, 2]), (2, [11, 22]), (3, [111, 222])])
def test_a_players_return_has_the_rewards_that_it_got_no_turn_to_hear_of(moves, returns):
    rewards = [(1, 2), (10, 20), (100, 200), (1000, 2000)]
    assert match_in(AbruptPayouts(rewards[:moves])).returns == returns
    assert match_in(Payouts(rewards), max_steps=moves).returns == returns


def test_a_person_plays_in_the_terminal(monkeypatch, capsys):
    nim_agent(perfect_at_nim, stones=6).save("nim.npz")
    monkeypatch.setattr("sys.stdin", io.StringIO("3\nmany\n2\n2\n"))
    main(["play", "nim.npz", "--seat", "bob", "--trust"])
    shown = capsys.readouterr().out
    assert shown.count("not one of the legal moves") == 2
    assert "\nooooo\n" in shown
    assert shown.endswith("ann: -1, bob: 1\nYou win.\n")  # 6 stones, then 5, 3, 2 and none


def test_a_picture_becomes_text_of_the_same_layout():
    picture = np.zeros((20, 560, 3), np.uint8)
    picture[:10, :280] = 255
    assert as_text(picture, in_colour=False) == "@" * 28 + " " * 28
    assert as_text(picture, in_colour=True).count("\x1b[38;2;255;255;255m\x1b[48;2;0;0;0m▀") == 28


def test_pieces_that_are_equally_dark_differ_in_a_picture_with_no_colours():
    colours = np.uint8([(200, 0, 0), (60, 60, 60), (0, 50, 255), (0, 0, 0), (255, 255, 255), (255, 0, 20), (0, 99, 0)])
    picture = np.tile(colours.repeat(8, axis=0), (2, 1, 1))
    assert as_text(picture, in_colour=False)[::8] == "R:b @RG"
