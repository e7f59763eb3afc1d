"""Reads the columns of a CSV or Parquet file, and names the row and the column of any cell that is wrong."""

import contextlib
import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from argmax.datasets.settings import PARQUET_SUFFIXES
from argmax.errors import ArgmaxError, did_you_mean, short_repr
from argmax.importing import require_extra

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

MOST_LABELS = 4096  # different values in a column of actions
_CSV_CURE = " Save it as CSV in UTF-8, with one kind of line end, and as many cells in each row as in the first."


class TableReader:
    """Reads chosen columns of a CSV or Parquet file as arrays, through DuckDB.

    First select columns with `numbers`, `flags` or `hashes`, which return keys. `read` then gets them all in one pass,
    by those keys.

    Rows are numbered as a spreadsheet shows them: a CSV's first row of data is row 2, and a Parquet file's is row 1.
    """

    def __init__(self, path: Path, decimal: str) -> None:
        self.path = path
        self._duckdb = require_extra("duckdb", "tables", "demos.path: a table")
        self._decimal = decimal
        self._selected: dict[str, tuple[str, str]] = {}  # by SQL expression: its column, and what a cell should hold
        self._is_csv = not path.name.lower().endswith(PARQUET_SUFFIXES)
        if not path.is_file():
            raise ArgmaxError(f"demos.path: there is no file {path}.")
        self._pattern = glob.escape(str(path.absolute()))
        connection = self._duckdb.connect(config={"autoinstall_known_extensions": False})
        connection.execute("set enable_progress_bar = false")
        with self._reading():
            if self._is_csv:  # the names are read as a row, since DuckDB would silently rename one that comes twice
                whole = connection.read_csv(self._pattern, header=False, all_varchar=True, skiprows=0, comment="")
                self._names = [(name or "").strip() for row in whole.limit(1).fetchall() for name in row]
            else:
                whole = connection.read_parquet(self._pattern)
                self._names = list(whole.columns)
        self._rows: DuckDBPyRelation = whole
        self._connection = connection  # which DuckDB 1.4 closes unless it is kept
        self._is_text = [str(kind) == "VARCHAR" for kind in whole.types]
        self._is_list = [str(kind).endswith("]") for kind in whole.types]
        self.row_numbers = np.zeros(0, np.intp)  # the file's number for each row that `read` returned

    def numbers(self, names: Sequence[str]) -> list[str]:
        """Select columns to be read as numbers, and return their keys in the result of `read`.

        A column of lists has a key for each position in the list.
        """
        return [self._select(self._as_number(*cell), name, "a number") for name in names for cell in self._cells(name)]

    def flags(self, names: Sequence[str]) -> list[str]:
        """Select columns to be read as true or false, and return their keys in the result of `read`."""
        keys = []
        for name in names:
            for cell, is_text in self._cells(name):
                by_number = f"case {self._as_number(cell, is_text)} when 0 then false when 1 then true end"
                flag = f"coalesce({by_number}, try_cast(trim({cell}) as boolean))" if is_text else by_number
                keys.append(self._select(flag, name, "true or false, or 1 or 0"))
        return keys

    def hashes(self, name: str) -> str:
        """Select a column to be read as a hash of each cell's text, and return its key in the result of `read`."""
        text = self._as_text(name)
        return self._select(f"case when {text} is not null then hash({text}) end", name, "a value")

    def texts_by_hash(self, name: str) -> dict[int, str]:
        """The different values in a column as text, by the hash that `hashes` gives to each."""
        text = self._as_text(name)
        with self._reading():
            found = self._data_rows().filter(f"{text} is not null").select(f"hash({text}), {text}").distinct()
            pairs = found.limit(MOST_LABELS + 1).fetchall()
        if len(pairs) > MOST_LABELS:
            raise ArgmaxError(
                f"{self.path}: the column '{name}' has more than {MOST_LABELS:,} different values, and Q-learning "
                "chooses from a list of actions. Round them to a few levels."
            )
        return dict(pairs)

    def read(self) -> dict[str, np.ndarray]:
        """Read the selected columns, by their keys, without the rows of a CSV file in which all cells are empty."""
        cells = (f"trim(#{n}::varchar) <> ''" for n in range(1, len(self._names) + 1))
        is_filled = f"coalesce({' or '.join(cells)}, false)" if self._is_csv else "true"
        expressions = [f"{expression} as c{n}" for n, expression in enumerate([is_filled, *self._selected])]
        with self._reading():
            filled, *columns = self._data_rows().select(", ".join(expressions)).fetchnumpy().values()
        self.row_numbers = np.flatnonzero(filled) + (2 if self._is_csv else 1)
        if not len(self.row_numbers):
            raise ArgmaxError(f"{self.path} has no rows of data.")
        found = {}
        for key in self._selected:
            column = columns.pop(0)[filled]
            found[key] = np.ma.getdata(column)
            is_wrong = np.ma.getmaskarray(column) | ~np.isfinite(found[key])
            if is_wrong.any():
                raise self._wrong_cell(key, int(is_wrong.argmax()), int(is_wrong.sum()))
        return found

    def error(self, index: int, name: str, problem: str) -> ArgmaxError:
        """Make an error that names a cell by its row and its column. `index` counts the rows that `read` returned."""
        return ArgmaxError(f"{self.path}, row {self.row_numbers[index]:,}, column '{name}': {problem}")

    def _wrong_cell(self, key: str, index: int, count: int) -> ArgmaxError:
        name, wanted = self._selected[key]
        [(text,)] = self._rows.select(self._as_text(name)).limit(1, int(self.row_numbers[index]) - 1).fetchall()
        problem = f"it should be {wanted}, and is {'empty' if text is None else short_repr(text)}."
        if text and wanted == "a number" and any(mark in text for mark in {",", "."} - {self._decimal}):
            other = "," if self._decimal == "." else "."
            problem += (
                f" If '{other}' marks decimals, set demos.decimal to '{other}'. If it groups thousands, remove it."
            )
        if count > 1:
            problem += f" {count - 1:,} more in that column are wrong."
        return self.error(index, name, problem)

    def _data_rows(self) -> "DuckDBPyRelation":
        return self._rows.limit(2**62 - 1, offset=1) if self._is_csv else self._rows

    def _select(self, expression: str, name: str, kind: str) -> str:
        self._selected[expression] = name, kind
        return expression

    def _column_index(self, name: str) -> int:
        if self._names.count(name) > 1:
            raise ArgmaxError(f"{self.path}, row 1: two columns are named '{name}'. Rename one of them.")
        if name not in self._names:
            if self._is_csv and len(self._names) == 1:
                self._raise_at_uneven_row()
            raise ArgmaxError(
                f"demos.columns: {self.path} has no column '{name}'.{did_you_mean(name, self._names)} "
                f"{'Its first row should name them, and has' if self._is_csv else 'It has'} "
                f"{', '.join(map(short_repr, self._names[:30])) or 'nothing'}."
            )
        return self._names.index(name)

    def _raise_at_uneven_row(self) -> None:
        """If the rows of the CSV file differ in length, raise an error that names the first such row.

        DuckDB takes such a file for a single column. Told to ignore errors, its sniffer finds the real separator and
        columns, and a strict read with those fails at the row.
        """
        sniff = "select Delimiter, Columns from sniff_csv(?, ignore_errors=true, header=false, skip=0, comment='')"
        with self._reading():
            [(separator, sniffed)] = self._connection.execute(sniff, [self._pattern]).fetchall()
            columns = {column["name"]: "varchar" for column in sniffed}
            rows = self._connection.read_csv(self._pattern, auto_detect=False, sep=separator, columns=columns)
            rows.aggregate("count(#1)").fetchall()

    def _cells(self, name: str) -> list[tuple[str, bool]]:
        """The SQL expression for each value that a column has in one row, and whether that value is text."""
        index = self._column_index(name)
        column = f"#{index + 1}"
        if not self._is_list[index]:
            return [(column, self._is_text[index])]
        with self._reading():
            [(length,)] = self._rows.aggregate(f"max(len({column}))").fetchall()
        return [(f"list_extract({column}, {n + 1})", False) for n in range(length or 1)]

    def _as_text(self, name: str) -> str:
        return f"nullif(trim(#{self._column_index(name) + 1}::varchar), '')"

    def _as_number(self, cell: str, is_text: bool) -> str:
        if not is_text:
            return f"try_cast({cell} as float)"
        # Swapping the two marks leaves a point that groups thousands as a comma, which is then no number.
        text = f"translate({cell}, ',.', '.,')" if self._decimal == "," else cell
        return (
            f"coalesce(try_cast({text} as float), case upper(trim({cell})) when 'TRUE' then 1 when 'FALSE' then 0 end)"
        )

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        """Turn any DuckDB error in the block into an `ArgmaxError` that names the file."""
        try:
            yield
        except self._duckdb.Error as error:
            cause = " ".join(re.split("Possible|The search space", str(error))[0].split()[:80]).rstrip(".")
            cure = _CSV_CURE if self._is_csv else ""
            raise ArgmaxError(f"cannot read {self.path}: {cause}.{cure}") from error
