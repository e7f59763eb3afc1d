"""What the engine needs to know of a device that records CUDA graphs, beyond what every device tells."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from argmax.engine.devices import Device
from argmax.engine.plan.operations import Operation


class KernelChoices(ABC):
    """The kernels that a device has chosen by timing them. They decide a run's last bits, so they are saved with it.

    Attributes:
        version: Goes up when a restored choice replaces one that plans may have been loaded with.
    """

    version: int

    @abstractmethod
    def describe(self, operations: Sequence[Operation]) -> str:
        """A text that changes with the choices for these operations, which have been loaded."""

    @abstractmethod
    def get_state(self) -> str | None:
        """The choices so far and what they were made on, as JSON. None if there have been none."""

    @abstractmethod
    def set_state(self, state: str | None) -> None:
        """Take over the choices from `get_state`, or warn if they were made for another card or library."""


class GraphDevice(Device):
    """A device whose compiled functions run as recorded CUDA graphs, which are checked before their first use.

    Attributes:
        uses_tf32: Whether the run lets its matrix products round their factors to TF32.
        kernel_choices: Which kernels it runs, where it has several for one operation.
    """

    has_graphs = True
    uses_tf32: bool
    kernel_choices: KernelChoices

    @abstractmethod
    def fingerprint(self) -> str:
        """A text that changes with the card, its driver, or any library that compiles or runs the kernels."""
