"""Ends a command quietly when the reader of its output has gone, as in `argmax configs | head -1`."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator

EXIT_BROKEN_PIPE = 141  # what a shell reports of a program that SIGPIPE ends
_BROKEN_PIPE = (errno.EPIPE, errno.EINVAL)  # Windows gives the second


@contextlib.contextmanager
def exit_on_broken_pipe() -> Iterator[None]:
    """A block that exits quietly with status 141 if standard output or error has lost its reader.

    A broken pipe of any other file is raised as usual.
    """
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
    except OSError as error:
        streams = [sys.stdout.fileno(), sys.stderr.fileno()] if error.errno in _BROKEN_PIPE else []
        if not any(map(_has_no_reader, streams)):
            raise
        for descriptor in streams:  # Python flushes once more as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        sys.exit(EXIT_BROKEN_PIPE)


def _has_no_reader(descriptor: int) -> bool:
    """Whether a file descriptor is a broken pipe. It writes a newline, the only test that works on every system."""
    try:
        os.write(descriptor, b"\n")
    except OSError as error:
        return error.errno in _BROKEN_PIPE
    return False
