"""Keeps text from a file or a config from acting on the terminal that it is printed to."""

import io
import logging
import re
import sys

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """The text with each control character, other than a tab or a newline, spelled out as an escape sequence."""
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], text)


class MessageFormatter(logging.Formatter):
    """Formats a record as its message, with control characters escaped and `warning: ` before a warning."""

    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + printable(record.getMessage())


def write_utf_8() -> None:
    """Switch stdout and stderr to UTF-8, since Windows redirects them in a code page that lacks letters such as ε."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
