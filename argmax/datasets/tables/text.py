"""Copies a CSV file or a workbook's sheet into plain UTF-8, and finds its header and dialect by columns' names."""

import csv
import gzip
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from argmax.envs.encoding.names import folded, same_names
from argmax.errors import ArgmaxError, did_you_mean, short_repr
from argmax.files import decode_text
from argmax.importing import require_extra

SEPARATORS = ",;\t| "
MOST_TITLE_LINES = 200  # above the header
BLOCK_BYTES = 2**23  # how much of a file is in memory at once
_BLANK_LINE = re.compile(r"\n(?:[ \xa0]+|```)(?=\n|\Z)")  # or the end of a block of Markdown
_HAS_A_VALUE = re.compile(r"\d|true|false", re.IGNORECASE)


class Header(NamedTuple):
    """A table's row of names, and the dialect in which it has them.

    Attributes:
        matches: How many of the wanted names it has.
        line: How many lines of text come before the first row of data.
        row: Its number as a spreadsheet shows it.
    """

    matches: int
    names: list[str]
    line: int
    row: int
    separator: str
    quote: str


class CsvText:
    """The rows below a table's header, in a scratch file of UTF-8 text with one kind of line end.

    The header is the first row with the most of the `wanted` names, and the dialect is the one that gives that row. So
    nothing in the data can change how it is read.

    Args:
        blocks: The table's text, in pieces.
        source: What messages call the table.
        path: The scratch file to write.
    """

    def __init__(self, blocks: Iterator[str], wanted: Sequence[str], source: str, path: Path) -> None:
        self.path = path
        self._source = source
        first = next(blocks, "")
        self.header = find_header(first, wanted)
        *_, rows = first.split("\n", self.header.line)
        below, _, rest = rows.partition("\n")
        if first.count("\n") < self.header.line:
            rows = ""
        elif not (below.count(self.header.quote) % 2 or _HAS_A_VALUE.search(below)):
            rows = "\n" + rest  # it gives the columns' units, since every step has a reward
        self.is_evened = False
        with path.open("w", encoding="utf-8", newline="") as file:
            file.write(rows)
            file.writelines(blocks)

    def row_number(self, index: int) -> int:
        """The number that a spreadsheet shows for the row that is at `index` among those that are not empty lines."""
        numbers = (number for number, cells in self._rows() if cells)
        return next(itertools.islice(numbers, index, None))

    def even_out(self) -> None:
        """Rewrite the rows with as many cells as the header has, where they differ from it only in empty ones.

        Raises `ArgmaxError`, with its number, at a row that has too many or too few values or an open quote.
        """
        names = self.header.names
        needed = max(number for number, name in enumerate(names, 1) if name)
        evened = self.path.with_suffix(".even")
        with evened.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=self.header.separator, quotechar=self.header.quote, lineterminator="\n")
            for number, cells in self._rows():
                if not "".join(cells).strip():
                    cells = []
                elif len(cells) < needed or "".join(cells[len(names) :]).strip():
                    raise ArgmaxError(
                        f"{self._source}, row {number:,}: it has {len(cells)} cells, {short_repr(cells)}, and should "
                        f"have as many cells as the header, which has {needed}. Put quotes around any cell with "
                        f"{self.header.separator!r} in it."
                    )
                writer.writerow(cells and (cells + [""] * len(names))[: len(names)])
        self.path = evened
        self.is_evened = True

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's number and its cells."""
        number = self.header.row
        with self.path.open(encoding="utf-8", newline="") as file:
            try:
                for cells in _reader(file, self.header.separator, self.header.quote, strict=True):
                    number += 1
                    yield number, cells
            except csv.Error as error:
                raise ArgmaxError(
                    f"{self._source}, row {number + 1:,}: a quoted cell does not end where it should ({error}). Close "
                    "its quote, and write a quote within it twice."
                ) from None


def find_header(text: str, wanted: Sequence[str]) -> Header:
    """The first row near the start of a table's text that has the most of the `wanted` names, in any dialect."""
    lines = list(itertools.islice(io.StringIO(text), MOST_TITLE_LINES))
    names = set(map(folded, wanted))
    best = Header(0, [], 0, 0, ",", '"')
    for quote, separator in itertools.product("\"'", SEPARATORS):
        for number, line in enumerate(lines):
            if len(line) > csv.field_size_limit() and number:  # data, with a large array in a cell
                break
            reader = _reader(lines[number : number + 1 + 20 * (line.count(quote) % 2)], separator, quote)
            cells = [cell.strip() for cell in next(reader, [])]
            matches = len(names.intersection(map(folded, cells)))
            if matches > best.matches or (
                matches == best.matches == 0 and number == 0 and len(cells) > len(best.names)
            ):
                best = Header(matches, cells, number + reader.line_num, number + 1, separator, quote)
            if matches == len(names):
                return best
    return best


def csv_blocks(path: Path) -> Iterator[str]:
    """The text of a CSV file, which may be gzipped, in pieces of whole lines that end in a line feed."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            block += (
                file.read() if b"\0" in block else file.readline()
            )  # UTF-16 cannot be cut at the byte of a line feed
            text = decode_text(block)
            if not text or "\0" in text:
                raise ArgmaxError(f"cannot read {path}: it is not text. Save it as CSV in UTF-8.")
            if "\r" in text:
                text = re.sub(r"\r+\n?", "\n", text)
            yield _BLANK_LINE.sub("\n", text.removesuffix("\x1a"))


def sheet_blocks(path: Path, sheet: str | None, wanted: Sequence[str]) -> Iterator[str]:
    """A workbook's sheet as CSV text. Unless `sheet` names it, it is the one with the most of the `wanted` names."""
    calamine = require_extra("python_calamine", "tables", "demos.path: a workbook")
    try:
        with calamine.CalamineWorkbook.from_path(path) as workbook:
            names = workbook.sheet_names
            if sheet is not None:
                if not (found := same_names(sheet, names)):
                    raise ArgmaxError(
                        f"demos.columns.sheet: {path} has no '{sheet}'.{did_you_mean(sheet, names)} It has {names}."
                    )
                names = [names[found[0]]]
            texts = [
                _as_csv(workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False))
                for name in names
            ]
    except calamine.CalamineError as error:
        raise ArgmaxError(f"cannot read {path}: {error}.") from error
    matches = [find_header(text, wanted).matches for text in texts]
    best = [name for name, count in zip(names, matches, strict=True) if count == max(matches)]
    if len(best) > 1 and max(matches):
        raise ArgmaxError(
            f"{path}: the sheets {short_repr(best)} all have these columns. Name one in demos.columns.sheet."
        )
    yield texts[names.index(best[0])]


def _as_csv(rows: list[list[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_as_shown(cell) for cell in row] for row in rows)
    return text.getvalue().replace("\r", " ")


def _as_shown(cell: Any) -> Any:
    """A workbook's cell, with a whole number as an int."""
    if not isinstance(cell, float):
        return cell
    return int(cell) if cell.is_integer() else cell


def _reader(lines: Iterable[str], separator: str, quote: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=strict)
