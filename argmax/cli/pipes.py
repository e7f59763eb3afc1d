"""Ends a command whose output cannot be written: its reader has gone, as after `| head -1`, or its disk is full."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator
from typing import NoReturn

from argmax.files import is_failed_write
from argmax.terminal import printable

EXIT_BROKEN_PIPE = 141  # what a shell reports of a program that SIGPIPE ends
_BROKEN_PIPE = (errno.EPIPE, errno.EINVAL)  # Windows gives the second


@contextlib.contextmanager
def exit_on_broken_pipe() -> Iterator[None]:
    """A block that exits quietly with status 141 if standard output or error has lost its reader.

    A broken pipe of any other file is raised as usual. A full disk, or a place that cannot be written, gives one line
    and status 1.
    """
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
    except OSError as error:
        if is_failed_write(error):
            _exit_after_failed_write(error)
        streams = [sys.stdout.fileno(), sys.stderr.fileno()] if error.errno in _BROKEN_PIPE else []
        if not any(map(_has_no_reader, streams)):
            raise
        for descriptor in streams:  # Python flushes once more as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        sys.exit(EXIT_BROKEN_PIPE)


def _exit_after_failed_write(error: OSError) -> NoReturn:
    message = f"error: {error.filename or 'cannot write the results'}: {error.strerror}."
    for stream, text in ((sys.stdout, ""), (sys.stderr, printable(message) + "\n")):
        try:
            print(text, end="", file=stream, flush=True)
        except OSError:  # Python flushes once more as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(1)


def _has_no_reader(descriptor: int) -> bool:
    """Whether a file descriptor is a broken pipe. It writes a newline, the only test that works on every system."""
    try:
        os.write(descriptor, b"\n")
    except OSError as error:
        return error.errno in _BROKEN_PIPE
    return False
