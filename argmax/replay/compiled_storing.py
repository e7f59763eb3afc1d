"""`Replay.add` as compiled operations, on the device that samples."""

from collections.abc import Sequence

from argmax.engine.borrowing import Borrower
from argmax.engine.plan.operations import Operation
from argmax.replay.rewards import CompiledRewardCount
from argmax.replay.storage.compiled_ring import CompiledRing


class CompiledStoring(Borrower):
    """Stores a step of each of several environments: in the ring, in the count of rewards, and by each recorder.

    Attributes:
        is_ahead: Whether steps may have been stored that the host does not know of. Whoever stores them sets this.
    """

    def __init__(self, ring: CompiledRing, rewards: CompiledRewardCount, recorders: Sequence[Borrower]) -> None:
        self.ring = ring
        self.rewards = rewards
        self.is_ahead = False
        self._parts = [ring, rewards, *recorders]

    def operations(self) -> list[Operation]:
        return [operation for part in self._parts for operation in part.operations()]

    def borrow(self) -> None:
        for part in self._parts:
            part.borrow()

    def catch_up(self) -> None:
        self.is_ahead = False
        for part in self._parts:
            part.catch_up()

    def hand_back(self) -> None:
        self.catch_up()
        for part in self._parts:
            part.hand_back()
