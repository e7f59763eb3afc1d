"""Opens a table of any kind as rows that DuckDB can query."""

import glob
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from argmax.datasets.settings import DATA_FRAME, PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, DemoSettings
from argmax.datasets.tables.text import CsvText, csv_blocks, sheet_blocks
from argmax.envs.encoding.names import natural_order
from argmax.errors import ArgmaxError
from argmax.files import as_path

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation


class Source:
    """A table's rows, with the names of its columns as they stand, even where two are the same.

    Attributes:
        title: What messages call the table.
        separator: What separates the cells of a CSV file. A comma for any other table.
        has_types: Whether the table tells numbers from strings, as a CSV file does not.
    """

    separator = ","
    has_types = True

    def __init__(self, title: str, rows: "DuckDBPyRelation", names: list[str]) -> None:
        self.title = title
        self.rows = rows
        self.names = names

    def row_number(self, index: int) -> int:
        """The number by which a user finds the row at `index` in `rows`."""
        return index + 1

    def even_out(self) -> bool:
        """Mend rows that DuckDB has failed on, if their meaning is clear. Returns whether to try again."""
        return False


class _TextSource(Source):
    """A CSV file or a workbook's sheet. DuckDB is told its dialect and its columns, and detects nothing."""

    has_types = False

    def __init__(self, title: str, text: CsvText, connection: "DuckDBPyConnection") -> None:
        self._text = text
        self._connection = connection
        self.separator = text.header.separator
        super().__init__(title, self._open(), text.header.names)

    def row_number(self, index: int) -> int:
        return self._text.row_number(index)

    def even_out(self) -> bool:
        if self._text.is_evened:
            return False
        self._text.even_out()
        self.rows = self._open()
        return True

    def _open(self) -> "DuckDBPyRelation":
        header = self._text.header
        return self._connection.read_csv(
            glob.escape(str(self._text.path)),
            auto_detect=False,
            header=False,
            columns={f"column{index}": "varchar" for index in range(len(header.names) or 1)},
            sep=header.separator,
            quotechar=header.quote,
            escapechar=header.quote,
            hive_partitioning=False,
        )


def open_source(
    settings: DemoSettings, frame: Any, wanted: Sequence[str], connection: "DuckDBPyConnection", stack: ExitStack
) -> Source:
    """Open the DataFrame `frame`, or with None the table at `demos.path`. `stack` will remove any scratch files.

    `wanted` are the names of the columns that will be read, by which a header is found.
    """
    if frame is not None:
        if any(name is not None and name not in frame.columns for name in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        numbered = frame.set_axis([f"column{index}" for index in range(frame.shape[1])], axis=1)
        return Source("the DataFrame", connection.from_df(numbered), list(map(str, frame.columns)))
    if settings.path.endswith(DATA_FRAME):
        raise ArgmaxError("demos.path: this config's data was a DataFrame. Pass it again as demos.path, from Python.")
    path = as_path(settings.path)
    if not path.exists():
        raise ArgmaxError(f"demos.path: there is no file {path}.")
    if path.is_dir() or path.suffix.lower() in PARQUET_SUFFIXES:
        patterns = [glob.escape(str(file.absolute())) for file in _parquet_files(path)]
        rows = connection.read_parquet(patterns, hive_partitioning=path.is_dir(), union_by_name=True)
        return Source(str(path), rows, list(rows.columns))
    sheet = settings.columns.sheet if settings.columns else None
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    blocks = sheet_blocks(path, sheet, wanted) if is_workbook else csv_blocks(path)
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)), "rows.csv")
    return _TextSource(str(path), CsvText(blocks, wanted, str(path), scratch), connection)


def _parquet_files(path: Path) -> list[Path]:
    """A Parquet file by itself, or the parts of a folder in order, without the `_` and `.` files that writers leave."""
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in path.rglob("*")
        if file.is_file() and file.suffix.lower() in PARQUET_SUFFIXES
        if not any(part.startswith(("_", ".")) for part in file.relative_to(path).parts)
    ]
    if not files:
        raise ArgmaxError(f"demos.path: {path} is a folder, and has no Parquet files. Name a file in it.")
    return sorted(files, key=natural_order)
