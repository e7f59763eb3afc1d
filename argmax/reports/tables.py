"""Tables as Markdown, CSV, LaTeX and HTML. Text in a cell is escaped, so that it is never markup or a formula."""

import csv
import io
import re
from dataclasses import dataclass

from argmax.storage.scores import score_text
from argmax.terminal import printable

Cell = str | int | float | None
"""A table's entry. None is an empty cell."""

_MARKDOWN_MARKUP = re.compile(r"[\\`*_\[\]<>|&$~]")  # tabulate escapes nothing in Markdown
_LATEX_ESCAPES = str.maketrans({"[": "{[}", "]": "{]}", "*": "{*}", "|": r"\textbar{}"})
"""The escapes that tabulate lacks. LaTeX takes a `[` or `*` that starts a row for an option of the line break before
it, and its default font shows `|` as a dash."""


@dataclass
class ReportTable:
    """A header and rows of cells, which can be written in five formats.

    CSV keeps numbers exact. The other formats give integers thousands separators, and floats enough digits to
    tell them from zero and from the others in their row.
    """

    header: list[str]
    rows: list[list[Cell]]

    def text(self) -> str:
        """The table for a terminal, laid out as in Markdown but with nothing escaped."""
        return _tabulate(self._texts(), "github") + "\n"

    def markdown(self) -> str:
        """The table in GitHub's Markdown, with a backslash before each character that could be markup."""
        escaped = [[_MARKDOWN_MARKUP.sub(r"\\\g<0>", text) for text in row] for row in self._texts()]
        return _tabulate(escaped, "github") + "\n"

    def csv(self) -> str:
        """The table as CSV, in which a spreadsheet finds no formula to run."""
        buffer = io.StringIO()
        writer = csv.writer(buffer, lineterminator="\n")
        writer.writerow(map(spreadsheet_cell, self.header))
        writer.writerows(map(spreadsheet_cell, row) for row in self.rows)
        return buffer.getvalue()

    def latex(self) -> str:
        """The table as a LaTeX `tabular`, with numbers aligned right."""
        # These escapes come last, since tabulate would escape their braces. Its own markup has none of the characters.
        return _tabulate(self._texts(), "latex", self._alignments()).translate(_LATEX_ESCAPES) + "\n"

    def html(self) -> str:
        """The table as an HTML `<table>` element, with numbers aligned right. tabulate escapes the text."""
        return _tabulate(self._texts(), "html", self._alignments())

    def _alignments(self) -> list[str]:
        """Each column's alignment: left if any of its cells is text, and otherwise right."""
        columns = zip(*self.rows, strict=True)
        return ["left" if any(isinstance(cell, str) for cell in column) else "right" for column in columns]

    def _texts(self) -> list[list[str]]:
        """The header and then the rows, with every cell as unescaped text."""
        header = [_cell_text(name, []) for name in self.header]
        return [header, *([_cell_text(cell, row) for cell in row] for row in self.rows)]


def spreadsheet_cell(cell: Cell) -> Cell:
    """A cell made safe for CSV: text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) else cell


def _cell_text(cell: Cell, row: list[Cell]) -> str:
    if isinstance(cell, float):
        return score_text(cell, [other for other in row if isinstance(other, float)])
    return f"{cell:,}" if isinstance(cell, int) else " ".join((cell or "").split())


def _tabulate(texts: list[list[str]], table_format: str, alignments: list[str] | None = None) -> str:
    """Lay out rows of text, of which the first is the header, in one of tabulate's formats.

    Number parsing is off, since it would rewrite a label such as `1e5` or `007`.
    """
    import tabulate  # here, because `argmax evaluate` imports this module only for `spreadsheet_cell`

    header, *rows = texts
    # tabulate would draw a rule in place of a row that holds its marker, a control character.
    rows = [[printable(text) if text == tabulate.SEPARATING_LINE else text for text in row] for row in rows]
    return tabulate.tabulate(rows, header, table_format, disable_numparse=True, colalign=alignments)
