"""The part of a game's observation that says whose turn it is, by which one network serves all the players."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.parts import parts_of
from argmax.envs.encoding.spaces import LabelledDiscrete, Space
from argmax.errors import ArgmaxError, did_you_mean, short_repr

PLAYER = "acting_player"  # the key of the player's number, which is its place in the game's `possible_agents`
OBSERVATION = "observation"  # the key of what the player sees, if that is no Dict itself


def space_with_players(space: Space, players: list[str]) -> spaces.Dict:
    """The observation space of a policy for all of a game's `players`, each of whom sees a member of `space`."""
    parts = list(space.spaces.items()) if isinstance(space, spaces.Dict) else [(OBSERVATION, space)]
    if PLAYER in dict(parts):
        raise ArgmaxError(f"Argmax adds '{PLAYER}' to a game's observations. Call the game's own part something else.")
    return spaces.Dict([*parts, (PLAYER, LabelledDiscrete(players))])


def players_of(space: Space) -> list[str]:
    """The names of the players whose observations a space has. Empty if it is not a game's."""
    part = space.spaces.get(PLAYER) if isinstance(space, spaces.Dict) else None
    return list(map(str, part.labels)) if isinstance(part, LabelledDiscrete) else []


def with_player(observation: Any, player: Any) -> dict[str, Any]:
    """What a game shows a player, with that player's number added. A batch takes an array of numbers."""
    if type(observation) is dict or isinstance(observation, Mapping):
        return {**observation, PLAYER: player}
    return {OBSERVATION: observation, PLAYER: player}


def number_of(player: Any, players: list[str]) -> int:
    """The place of a player's name among `players`. Raises ArgmaxError for any other name."""
    if str(player) not in players:
        hint = did_you_mean(str(player), players)
        raise ArgmaxError(f"the game has no player {short_repr(player)}, only {short_repr(players)}.{hint}")
    return players.index(str(player))


class Movers:
    """Reads from encoded observations whose turn it is."""

    def __init__(self, encoding: ObservationEncoding) -> None:
        self._span = next(part.span for part in parts_of(encoding) if part.name == PLAYER)

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """The number of the player to move, for each row."""
        return np.asarray(observations[:, self._span].argmax(axis=1))
