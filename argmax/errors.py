"""The errors that Argmax raises on purpose."""

import difflib
from collections.abc import Iterable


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


def did_you_mean(word: str, choices: Iterable[str], most: int = 1) -> str:
    """A sentence naming the choices nearest to a mistyped word, with a leading space; empty if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower(), by_lower_case, n=most)
    return f" Did you mean {' or '.join(repr(by_lower_case[name]) for name in near)}?" if near else ""


def format_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:.1f} MB"
