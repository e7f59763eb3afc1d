"""Keeps text from a file or a config from acting on the terminal that it is printed to."""

import io
import logging
import re
import sys

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """With each control character, other than a tab or a line's end, spelled out."""
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], text)


class MessageFormatter(logging.Formatter):
    """How a log record reads in a command's output, and in the log of a sweep's run."""

    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + printable(record.getMessage())


def write_utf_8() -> None:
    """Windows would write redirected output in a code page that lacks letters such as ε."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
