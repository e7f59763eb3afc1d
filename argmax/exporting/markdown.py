"""Puts a user's text into Markdown so that it stays text."""

import re

from argmax.terminal import printable


def plain_text(text: str) -> str:
    """The text on one line, with a backslash before each sign that Markdown could take for markup."""
    return re.sub(r"[\\`*_<>\[\]&#|~$]", r"\\\g<0>", _one_line(text))


def code_span(text: str) -> str:
    """The text as inline code, between more backticks than it has in a row."""
    text = _one_line(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if text.strip("` ") != text else ""  # Markdown drops one space at each end
    return f"{fence}{padding}{text}{padding}{fence}"


def table_row(*cells: str) -> str:
    """A table's row. A bar in a cell is escaped, since it would end the cell even inside inline code."""
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _one_line(text: str) -> str:
    return "\\n".join(printable(text).splitlines())
