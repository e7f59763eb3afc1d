"""Reads a table's columns as arrays, and names the row and the column of any cell that is wrong."""

import functools
import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from argmax.datasets.settings import DemoSettings
from argmax.datasets.tables import cells
from argmax.datasets.tables.sources import open_source
from argmax.envs.encoding.labels import as_labels
from argmax.envs.encoding.names import Label, folded, same_names
from argmax.errors import ArgmaxError, did_you_mean, short_repr
from argmax.importing import require_extra

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

MOST_LABELS = 4096  # different values in a column of actions or of categories
SAMPLE_ROWS = 1000  # the first rows, which show what kind of values a column has
_TOTALS = ("total", "totals", "grand total", "sum")

T = TypeVar("T")


class Selected(NamedTuple):
    """Values to read from one column, with one SQL expression for each value in a row.

    Attributes:
        wanted: What a cell should hold, in words.
        blank: What stands in the arrays for a cell that holds something else, or nothing.
    """

    name: str
    expressions: tuple[str, ...]
    wanted: str
    blank: float = np.nan


class TableReader:
    """Reads chosen columns of a table through DuckDB.

    First select columns with `numbers`, `flags`, `times` or `hashes`. `read` then gets them all in one pass, and
    `take` hands each one over.

    Args:
        frame: A DataFrame, or None to read `demos.path`.
        stack: Closes the table.
    """

    def __init__(self, settings: DemoSettings, frame: Any, stack: ExitStack) -> None:
        assert settings.columns
        self._duckdb = require_extra("duckdb", "tables", "demos.path: a table")
        self._title = settings.path
        connection = self._duckdb.connect(config={"autoinstall_known_extensions": False})
        try:
            connection.execute("set enable_progress_bar = false; set timezone = 'UTC'")
            self._source = open_source(settings, frame, settings.columns.names, connection, stack)
        except (self._duckdb.Error, OSError, EOFError, zlib.error) as error:
            raise self._unreadable(error) from error
        finally:
            stack.callback(connection.close)
        self.title = self._title = self._source.title
        self.names = self._source.names
        self.decimal: str = settings.decimal or "."
        self._types = [str(kind) for kind in self._source.rows.types]
        self._indices: dict[str, int] = {}
        self._used = {self.index_of(name) for name in settings.columns.names}
        self._action = self._cell(settings.columns.actions[0])
        self._selected: list[Selected] = []
        self._arrays: dict[Selected, list[np.ndarray]] = {}
        self._is_filled = np.zeros(0, bool)  # for each of the source's rows, whether `read` kept it

    def index_of(self, name: str) -> int:
        """The index of the column that has this name, in any case or Unicode form."""
        if name in self._indices:
            return self._indices[name]
        found = same_names(name, self.names)
        if len(found) > 1:
            raise ArgmaxError(f"{self.title}: two columns are named '{name}'. Rename one of them.")
        if not found:
            self._query(lambda rows: rows.aggregate("count(#1)").fetchall())  # an uneven row is the likelier cause
            raise ArgmaxError(
                f"demos.columns: {self.title} has no column '{name}'.{did_you_mean(name, self.names)} "
                f"It has {', '.join(map(short_repr, self.names[:30])) or 'nothing'}."
            )
        return self._indices.setdefault(name, found[0])

    def sample(self, name: str) -> list[str]:
        """The text of a column's cells in the first rows, without the empty ones."""
        index = self.index_of(name)
        return [row[index] for row in self._first_rows if row[index] is not None and row[index] != self.names[index]]

    def is_text(self, name: str) -> bool:
        """Whether a column's cells are text, as all of a CSV file's are."""
        return self._types[self.index_of(name)].startswith(("VARCHAR", "ENUM")) and not self._nesting(name)

    def holds_arrays(self, name: str) -> bool:
        """Whether a column has an array in each cell."""
        return bool(self._nesting(name)) or (self.is_text(name) and cells.are_arrays(self.sample(name)))

    def settle_decimal(self, names: Sequence[str]) -> None:
        """Find the decimal mark from these columns of numbers, and refuse the table if it matters and is left open."""
        names = [name for name in names if self.is_text(name) and not self.holds_arrays(name)]
        separator = self._source.separator
        texts = {name: self.sample(name) for name in names}
        mark = cells.decimal_mark(texts.values(), separator)
        if mark is None and separator != ",":  # where commas separate cells, points mark decimals
            for name in names:
                texts[name] += self._cells_with_marks(name)
            mark = cells.decimal_mark(texts.values(), separator)
            doubts = ((name, cell) for name in names for cell in texts[name] if cells.is_ambiguous(cell))
            if mark is None and (doubt := next(doubts, None)):
                raise ArgmaxError(
                    f"{self.title}, column '{doubt[0]}': {doubt[1]} could be a fraction or thousands, and no other "
                    "number shows which. Set demos.decimal to the mark that decimals would have: '.' or ','."
                )
        self.decimal = mark or "."

    def numbers(self, name: str) -> Selected:
        """Select a column of numbers, or of arrays of numbers."""
        if self.holds_arrays(name):
            return self._arrays_in(name, lambda cell: cells.number(f"{cell}::varchar", "."), "numbers", np.nan)
        cell = self._cell(name)
        number = cells.number(f"{cell}::varchar", self.decimal) if self.is_text(name) else f"try_cast({cell} as double)"
        return self._select(Selected(name, (number,), "a number"))

    def flags(self, name: str) -> Selected:
        """Select a column of true and false, or of arrays of them, as 1 and 0."""
        if self.holds_arrays(name):
            return self._arrays_in(name, cells.flag, "flags", -1)
        return self._select(Selected(name, (cells.flag(self._cell(name)),), "true or false, or 1 or 0", -1))

    def times(self, name: str) -> Selected:
        """Select a column of dates or times, as seconds. A row has two if day and month could be swapped."""
        readings = tuple(cells.seconds(self._cell(name), order) for order in cells.date_orders(self.sample(name)))
        return self._select(Selected(name, readings, "a date or a time"))

    def hashes(self, name: str) -> Selected:
        """Select a column as a hash of each cell's text."""
        return self._select(Selected(name, (cells.hashed(self._cell(name)),), "a value", 0))

    def labels(self, name: str, known: Sequence[Label] = (), twin: str | None = None) -> dict[int, Label] | None:
        """A column's different values, by their hashes. None if there are more than `MOST_LABELS`.

        They are numbers or names as the labels `known` are, and as those of the column `twin`, which has the same kind.
        """
        pairs = self._distinct(name)
        if len(pairs) > MOST_LABELS:
            return None
        texts = [text for _, text in pairs + (self._distinct(twin) if twin else [])]
        labels = as_labels(texts, known, self.decimal, self._source.has_types and self.is_text(name))
        return {key: labels[text] for key, text in pairs}

    def first_numbers(self, columns: Sequence[Selected]) -> np.ndarray:
        """Some selected columns of numbers in the first rows, side by side, with NaN for any wrong cell."""
        query = ", ".join(expression for column in columns for expression in column.expressions)
        return np.array(self._query(lambda rows: rows.limit(SAMPLE_ROWS).select(query).fetchall()), float)

    def read(self, in_float32: Sequence[Selected] = ()) -> None:
        """Read the selected columns, without the rows that are empty, repeat the header or give totals.

        Numbers are float64, except in the columns `in_float32`.
        """
        types: dict[float, str] = {0: "ubigint", -1: "tinyint"}
        columns = []
        for column in self._selected:
            kind = types.get(column.blank, "float" if column in in_float32 else "double")
            columns += [f"coalesce(try_cast({value} as {kind}), '{column.blank}')" for value in column.expressions]
        query = ", ".join(f"{column} as c{index}" for index, column in enumerate([self._filled, *columns]))
        self._is_filled, *arrays = map(np.asarray, self._query(lambda rows: rows.select(query).fetchnumpy()).values())
        if not self._is_filled.any():
            raise ArgmaxError(f"{self.title} has no rows of data.")
        kept = slice(None) if self._is_filled.all() else self._is_filled
        self._arrays = {column: [arrays.pop(0)[kept] for _ in column.expressions] for column in self._selected}

    def peek(self, column: Selected) -> np.ndarray:
        """A selected column's values, as (rows, values in a row), with its `blank` for any wrong cell."""
        arrays = self._arrays[column]
        return arrays[0][:, None] if len(arrays) == 1 else np.stack(arrays, axis=1)

    def take(self, column: Selected, optional: np.ndarray | None = None) -> np.ndarray:
        """A selected column's values, as (rows, values in a row). Only the rows in `optional` may lack them."""
        values = self.peek(column)
        is_wrong = ~(np.abs(values) <= np.finfo(np.float32).max) if np.isnan(column.blank) else values == column.blank
        is_wrong = is_wrong.any(axis=1) if optional is None else is_wrong.any(axis=1) & ~optional
        if is_wrong.any():
            raise self._wrong_cell(column, int(is_wrong.argmax()), int(is_wrong.sum()))
        return values

    def error(self, index: int, name: str, problem: str) -> ArgmaxError:
        """Make an error that names a cell by its row and its column. `index` counts the rows that `read` kept."""
        row = self._source.row_number(int(np.flatnonzero(self._is_filled)[index]))
        return ArgmaxError(f"{self.title}, row {row:,}, column '{name}': {problem}")

    def _distinct(self, name: str) -> list[tuple[Any, ...]]:
        """The hash and the text of a column's different cells, up to one more than `MOST_LABELS`."""
        cell = self._cell(name)
        both = f"{cells.hashed('#1')}, {cells.text('#1')}"
        return self._query(
            lambda rows: (
                rows.filter(self._filled).select(cell).distinct().limit(MOST_LABELS + 1).select(both).fetchall()
            )
        )

    def _wrong_cell(self, column: Selected, index: int, count: int) -> ArgmaxError:
        offset = int(np.flatnonzero(self._is_filled)[index])
        [row] = self._query(lambda rows: rows.limit(1, offset).select(self._texts).fetchall())
        if {folded(self.names[used]) for used in self._used} <= set(map(folded, row)):
            problem = (
                f"this row is a second header, {short_repr(list(row))}, whose order or spelling is not that of the "
                f"first, {short_repr(self.names)}. Give all parts of the table the same columns in the same order."
            )
            return self.error(index, column.name, problem)
        cell = f"nullif(trim({self._cell(column.name)}::varchar), '')"
        [(text,)] = self._query(lambda rows: rows.select(cell).limit(1, offset).fetchall())
        problem = f"it should be {column.wanted}, and is {'empty' if text is None else short_repr(text)}."
        if text and column.wanted == "a number":
            other = "," if self.decimal == "." else "."
            if re.fullmatch(r"[-+\d., ]+", text) and other in text:
                problem += f" The table is read with '{self.decimal}' for decimals, which demos.decimal can change."
            elif not text.startswith("#") and text.lower().strip("+-") not in ("nan", "inf"):
                problem += " If an observation's column holds categories, list it in demos.columns.categories."
        if count > 1:
            problem += f" {count - 1:,} more in that column are wrong."
        return self.error(index, column.name, problem)

    @functools.cached_property
    def _first_rows(self) -> list[tuple[Any, ...]]:
        return self._query(lambda rows: rows.limit(SAMPLE_ROWS).select(self._texts).fetchall())

    @property
    def _texts(self) -> str:
        """The SQL for the text of every cell in a row."""
        return ", ".join(cells.text(f"#{index + 1}") for index in range(len(self.names)))

    @property
    def _filled(self) -> str:
        """The SQL condition for a row of data: one of the used cells holds something other than its column's name.

        A row of totals, which says so in its first cell and has no action, is none.
        """
        names = [self._duckdb.ConstantExpression(name) for name in self.names]
        tests = (
            f"trim(#{index + 1}) not in ('', '\xa0', '\t', {names[index]}, '\ufeff' || {names[index]})"
            if self._types[index] == "VARCHAR"
            else f"#{index + 1} is not null"
            for index in sorted(self._used)
        )
        is_total = f"when {self._action} is null and lower(trim(#1::varchar, ' :')) in {_TOTALS} then false"
        return f"case {is_total} {' '.join(f'when {test} then true' for test in tests)} else false end"

    def _cells_with_marks(self, name: str) -> list[str]:
        """Some of a column's cells with a point or a comma, from all rows. Those that show the decimal mark lead."""
        cell = cells.text(self._cell(name))
        marked = f"{cell} as cell, regexp_matches({cell}, '[.,]\\d{{3}}$') as doubt"
        found = self._query(
            lambda rows: (
                rows.select(marked)
                .filter("regexp_matches(cell, '[.,]')")
                .order("doubt, hash(cell)")
                .limit(SAMPLE_ROWS)
                .fetchall()
            )
        )
        return [text for text, _ in found]

    def _arrays_in(self, name: str, convert: Callable[[str], str], what: str, blank: float) -> Selected:
        """Select a column of arrays, which must all be as long as the first, with `convert` for each entry."""
        array = cells.entries(f"{self._cell(name)}::varchar") if self.is_text(name) else self._cell(name)
        for _ in range(self._nesting(name) - 1):
            array = f"flatten({array})"
        first = self._query(lambda rows: rows.select(f"len({array}) as n").filter("n > 0").limit(1).fetchall())
        length = first[0][0] if first else 1
        values = [convert(f"list_extract({array}, {index + 1})") for index in range(length)]
        values[0] = f"case when len({array}) = {length} then {values[0]} end"
        return self._select(Selected(name, tuple(values), f"an array of {length} {what}", blank))

    def _nesting(self, name: str) -> int:
        """How deep the lists in a column's cells are nested, or 0 if it holds none."""
        return self._types[self.index_of(name)].rpartition(")")[2].count("[")

    def _cell(self, name: str) -> str:
        return f"#{self.index_of(name) + 1}"

    def _select(self, column: Selected) -> Selected:
        if column not in self._selected:
            self._selected.append(column)
        return column

    def _query(self, run: Callable[["DuckDBPyRelation"], T]) -> T:
        try:
            return run(self._source.rows)
        except self._duckdb.Error as error:
            if not self._source.even_out():
                raise self._unreadable(error) from error
        return self._query(run)

    def _unreadable(self, error: Exception) -> ArgmaxError:
        cause = " ".join(re.split("Possible|LINE", str(error))[0].split()[:80]).rstrip(".")
        return ArgmaxError(f"cannot read {self._title}: {cause}.")
