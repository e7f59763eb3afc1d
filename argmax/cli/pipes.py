"""Ends a command quietly when the reader of its output has gone, as in `argmax configs | head -1`."""

import contextlib
import os
import select
import sys
from collections.abc import Iterator

READER_GONE = 141  # what a shell reports of a program that SIGPIPE ends


@contextlib.contextmanager
def reader_may_leave() -> Iterator[None]:
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
    except BrokenPipeError:
        unread = [stream.fileno() for stream in (sys.stdout, sys.stderr) if _has_no_reader(stream.fileno())]
        if not unread:
            raise
        for descriptor in unread:  # Python flushes once more as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        sys.exit(READER_GONE)


def _has_no_reader(descriptor: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLERR | select.POLLHUP)
    return bool(poll.poll(0))
