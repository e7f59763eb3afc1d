"""The record of each environment's actions since its last seed."""

import numpy as np

from argmax.envs.encoding.actions import ActionEncoding

MOST_UNSORTED = 256  # joint steps


class ActionLog:
    """Each environment's actions since its last seed, in 4 bytes for each number.

    A joint step's actions are added in one piece, and sorted out by environment only from time to time.

    Attributes:
        time: The joint steps so far.
        seeded_at: For each environment, the `time` of its last seed.
    """

    def __init__(self, count: int, encoding: ActionEncoding) -> None:
        self.time = 0
        self.seeded_at = [0] * count
        self._shape = encoding.shape
        self._dtype = encoding.dtype
        self._sorted = [bytearray() for _ in range(count)]
        self._unsorted: list[bytes] = []  # the latest joint steps

    def add(self, actions: np.ndarray) -> None:
        """Add a joint step's actions, which have the encoding's type."""
        self.time += 1
        self._unsorted.append(actions.tobytes())
        if len(self._unsorted) == MOST_UNSORTED:
            self._sort()

    def skip(self) -> None:
        """Count a joint step without recording it, in a log that records none."""
        self.time += 1

    def clear(self, row: int) -> None:
        """Start an environment's record anew, since it has a new seed."""
        self.seeded_at[row] = self.time
        self._sorted[row].clear()

    def records(self) -> list[np.ndarray]:
        """For each environment, a copy of its record with a row for each action."""
        self._sort()
        return [np.frombuffer(bytes(record), self._dtype).reshape(-1, *self._shape) for record in self._sorted]

    def restore(self, time: int, records: list[np.ndarray]) -> None:
        """Go on from the result of `records` at that `time`."""
        self.time = time
        self.seeded_at = [time - len(record) for record in records]
        self._sorted = [bytearray(record.astype(self._dtype).tobytes()) for record in records]
        self._unsorted = []

    def _sort(self) -> None:
        steps = len(self._unsorted)
        joint = np.frombuffer(b"".join(self._unsorted), self._dtype).reshape(steps, len(self._sorted), *self._shape)
        for row, record in enumerate(self._sorted):
            record += joint[max(self.seeded_at[row] - (self.time - steps), 0) :, row].tobytes()
        self._unsorted.clear()
