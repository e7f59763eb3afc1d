"""`Seating`: how a user's calls say which of a game's players they are for."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from argmax.envs.encoding.players import PLAYER, number_of, players_of, with_player
from argmax.envs.encoding.spaces import Space
from argmax.errors import ArgmaxError, short_repr


class Seating:
    """Adds the `player` that a user names to observations, and gives each player of an environment its own stream.

    For a task that is not a game, observations and streams stay as they are.
    """

    def __init__(self, observation_space: Space) -> None:
        self._players = players_of(observation_space)

    def observation(self, observation: Any, player: Any) -> Any:
        """An observation as the policy takes it, from what the game shows `player`."""
        number = self._number(observation, player)
        return observation if number is None else with_player(observation, number)

    def batch(self, observations: Any, player: Any) -> Any:
        """A batch of observations as the policy takes it, from what the game shows `player`."""
        if player is None and not self._players:
            return observations
        if not isinstance(observations, Mapping):
            return [self.observation(one, player) for one in observations]
        if (number := self._number(observations, player)) is None:
            return observations
        first = observations
        while isinstance(first, Mapping):
            first = next(iter(first.values()))
        return with_player(observations, np.full(len(first), number))

    def stream(self, environment: int, observation: Any) -> int:
        """The stream of an environment's player, from a result of `observation`."""
        return environment * len(self._players) + int(observation[PLAYER]) if self._players else environment

    def stream_of(self, environment: int, player: Any) -> int:
        """The stream of an environment's player of this name, or with None, of its first."""
        return self.streams(environment)[0 if player is None else number_of(player, self._players)]

    def streams(self, environment: int) -> range:
        """The streams of all of an environment's players."""
        count = len(self._players) or 1
        return range(environment * count, (environment + 1) * count)

    def _number(self, observation: Any, player: Any) -> int | None:
        """The number of the player to add to an observation, or None if it needs none."""
        if player is not None and not self._players:
            raise ArgmaxError("player= is for a PettingZoo game, and this agent's task has only one player.")
        if player is not None:
            return number_of(player, self._players)
        if self._players and not (isinstance(observation, Mapping) and PLAYER in observation):
            raise ArgmaxError(f"say whose turn it is with player=, which is one of {short_repr(self._players)}.")
        return None
