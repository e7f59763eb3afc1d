"""Joins the moves of a game into each player's own transitions, from one of its turns to the next."""

from collections.abc import Sequence

import numpy as np

from argmax.engine.arrays import State
from argmax.envs.base import Environments, Info, Transitions
from argmax.envs.encoding.observations import MASK
from argmax.envs.encoding.players import Movers
from argmax.envs.games.game import OUTCOMES, Outcome


class TurnJoiner:
    """Keeps each player's latest move until its outcome is known, and then gives the two as one transition.

    Each player of each environment is a stream of its own, numbered `environment * players + player`. To that stream,
    the other players are part of the environment, so every target and every n is as right as it is for one agent.
    """

    def __init__(self, envs: Environments, players: int) -> None:
        self._envs = envs
        self._movers = Movers(envs.observation_encoding)
        self._players = players
        self._firsts = np.arange(envs.count) * players
        self._count = envs.count * players
        self._is_waiting = np.zeros(self._count, bool)
        self._moves: dict[str, np.ndarray] = {}  # the columns of each stream's latest move

    def streams_to_move(self, observations: np.ndarray) -> np.ndarray:
        """The stream of the player to move in each environment, from the environments' encoded observations."""
        return np.asarray(self._firsts + self._movers(observations))

    def join(self, moves: Transitions, is_kept: np.ndarray) -> Transitions:
        """Take in one move of each environment, and return the transitions that are now complete.

        The result has a row for each stream, and its `streams` lists those that are transitions. Only the moves where
        `is_kept` is True ever become one.
        """
        self._remember(moves, is_kept)
        latest = {name: column.copy() for name, column in self._moves.items()}
        masks = latest.pop("masks", None)
        infos: list[Info] = [{}] * self._count
        streams: list[int] = []
        joined = Transitions(
            observations=latest.pop("observations"),
            actions=latest.pop("actions"),
            rewards=np.zeros(self._count),
            next_observations=np.repeat(moves.next_observations, self._players, axis=0),
            terminated=np.zeros(self._count, bool),
            truncated=np.zeros(self._count, bool),
            life_lost=np.zeros(self._count, bool),
            streams=streams,
            masks=masks,
            next_masks=None if moves.next_masks is None else np.repeat(moves.next_masks, self._players, axis=0),
            infos=infos,
            extras=latest,
        )
        unencoded = {}
        for first, info in zip(self._firsts.tolist(), moves.infos, strict=True):
            for outcome in info[OUTCOMES]:
                stream = first + outcome.player
                if not self._is_waiting[stream]:
                    continue
                self._is_waiting[stream] = False
                streams.append(stream)
                infos[stream] = outcome.info
                joined.rewards[stream] = outcome.reward
                if outcome.observation is not None:
                    joined.terminated[stream] = outcome.terminated
                    joined.truncated[stream] = outcome.truncated
                    unencoded[stream] = outcome
        if unencoded:
            self._encode(list(unencoded), list(unencoded.values()), joined)
        return joined

    def forget(self) -> None:
        """Drop the moves that wait for an outcome, since their games have been abandoned."""
        self._is_waiting.fill(False)

    def get_state(self) -> State:
        """The moves that wait for an outcome, for a checkpoint."""
        return {"is_waiting": self._is_waiting.copy(), "moves": {name: x.copy() for name, x in self._moves.items()}}

    def set_state(self, state: State) -> None:
        """Restore the moves that wait for an outcome from the result of `get_state`."""
        self._is_waiting = state["is_waiting"].copy()
        self._moves = {name: column.copy() for name, column in state["moves"].items()}

    def _remember(self, moves: Transitions, is_kept: np.ndarray) -> None:
        streams = self.streams_to_move(moves.observations)
        self._is_waiting[streams] = is_kept
        columns = {"observations": moves.observations, "actions": moves.actions, "masks": moves.masks, **moves.extras}
        for name, column in columns.items():
            if column is not None:
                if name not in self._moves:
                    self._moves[name] = np.zeros((self._count, *column.shape[1:]), column.dtype)
                self._moves[name][streams] = column

    def _encode(self, streams: list[int], outcomes: Sequence[Outcome], joined: Transitions) -> None:
        """Write the observations and masks of these outcomes into their streams' rows of `joined`.

        Many games show an empty mask, or none, to a player whose turn it is not. One who is truncated then keeps the
        mask of its last move, since the values of illegal actions are never trained and would spoil the target.
        """
        observations = [outcome.observation for outcome in outcomes]
        joined.next_observations[streams] = self._envs.observation_encoding.encode(observations)
        if joined.masks is None or joined.next_masks is None:
            return
        joined.next_masks[streams] = True
        for stream, outcome in zip(streams, outcomes, strict=True):
            if outcome.terminated:
                continue
            mask = outcome.observation.get(MASK, outcome.info.get(MASK))
            if mask is not None:
                joined.next_masks[stream] = self._envs.action_encoding.encode_masks([mask])[0]
            if outcome.truncated and (mask is None or not joined.next_masks[stream].any()):
                joined.next_masks[stream] = joined.masks[stream]
