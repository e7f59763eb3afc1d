"""The error by which the compiler says that a function must fall back to eager Chainer."""

import contextlib
from collections.abc import Iterator

from argmax.errors import ArgmaxError


class NotCompilableError(Exception):
    """The function cannot be compiled. The message says why, as a clause that can follow "because"."""


@contextlib.contextmanager
def failures_as_reasons(what: str) -> Iterator[None]:
    """Turn an unexpected exception in the block into a NotCompilableError, whose message starts with `what`.

    An ArgmaxError or a MemoryError passes unchanged, since eager Chainer would fail in the same way.
    """
    try:
        yield
    except (NotCompilableError, ArgmaxError, MemoryError):
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise NotCompilableError(f"{what} ({cause})") from error
