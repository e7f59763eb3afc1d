"""`RandomOpenings`: random moves at the start of self-play's games, which lead to positions that it would not reach."""

from collections.abc import Sequence

import numpy as np

from argmax.agents.core import AgentCore
from argmax.engine.arrays import State
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments, allow_all_if_empty


class RandomOpenings:
    """Starts each game with 0 to `self_play.opening_moves` random legal moves.

    An opening has at most half as many moves as its environment's last game had, so that short games are mostly played
    in earnest. Its moves are not stored, and so no n-step return holds one.
    """

    def __init__(self, core: AgentCore, environments: int) -> None:
        self._policy = core.policy
        self._most = core.config.self_play.opening_moves
        self._random = np.random.default_rng(derive_seed(core.config.seed, "openings"))
        self._lengths = np.zeros(environments, np.int64)  # of each game's opening
        self._moves = np.zeros(environments, np.int64)  # that each game has had, with the one under way

    @property
    def made_latest_move(self) -> np.ndarray:
        """For each environment, whether its latest move was part of an opening."""
        return self._moves <= self._lengths

    def move(self, envs: Environments, actions: np.ndarray) -> None:
        """Count a move in each environment, and write a random one over `actions` where a game is still opening."""
        self._moves += 1
        masks = None if envs.masks is None else allow_all_if_empty(envs.masks)
        for row in np.flatnonzero(self.made_latest_move).tolist():
            actions[row] = self._policy.random_action(masks, row, self._random)

    def start_games(self, environments: Sequence[int]) -> None:
        """Draw the lengths of the openings, in these environments' new games."""
        for row in environments:
            self._lengths[row] = self._random.integers(min(self._most, self._moves[row] // 2) + 1)
            self._moves[row] = 0

    def get_state(self) -> State:
        """How far the games under way have come, for a checkpoint."""
        return {
            "random": self._random.bit_generator.state,
            "lengths": self._lengths.copy(),
            "moves": self._moves.copy(),
        }

    def set_state(self, state: State) -> None:
        """Restore the openings from the result of `get_state`."""
        self._random.bit_generator.state = state["random"]
        self._lengths = state["lengths"].copy()
        self._moves = state["moves"].copy()
