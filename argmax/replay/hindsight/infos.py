"""Keeps the entries of each step's `info` that the environment's goal functions read, and gives them in batches."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from argmax.engine.arrays import State
from argmax.envs.base import Info
from argmax.envs.goals import IS_SUCCESS, is_numeric
from argmax.errors import ArgmaxError, short_repr


class Infos(np.ndarray[Any, Any]):
    """The infos of a batch of steps: an array of dictionaries, as Stable-Baselines3 passes, that also takes keys.

    `infos["speed"]` is an array with a value for each step, as in the dictionary of arrays that other libraries pass.
    """

    @staticmethod
    def of(infos: Sequence[Info]) -> "Infos":
        """The batch of these infos."""
        return np.fromiter(infos, object, len(infos)).view(Infos)

    def __getitem__(self, key: Any) -> Any:
        return np.array([info[key] for info in self.tolist()]) if isinstance(key, str) else super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        return any(key in info for info in self.tolist())

    def get(self, key: str, default: Any = None) -> Any:
        """Each step's value of `key`, with `default` where it has none. Just `default` if no step has one."""
        return np.array([info.get(key, default) for info in self.tolist()]) if key in self else default


class WatchedInfo(dict[str, Any]):
    """A step's `info` that notes which of its entries are read."""

    def __init__(self, info: Info) -> None:
        super().__init__(info)
        self._asked_for: set[str] = set()
        self._is_gone_through = False

    def entries_read(self) -> dict[str, Any]:
        """The entries that were asked for by name. After a copy of the whole or a loop over it, all of its numbers."""
        entries = super().items()
        if self._is_gone_through:
            return {key: value for key, value in entries if key != IS_SUCCESS and is_numeric(value)}
        return {key: value for key, value in entries if key in self._asked_for}

    def __getitem__(self, key: str) -> Any:
        self._asked_for.add(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self._asked_for.add(key)
        return super().__contains__(key)

    def __iter__(self) -> Iterator[str]:
        self._is_gone_through = True
        return super().__iter__()

    def get(self, key: str, default: Any = None) -> Any:
        self._asked_for.add(key)
        return super().get(key, default)

    def keys(self) -> Any:
        self._is_gone_through = True
        return super().keys()

    def items(self) -> Any:
        self._is_gone_through = True
        return super().items()

    def values(self) -> Any:
        self._is_gone_through = True
        return super().values()


class InfoTable:
    """Entries of `info` for each row of a replay's table. An entry takes memory only once it has been read."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._values: dict[str, np.ndarray] = {}
        self._is_there: dict[str, np.ndarray] = {}

    def write(self, row: int, entries: Info) -> None:
        """Keep these entries for the step in `row`, and no others."""
        for is_there in self._is_there.values():
            is_there[row] = False
        for key, entry in entries.items():
            self._column(key, entry)[row] = entry
            self._is_there[key][row] = True

    def read(self, rows: np.ndarray) -> Infos:
        """The infos of the steps in `rows`."""
        if not self._values:
            return np.full(len(rows), {}, object).view(Infos)
        infos: list[dict[str, Any]] = [{} for _ in rows]
        for key, column in self._values.items():
            for info, value, is_there in zip(infos, column[rows], self._is_there[key][rows].tolist(), strict=True):
                if is_there:
                    info[key] = value
        return Infos.of(infos)

    def get_state(self) -> State:
        """A copy of the entries, for a checkpoint."""
        keys = list(self._values)  # which may hold any text, unlike the names in a checkpoint
        columns = [{"values": self._values[key].copy(), "is_there": self._is_there[key].copy()} for key in keys]
        return {"keys": keys, **{str(number): column for number, column in enumerate(columns)}}

    def set_state(self, state: State) -> None:
        """Restore the entries from a checkpoint."""
        columns = {key: state[str(number)] for number, key in enumerate(state["keys"])}
        self._values = {key: np.array(column["values"]) for key, column in columns.items()}
        self._is_there = {key: np.array(column["is_there"]) for key, column in columns.items()}

    def _column(self, key: str, entry: Any) -> np.ndarray:
        """The array for the entries named `key`, of a type that also holds `entry`."""
        if key == IS_SUCCESS:
            raise ArgmaxError(
                f"replay.hindsight: the environment's reward or end comes from info['{IS_SUCCESS}'], which holds only "
                "for the goal that the step had. Compute it from the two goals, or set replay.hindsight to null."
            )
        column = self._values.get(key)
        if not is_numeric(entry) or (column is not None and column.shape[1:] != np.shape(entry)):
            raise ArgmaxError(
                f"replay.hindsight keeps info[{key!r}], since the environment's reward or end depends on it. Make it a "
                f"number, or an array that always has one shape, unlike {short_repr(entry)}."
            )
        value = np.asarray(entry)
        if column is None:
            column = np.zeros((self._rows, *value.shape), value.dtype)
            self._is_there[key] = np.zeros(self._rows, bool)
        self._values[key] = column.astype(np.promote_types(column.dtype, value.dtype), copy=False)
        return self._values[key]
