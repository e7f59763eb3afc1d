"""The replay of a game holds each player's own transitions, whatever the order of the turns."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import argmax
from argmax.agents import DoubleDQN
from argmax.envs.games.game import spaces_of
from tests.game_toys import TIC_TAC_TOE, Move, ScriptedRounds, ScriptedTurns, mask_at


@st.composite
def scripts(draw):
    players = draw(st.integers(1, 4))

    def for_each(values):
        return st.lists(values, min_size=players, max_size=players)

    seldom = st.sampled_from([False] * 5 + [True])
    move = st.builds(Move, st.integers(0, 3), for_each(st.integers(-3, 3)), for_each(seldom), for_each(seldom))
    return players, draw(st.lists(move, min_size=1, max_size=9))


def naive_episodes(game, to_move, players):
    """Each player's transitions in one game's record, by looking ahead. `to_move` are those who come next."""
    for player in range(players):
        episode = []
        for time, actions, *_ in game:
            if player not in actions:
                continue
            total = 0
            for later, _, rewards, terminations, truncations in game[time:]:
                total += rewards[player]
                has_left = terminations[player] or truncations[player]
                next_movers = game[later + 1][1] if later + 1 < len(game) else to_move
                if has_left or player in next_movers:
                    is_terminal = terminations[player]
                    next_mask = [1, 1, 1] if is_terminal else mask_at(later + 1).tolist()
                    before = [time, player, *np.eye(players)[player]]
                    after = [later + 1, *before[1:]]
                    step = (before, mask_at(time).tolist(), actions[player], total, after, next_mask, is_terminal)
                    episode.append(step)
                    break
        if episode:
            yield episode


def stored_episodes(agent):
    """The replay's transitions, strung together by the links that n-step returns follow."""
    storage = agent.core.learner.replay.storage
    table = storage.table[: len(storage)]

    def frame(slots):
        return storage.frames.read(slots[0], slots[0] + 1).view(np.float32).ravel().tolist()

    for first in np.flatnonzero(table["back"] == 0):
        episode = []
        index = first
        while index >= 0:
            row = table[index]
            before = (frame(row["observation"]), row["mask"].tolist())
            after = (frame(row["next_observation"]), row["next_mask"].tolist())
            episode.append((*before, row["action"], row["reward"], *after, not row["continues"]))
            index = row["following"]
        yield episode


@pytest.mark.parametrize("kind", [ScriptedTurns, ScriptedRounds])
@settings(max_examples=25)
@given(scripts(), st.integers(1, 3))
def test_stored_transitions_agree_with_a_naive_version(kind, players_and_script, count):
    players = players_and_script[0]
    games = [kind(*players_and_script) for _ in range(count)]
    options = {"network": {"hidden": []}, "self_play": {"share": 0}, "replay": {"capacity": 200}}
    agent = DoubleDQN(*spaces_of(games[0]), engine="eager", learning_starts=1000, **options)
    trainer = argmax.Trainer(agent, games, progress=False)
    trainer.run(24 * count)
    expected = []
    for game in games:
        to_move = game.agents if kind is ScriptedRounds else [game.agent_selection]
        for record in game.games:
            expected += naive_episodes(record, to_move if record is game.games[-1] else [], players)
    assert sorted(stored_episodes(agent)) == sorted(expected)
    totals = [sum(sum(move[2].values()) for move in record) for game in games for record in game.games[:-1]]
    assert sorted(episode.score for episode in trainer.episodes) == sorted(totals)


@pytest.mark.parametrize(("most", "lengths"), [(2, {0, 1, 2}), (9, {0, 1, 2, 3})])
def test_an_opening_is_legal_and_random_and_only_the_moves_after_it_are_stored(most, lengths):
    game = ScriptedTurns(1, [Move(0, [1], [False], [False])] * 6)
    options = {"network": {"hidden": []}, "replay": {"capacity": 300}, "exploration": {"start": 0, "end": 0}}
    self_play = {"rivals": True, "share": 0, "opening_moves": most}
    agent = DoubleDQN(*spaces_of(game), engine="eager", learning_starts=1000, self_play=self_play, seed=0, **options)
    argmax.Trainer(agent, game, progress=False).run(6 * 30)
    played = [episode for record in game.games[:-1] for episode in naive_episodes(record, [], 1)]
    stored = list(stored_episodes(agent))
    assert {6 - len(episode) for episode in stored} == lengths
    assert stored == [whole[-len(episode) :] for whole, episode in zip(played, stored, strict=True)]
    assert all(mask[action] for episode in played for _, mask, action, *_ in episode)
    assert len({tuple(step[2] for step in episode) for episode in played}) > 1  # the greedy policy has one game


class BlindTurns(ScriptedTurns):
    def observe(self, agent):
        return None if self.truncations[agent] else super().observe(agent)


class BlindRounds(ScriptedRounds):
    def step(self, actions):
        observations, *rest = super().step(actions)
        return {one: observations[one] for one in self.agents}, *rest


@pytest.mark.parametrize(
    ("kind", "mixer", "is_terminal"),
    [
        (ScriptedTurns, "none", False),
        (ScriptedRounds, "vdn", False),
        (BlindTurns, "none", True),
        (BlindRounds, "none", True),
        (BlindRounds, "vdn", True),
    ],
)
def test_a_truncated_player_bootstraps_only_if_it_gets_a_last_observation(kind, mixer, is_terminal):
    game = kind(2, [Move(0, [1, 1], [False] * 2, [False] * 2)] * 2)
    options = {"network": {"hidden": []}, "self_play": {"rivals": False}, "replay": {"capacity": 20}}
    agent = DoubleDQN(*spaces_of(game), mixer=mixer, engine="eager", learning_starts=1000, seed=0, **options)
    argmax.Trainer(agent, game, progress=False).run(4)
    assert {episode[-1][-1] for episode in stored_episodes(agent)} == {is_terminal}


class EmptyLastMask(ScriptedTurns):
    def observe(self, agent):
        return super().observe(agent) | ({"action_mask": np.zeros(3, np.int8)} if self.truncations[agent] else {})


class NoLastMask(ScriptedRounds):
    """Its masks are in the infos of the players who are to move."""

    seen = ScriptedRounds.seen["observation"]

    def observe(self, agent):
        return super().observe(agent)["observation"]

    def reset(self, seed=None, options=None):
        return super().reset()[0], self.masks()

    def step(self, actions):
        return *super().step(actions)[:4], self.masks()

    def masks(self):
        return {one: {"action_mask": mask_at(self.time)} for one in self.agents}


@pytest.mark.parametrize(("kind", "masks"), [(EmptyLastMask, [[1, 0, 0], [1, 0, 1]]), (NoLastMask, [[1, 0, 1]] * 2)])
def test_a_truncated_player_with_no_legal_action_bootstraps_from_those_of_its_last_move(kind, masks):
    game = kind(2, [Move(0, [1, 1], [False] * 2, [False] * 2)] * 3)  # in turns, the movers are 1, 0 and 0
    options = {"network": {"hidden": []}, "self_play": {"rivals": False}, "replay": {"capacity": 20}}
    agent = DoubleDQN(*spaces_of(game), engine="eager", learning_starts=1000, seed=0, **options)
    argmax.Trainer(agent, game, progress=False).run(3 if kind is EmptyLastMask else 6)
    assert sorted(episode[-1][-2] for episode in stored_episodes(agent)) == masks


def test_the_winner_gets_its_own_reward_when_every_stream_ends_at_once_and_the_loser_hears_first():
    keys = {"env": {"id": TIC_TAC_TOE, "num_envs": 1}, "steps": 80, "engine": "eager", "eval": {"episodes": 0}}
    agent = argmax.train(keys | {"self_play": {"share": 0}, "replay": {"capacity": 200}}, progress=False).agent
    episodes = list(stored_episodes(agent))
    five_moves = [episode[-1][3] for episode in episodes if len(episode) == 5]  # the first player's, who cannot lose
    assert 1 in five_moves
    assert -1 not in five_moves
