"""Who makes the moves in an evaluation: the agent alone, the agent in all of a game's seats, or a match."""

from collections.abc import Iterable
from typing import Any

from argmax.agents.acting.policy import Policy
from argmax.agents.agent import Agent
from argmax.envs.base import Environments
from argmax.envs.encoding.players import players_of
from argmax.errors import ArgmaxError
from argmax.playing.episodes import AgentPlayer, PlayedStep
from argmax.playing.games.match import Match
from argmax.playing.games.opponents import find_opponent
from argmax.playing.games.seats import SeatedPlayer
from argmax.playing.scoring import Evaluation, score


class Lineup:
    """Seats an agent, and any opponent, in some environments.

    Args:
        opponent: As for `evaluate`. By default, that of the agent's config.
        opening_moves: As for `evaluate`. By default, the config's.
        trust: Import the code that an opponent's file names.
    """

    def __init__(
        self,
        agent: Agent,
        envs: Environments,
        opponent: Any = None,
        opening_moves: int | None = None,
        trust: bool = False,
    ) -> None:
        self._agent = agent
        self._is_game = bool(players_of(agent.observation_space))
        self._opponent = find_opponent(agent, envs, opponent, trust) if self._is_game else None
        if opponent is not None and not self._is_game:
            raise ArgmaxError("an opponent is for a PettingZoo game, and this agent's task has only one player.")
        if opening_moves and not self._opponent:
            raise ArgmaxError("opening moves are for the games against an opponent, and there is none.")
        if opening_moves is None:
            opening_moves = getattr(getattr(agent.config, "eval", None), "opening_moves", None)
        self._opening_moves = opening_moves or 0

    def player(
        self, envs: Environments, epsilon: float, seed: int, policy: Policy | None = None
    ) -> AgentPlayer | Match:
        """What chooses the actions of one evaluation, for `play`. `policy` takes the place of the agent's own."""
        if not self._is_game:
            return AgentPlayer(self._agent, epsilon, seed, policy)
        ours = SeatedPlayer(self._agent, envs, epsilon, seed, policy)
        if self._opponent is None:
            return ours
        return Match(envs, ours, self._opponent.player(envs, seed), self._opponent.name, seed, self._opening_moves)


def score_of(player: AgentPlayer | Match, steps: Iterable[PlayedStep], episodes: int, warns: bool = True) -> Evaluation:
    """Sum up the steps that `player` has played. It `warns` if the limit on steps cut any episode off."""
    return player.score(steps, episodes, warns) if isinstance(player, Match) else score(steps, episodes, warns)
