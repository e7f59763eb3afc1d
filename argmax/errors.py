"""The errors that Argmax raises on purpose."""

import difflib
import traceback
from collections.abc import Callable, Iterable


class ArgmaxError(ValueError):
    """A mistake that the user can mend. Its message names the cause and the cure."""


class TrainingError(ArgmaxError):
    """A run that began well cannot go on: an environment failed, or a number is no longer finite."""


class NonFiniteValuesError(TrainingError):
    """The network gave a Q-value that is not a finite number."""


class FolderBusyError(ArgmaxError):
    """Another process is training in the run folder."""


class NoRoomError(ArgmaxError):
    """The run needs more memory than there is."""


class Blame:
    """A block of a user's code during training. Its exception becomes a `TrainingError` that says where it came from.

    `what` gives the start of the message, such as "the environment failed at step 5".
    """

    def __init__(self, what: Callable[[], str]) -> None:
        self._what = what

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception):
            where = traceback.extract_tb(error.__traceback__)[-1]
            raise TrainingError(
                f"{self._what()}: {type(error).__name__}: {error} ({where.filename}, line {where.lineno})"
            ) from error


def did_you_mean(word: str, choices: Iterable[str], most: int = 1) -> str:
    """A sentence naming the choices nearest to a mistyped word, with a leading space; empty if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower(), by_lower_case, n=most)
    return f" Did you mean {' or '.join(repr(by_lower_case[name]) for name in near)}?" if near else ""


def format_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:.1f} MB"
