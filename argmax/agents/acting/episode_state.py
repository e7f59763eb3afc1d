"""What an actor carries through each environment's episode: its memory's state, and the ensemble's acting member."""

from collections.abc import Iterable, Sequence

import numpy as np

from argmax.engine.arrays import State


class EpisodeState:
    """By stream. One that is not known is at the start of an episode.

    Attributes:
        members: The member of an ensemble that acts until the episode ends.
    """

    def __init__(self, state_size: int) -> None:
        self.members: dict[int, int] = {}
        self._zeros = np.zeros(state_size, np.float32)
        self._states: dict[int, np.ndarray] = {}
        self._before: dict[int, np.ndarray] = {}  # the state before an action whose step has not yet been taken in

    def states(self, streams: Iterable[int]) -> np.ndarray:
        return np.array([self._states.get(stream, self._zeros) for stream in streams])

    def move_on(self, streams: Sequence[int], states: np.ndarray, rows: Iterable[int]) -> None:
        """The streams in those rows have seen an observation, which led to those states."""
        after = {streams[row]: states[row] for row in rows}  # a stream may be in several rows
        self._before |= {stream: self._states.get(stream, self._zeros) for stream in after}
        self._states |= after

    def has_acted(self, stream: int) -> bool:
        return stream in self._before

    def take_states_before(self, streams: Iterable[int]) -> np.ndarray:
        return np.array([self._before.pop(stream, self._zeros) for stream in streams])

    def forget(self, stream: int | None = None) -> None:
        """Start a new episode in that stream, or in all of them."""
        for table in (self.members, self._states, self._before):
            if stream is None:
                table.clear()
            else:
                table.pop(stream, None)

    def get_state(self) -> State:
        tables: State = {"members": self.members, "states": self._states, "before": self._before}
        return {name: {str(stream): value for stream, value in table.items()} for name, table in tables.items()}

    def set_state(self, state: State) -> None:
        self.members, self._states, self._before = (
            {int(stream): value for stream, value in state.get(name, {}).items()}
            for name in ("members", "states", "before")
        )
