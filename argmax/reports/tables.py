"""A table in each format. Whatever is in a cell stays text."""

import csv
import html
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

Cell = str | int | float | None

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "]": "{]}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "*": "{*}"},
}


@dataclass
class Table:
    header: list[str]
    rows: list[list[Cell]]

    def markdown(self) -> str:
        head, *body = [[re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", cell) for cell in row] for row in self._texts()]
        return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *body))

    def csv(self) -> str:
        writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
        for row in self._cells():
            writer.writerow(map(spreadsheet_cell, row))
        return buffer.getvalue()

    def latex(self) -> str:
        head, *body = [
            " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in self._texts()
        ]
        columns = "".join("l" if is_text else "r" for is_text in self._text_columns())
        return "\n".join(
            [rf"\begin{{tabular}}{{{columns}}}", r"\hline", head, r"\hline", *body, r"\hline", "\\end{tabular}\n"]
        )

    def html(self) -> str:
        classes = ["" if is_text else ' class="number"' for is_text in self._text_columns()]
        rows = [
            "".join(f"<{tag}{kind}>{html.escape(cell)}</{tag}>" for cell, kind in zip(row, classes, strict=True))
            for tag, row in zip(["th", *["td"] * len(self.rows)], self._texts(), strict=True)
        ]
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"

    def _text_columns(self) -> list[bool]:
        return [isinstance(cell, str) for cell in self.rows[0]]

    def _cells(self) -> list[Sequence[Cell]]:
        return [self.header, *self.rows]

    def _texts(self) -> list[list[str]]:
        return [[_text(cell) for cell in row] for row in self._cells()]


def spreadsheet_cell(cell: Cell) -> Cell:
    """A spreadsheet would run text that starts like a formula, so that gets an apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) else cell


def _text(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:z.2f}"
    return f"{cell:,}" if isinstance(cell, int) else " ".join((cell or "").split())
