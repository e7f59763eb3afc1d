"""`Borrower`: the compiled form of an object's work, which keeps that object's state in arrays for a while."""

from abc import ABC, abstractmethod

from argmax.engine.plan.operations import Operation


class Borrower(ABC):
    """Operations that do what a Python object would, on a copy of its state in a device's arrays.

    They may run between `borrow` and `hand_back`, while the object itself must be left alone. So only the object knows
    how its state is saved. Call each method inside `with device`.
    """

    @abstractmethod
    def operations(self) -> list[Operation]:
        """The operations that do the work."""

    def borrow(self) -> None:  # noqa: B027
        """Copy the object's state to the arrays."""

    def catch_up(self) -> None:  # noqa: B027
        """Copy back only the counts that others may read in the meantime."""

    def hand_back(self) -> None:  # noqa: B027
        """Copy the state back to the object."""
