"""`Match`: an agent against an opponent, from each seat in turn."""

import collections
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments
from argmax.envs.games.game import REWARDS
from argmax.envs.games.rivals import random_move
from argmax.errors import ArgmaxError
from argmax.playing.episodes import PlayedStep, Player
from argmax.playing.games.results import MatchEvaluation, result_for, rounding_error
from argmax.playing.games.seats import SeatedPlayer, games_in
from argmax.playing.scoring import score


class Match:
    """Makes all the moves of some games, for `play`. In the game numbered n, the agent is the player n modulo all.

    Args:
        name: What the result calls the opponent.
        opening_moves: Each game starts with 1 to this many random moves, whoever's they are. One opening serves a
            round of games, with the agent in each seat once, so that its luck cancels.
    """

    def __init__(
        self, envs: Environments, ours: SeatedPlayer, theirs: Player, name: str, seed: int, opening_moves: int = 0
    ) -> None:
        self._games = games_in(envs)
        self._players = list(map(str, self._games[0].players))
        if len(self._players) < 2:
            raise ArgmaxError("the game has only one player, and so no seat for an opponent.")
        self._ours = ours
        self._theirs = theirs
        self._name = name
        self._seed = seed
        self._opening_moves = opening_moves
        self._moves: collections.Counter[int] = collections.Counter()  # so far, by episode

    def states(self, playing: dict[int, int]) -> np.ndarray | None:
        """The agent's recurrent states for the players who are to move, or None if it has no memory."""
        return self._ours.states(playing)

    def __call__(self, envs: Environments, playing: dict[int, int]) -> np.ndarray:
        seats = len(self._players)
        ours = {row: number for row, number in playing.items() if self._games[row].turn.player == number % seats}
        theirs = {row: number for row, number in playing.items() if row not in ours}
        actions = envs.action_encoding.any_legal(envs.count, envs.masks)
        for player, turns in ((self._ours, ours), (self._theirs, theirs)):
            if turns:
                actions[list(turns)] = player(envs, turns)[list(turns)]
        for row, episode in playing.items():
            if self._moves[episode] < self._opening_length(episode):
                seed = derive_seed(self._seed, f"opening {episode // seats}", self._moves[episode])
                move = random_move(self._games[row], np.random.default_rng(seed))
                (actions[row],) = envs.action_encoding.from_user_action(move)
            self._moves[episode] += 1
        return actions

    def score(self, steps: Iterable[PlayedStep], episodes: int, warns: bool = True) -> MatchEvaluation:
        """Sum up the games that this match has played. It `warns` if the limit on steps cut any of them off."""
        seats = np.arange(episodes) % len(self._players)
        returns = np.zeros((episodes, len(self._players)))
        tolerances = np.zeros(episodes)
        starts: dict[int, bytes] = {}  # a hash of each game up to its first move that is chosen
        counted: collections.Counter[int] = collections.Counter()
        courses = [hashlib.sha256(seat.tobytes()) for seat in seats]

        def noted() -> Iterator[PlayedStep]:
            for step in steps:
                moves = step.transitions
                rewards = np.array(moves.infos[step.row][REWARDS])
                if step.is_cut:
                    rewards += self._games[step.row].pending_rewards()
                returns[step.episode] += rewards
                tolerances[step.episode] += rounding_error(rewards)
                course = courses[step.episode]
                course.update(moves.observations[step.row].tobytes())
                if counted[step.episode] == self._opening_length(step.episode):
                    starts[step.episode] = course.digest()
                course.update(moves.actions[step.row].tobytes() + rewards.tobytes())
                counted[step.episode] += 1
                yield step

        whole = score(noted(), episodes, warns)
        firsts: dict[bytes, int] = {}
        same_as = [firsts.setdefault(course.digest(), episode) for episode, course in enumerate(courses)]
        own = returns[np.arange(episodes), seats]
        involves_chance = len(set(starts.values())) < len({same_as[episode] for episode in starts})
        whole = replace(whole, returns=own.tolist(), same_as=same_as, involves_chance=involves_chance, successes=None)
        return MatchEvaluation(
            **vars(whole),
            opponent=self._name,
            players=self._players,
            seats=[self._players[seat] for seat in seats],
            results=list(map(result_for, seats.tolist(), returns.tolist(), tolerances.tolist())),
            opponent_returns=((returns.sum(axis=1) - own) / (len(self._players) - 1)).tolist(),
        )

    def _opening_length(self, episode: int) -> int:
        return self._opening_moves and 1 + episode // len(self._players) % self._opening_moves
