"""How the fast path says that it cannot serve."""

import contextlib
from collections.abc import Iterator

from argmax.errors import ArgmaxError


class NotCompilableError(Exception):
    """The function cannot be turned into a fixed plan. The message says why, as a clause that can follow "because"."""


@contextlib.contextmanager
def failures_as_reasons(what: str) -> Iterator[None]:
    """Turn a failure of the fast path into a reason to use plain Chainer, unless that would fail as well."""
    try:
        yield
    except (NotCompilableError, ArgmaxError, MemoryError):
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise NotCompilableError(f"{what} ({cause})") from error
