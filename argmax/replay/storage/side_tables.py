"""Arrays that some agents keep beside the replay's table, whose layout is part of the saved format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

import numpy as np

from argmax.engine.arrays import State
from argmax.replay.storage.ring import Ring

Shapes = Mapping[str, tuple[tuple[int, ...], type]]
"""The shape and the type of each array, by its name."""
Extras = Mapping[str, np.ndarray]
"""One step's share of `Transitions.extras`."""


class SideTables:
    """They are on the host. A GPU that has a copy follows the changes."""

    def __init__(self, shapes: Shapes) -> None:
        self.arrays: dict[str, np.ndarray] = {name: np.zeros(shape, dtype) for name, (shape, dtype) in shapes.items()}
        self._changed: dict[str, set[int]] | None = None  # rows, once anyone follows them

    def write(self, name: str, row: int, values: object, column: int | None = None) -> None:
        self.arrays[name][row if column is None else (row, column)] = values
        if self._changed is not None:
            self._changed.setdefault(name, set()).add(row)

    def write_all(self, name: str, values: np.ndarray) -> None:
        self.arrays[name][...] = values
        if self._changed is not None:
            self._changed[name] = set(range(len(values)))

    def take_changes(self) -> Iterator[tuple[str, np.ndarray]]:
        """The rows of each array that have been written since the last call. The first call gives them all."""
        changed = self._changed
        self._changed = {}
        for name, array in self.arrays.items():
            if changed is None or name in changed:
                yield name, np.arange(len(array)) if changed is None else np.array(sorted(changed[name]))

    def get_state(self) -> State:
        return {name: array.copy() for name, array in self.arrays.items()}

    def set_state(self, state: State) -> None:
        for name, array in self.arrays.items():
            array[...] = state[name]
        self._changed = None


class Recorder(ABC):
    """Fills side tables, as it is told of each step that the replay stores."""

    @abstractmethod
    def record(self, ring: Ring, stream: int, goes_on: bool, extras: Extras) -> None:
        """Take note of the newest step in `ring`. `goes_on` says that it follows the last step of its `stream`."""

    def get_state(self) -> State:
        """Whatever it keeps outside the side tables, as entries to add to the replay's state."""
        return {}

    def set_state(self, state: State) -> None:  # noqa: B027
        """Take its entries back from the replay's state."""


class ExtraRecorder(Recorder):
    """Keeps one of each step's extras in the side table of the same name, which has a row for each step."""

    def __init__(self, side: SideTables, name: str) -> None:
        self._side = side
        self._name = name

    def record(self, ring: Ring, stream: int, goes_on: bool, extras: Extras) -> None:
        if self._name in extras:  # pinned steps come with none
            self._side.write(self._name, int(ring.row_of(ring.added - 1)), extras[self._name])


def bytes_of(shapes: Shapes) -> int:
    return sum(int(np.prod(shape)) * np.dtype(dtype).itemsize for shape, dtype in shapes.values())
