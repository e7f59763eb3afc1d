"""The errors that Argmax raises on purpose, and helpers that word their messages."""

import difflib
import reprlib
import traceback
from collections.abc import Callable, Iterable

LONGEST_QUOTE = 100  # characters of a user's value that a message shows


class ArgmaxError(ValueError):
    """A mistake that the user can mend. Its message names the cause and the cure."""


class TrainingError(ArgmaxError):
    """A run that began well cannot go on: an environment failed, or a number is no longer finite."""


class NonFiniteValuesError(TrainingError):
    """A Q-value, a loss or a weight is not a finite number."""


class FolderBusyError(ArgmaxError):
    """Another process is training in the run folder."""


class NoRoomError(ArgmaxError):
    """The run needs more memory than there is."""


class Blame:
    """A context manager that turns an exception in a user's code into a `TrainingError` that says where it came from.

    `what` returns the start of the message, such as "the environment failed at step 5".
    """

    def __init__(self, what: Callable[[], str]) -> None:
        self._what = what

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception | SystemExit):
            raise TrainingError(f"{self._what()}: {explain(error)}") from error


def explain(error: BaseException) -> str:
    """Describe an exception from a user's code, with the file and the line that raised it."""
    if isinstance(error, ArgmaxError):
        return str(error)
    where = traceback.extract_tb(error.__traceback__)[-1]
    cause = f"{type(error).__name__}: {error}"
    if isinstance(error, SystemExit):
        cause = f"it called sys.exit({'' if error.code is None else repr(error.code)})"
    return f"{cause} ({where.filename}, line {where.lineno})"


def short_repr(value: object) -> str:
    """The `repr` of a value for use in a message: on one line, and cut short if it is long."""
    shortener = reprlib.Repr()
    shortener.maxstring = LONGEST_QUOTE
    shortener.maxother = LONGEST_QUOTE
    return " ".join(line.strip() for line in shortener.repr(value).splitlines())


def did_you_mean(word: str, choices: Iterable[str], most: int = 1) -> str:
    """A sentence naming the choices nearest to a mistyped word, with a leading space; empty if none is near.

    It names up to `most` choices, and ignores case.
    """
    by_lower_case = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word[:LONGEST_QUOTE].lower(), by_lower_case, n=most)
    return f" Did you mean {' or '.join(repr(by_lower_case[name]) for name in near)}?" if near else ""


def format_bytes(size: float) -> str:
    """A number of bytes as text for a message, such as "12.5 MB" or "1.2 GB"."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:.1f} MB"
