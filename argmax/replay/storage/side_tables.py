"""Side tables: extra arrays that algorithms keep beside the replay's table, whose own fields are fixed in files."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

import numpy as np

from argmax.engine.arrays import State, as_words
from argmax.engine.borrowing import Borrower
from argmax.engine.devices import Device
from argmax.engine.plan.operations import Operation
from argmax.engine.plan.routines import in_blocks, in_parallel
from argmax.engine.plan.translation import routine
from argmax.replay.storage.compiled_ring import CompiledRing
from argmax.replay.storage.ring import Ring

Shapes = Mapping[str, tuple[tuple[int, ...], type]]
"""The shape and the type of each array, by its name."""
Extras = Mapping[str, np.ndarray]
"""Further values that come with one step, such as its recurrent state, by their names in `Transitions.extras`."""


class SideTables:
    """Extra named arrays that algorithms keep beside a replay's steps, on the host.

    Writes are tracked, so that a GPU's copy can follow them.
    """

    def __init__(self, shapes: Shapes) -> None:
        self.arrays: dict[str, np.ndarray] = {name: np.zeros(shape, dtype) for name, (shape, dtype) in shapes.items()}
        self._changed: dict[str, set[int]] | None = None  # each array's written rows. None until `pop_changes` runs

    def write(self, name: str, row: int, values: object, column: int | None = None) -> None:
        """Set one row of the named side table, or only one `column` of that row."""
        self.arrays[name][row if column is None else (row, column)] = values
        if self._changed is not None:
            self._changed.setdefault(name, set()).add(row)

    def write_all(self, name: str, values: np.ndarray) -> None:
        """Set every row of the named side table."""
        self.arrays[name][...] = values
        if self._changed is not None:
            self._changed[name] = set(range(len(values)))

    def pop_changes(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the name of each side table that was written since the last call, with the indices of those rows.

        The first call yields every row of every table.
        """
        changed = self._changed
        self._changed = {}
        for name, array in self.arrays.items():
            if changed is None or name in changed:
                yield name, np.arange(len(array)) if changed is None else np.array(sorted(changed[name]))

    def get_state(self) -> State:
        """A copy of every side table, for a checkpoint."""
        return {name: array.copy() for name, array in self.arrays.items()}

    def set_state(self, state: State) -> None:
        """Restore every side table from a checkpoint. All rows then count as changed."""
        for name, array in self.arrays.items():
            array[...] = state[name]
        self._changed = None


class Recorder(ABC):
    """The base class of objects that write algorithms' extra arrays (side tables) as the replay stores each step."""

    @abstractmethod
    def record(self, ring: Ring, stream: int, continues_episode: bool, extras: Extras) -> None:
        """Write the extra arrays' entries for the newest step in `ring`, which has just been stored.

        `stream` is the number of the step's environment, and `continues_episode` says whether the step follows that
        environment's previous one. `extras` has the step's row of each array in `Transitions.extras`, and is empty for
        the steps that the replay starts with.
        """

    def compiled(self, ring: CompiledRing, device: Device) -> Borrower | None:
        """What `record` does, as compiled code that follows `ring`'s. With None, steps are stored from Python."""
        return None

    def get_state(self) -> State:
        """Whatever the recorder keeps outside its extra arrays, as entries to add to the replay's saved state."""
        return {}

    def set_state(self, state: State) -> None:  # noqa: B027
        """Restore the recorder from its entries in the replay's saved state."""


class ExtraRecorder(Recorder):
    """Copies the value `name` that comes with each step, as an extra, to that step's row in the array of that name."""

    def __init__(self, side: SideTables, name: str) -> None:
        self._side = side
        self._name = name

    def record(self, ring: Ring, stream: int, continues_episode: bool, extras: Extras) -> None:
        if self._name in extras:  # pinned steps come with none
            self._side.write(self._name, int(ring.row_of(ring.added - 1)), extras[self._name])

    def compiled(self, ring: CompiledRing, device: Device) -> Borrower | None:
        return _CompiledExtra(ring, self._name) if self._name in ring.steps.extras else None


class _CompiledExtra(Borrower):
    def __init__(self, ring: CompiledRing, name: str) -> None:
        table = ring.contents.side[name]
        self._ring = ring
        self._name = name
        self._values = as_words(ring.steps.extras[name], ring.count)
        self._table = as_words(table, len(table))
        self._first_new = 0  # the number of the first step that was added since `borrow`

    def operations(self) -> list[Operation]:
        return [routine(self._record)]

    def borrow(self) -> None:
        self._first_new = self._ring.ring.added

    def hand_back(self) -> None:
        ring = self._ring.ring
        self._ring.contents.fetch_side(self._name, ring.rows_between(self._first_new, ring.added))

    def _record(self) -> None:
        for env in in_blocks(self._ring.count):
            row = self._ring.row_of(self._ring.numbers[env])
            for word in in_parallel(self._values.shape[1] if self._ring.steps.is_stored[env] else 0):
                self._table[row, word] = self._values[env, word]


def bytes_of(shapes: Shapes) -> int:
    """The total size in bytes of arrays with these shapes and types."""
    return sum(int(np.prod(shape)) * np.dtype(dtype).itemsize for shape, dtype in shapes.values())
