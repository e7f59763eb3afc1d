"""Work that comes before and after a compiled function, and runs in the same native call or CUDA graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from argmax.engine.arrays import Array
from argmax.engine.plan.operations import Operation


@dataclass(frozen=True)
class Feed:
    """Operations that run just before and after each call of a compiled function, such as drawing its batch.

    Attributes:
        before: The operations that give the function's inputs their next values.
        after: The operations that follow the function and its optimizer step.
        outputs: The arrays in which `after` expects outputs of the function, by the outputs' names.
        needs_host: Whether Python code must run between one call and the next, so that calls cannot be joined.
    """

    before: Sequence[Operation] = ()
    after: Sequence[Operation] = ()
    outputs: Mapping[str, Array] = field(default_factory=dict)
    needs_host: bool = False

    def state(self) -> list[Array]:
        """The existing arrays that `before` and `after` write, as opposed to their temporary buffers."""
        views = [view for operation in (*self.before, *self.after) for view in operation.writes()]
        return [array for view in views if (array := view.buffer.external_array) is not None]
