"""`SeatedPlayer`: an agent in some or all of a game's seats, with a memory for each."""

import numpy as np

from argmax.agents.acting.policy import Policy
from argmax.agents.agent import Agent
from argmax.envs.base import Environments
from argmax.envs.games.game import GameEnv, game_in
from argmax.envs.wrappers.layers import layers_of
from argmax.playing.episodes import AgentPlayer


def games_in(envs: Environments) -> list[GameEnv]:
    """The game in each of the environments."""
    return [game_in(list(layers_of(env))) for env in envs.envs]


class SeatedPlayer(AgentPlayer):
    """Chooses an agent's move for whoever's turn it is. A recurrent network remembers only what that player saw."""

    def __init__(
        self, agent: Agent, envs: Environments, epsilon: float, seed: int, policy: Policy | None = None
    ) -> None:
        super().__init__(agent, epsilon, seed, policy)
        self._games = games_in(envs)
        self._memories: dict[tuple[int, int], np.ndarray] = {}  # by episode and player
        self._zeros = np.zeros(self._actor.policy.state_size, np.float32)

    def states(self, playing: dict[int, int]) -> np.ndarray | None:
        self._start_new_episodes(playing)
        if self._zeros.size:
            for row, seat in self._seats(playing).items():
                self._actor.episodes.states[row] = self._memories.get(seat, self._zeros)
        return self._actor.states(playing)

    def __call__(self, envs: Environments, playing: dict[int, int]) -> np.ndarray:
        is_recurrent = self.states(playing) is not None
        actions = super().__call__(envs, playing)
        if is_recurrent:
            self._memories |= {seat: self._actor.episodes.states[row] for row, seat in self._seats(playing).items()}
        return actions

    def _seats(self, playing: dict[int, int]) -> dict[int, tuple[int, int]]:
        """The episode and the player to move, for each environment in play."""
        return {row: (episode, self._games[row].turn.player) for row, episode in playing.items()}
