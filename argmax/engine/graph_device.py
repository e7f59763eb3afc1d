"""What the engine needs to know of a device that records CUDA graphs, beyond what every device tells."""

from abc import abstractmethod

from argmax.engine.devices import Device


class GraphDevice(Device):
    """A device whose compiled functions run as recorded CUDA graphs, which are checked before their first use.

    Attributes:
        uses_tf32: Whether the run lets its matrix products round their factors to TF32.
    """

    has_graphs = True
    uses_tf32: bool

    @abstractmethod
    def fingerprint(self) -> str:
        """A text that changes with the card, its driver, or any library that compiles or runs the kernels."""
