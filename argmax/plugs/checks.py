"""Turns a mistake in a plug (a user's code that a config names) into one clear error, which names the config key."""

import contextlib
import inspect
import traceback
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from argmax.engine.chainer_loader import chainer
from argmax.engine.guards.user_code import is_user_code
from argmax.errors import ArgmaxError
from argmax.plugs.slots import Form, Slot

_NOTE = "It happened in "

Hint = Callable[[Exception, types.CodeType], str]
"""A function that gives a sentence of advice, or "", for an exception and the user's code that raised it."""


def check_interface(slot: Slot, key: str, name: str, plug: Any) -> None:
    """Refuse a user's object that lacks the signature or the methods that its config key, `slot`, asks for.

    `plug` is the object that was made. Its dotted `key`, and the `name` that the config gives it, are for the error.
    """
    label = f"{slot.key}: {name}" if slot.form is Form.LIST else key
    if slot.arguments is not None:
        require_signature(label, plug, *slot.arguments)
    if not all(hasattr(plug, method) for method in slot.methods):
        wanted = ", ".join(f"{method}({', '.join(arguments)})" for method, arguments in slot.methods.items())
        raise ArgmaxError(f"{slot.key}: {name} should be a class with {wanted}.")
    for method, arguments in {**slot.methods, **slot.optional_methods}.items():
        if hasattr(plug, method):
            require_signature(f"{label}: its {method}", getattr(plug, method), *arguments)


def require_signature(label: str, function: Any, *arguments: str) -> None:
    """Refuse a function or a link that cannot be called with these arguments. `label` starts the message."""
    wanted = f"{label} should be callable as f({', '.join(arguments)})"
    called = getattr(function, "forward", function) if isinstance(function, chainer.Link) else function
    if not callable(called):
        raise ArgmaxError(f"{wanted}, and it is {function!r}.")
    try:
        signature = inspect.signature(called)
    except ValueError:  # some compiled functions have none
        return
    try:
        signature.bind(*arguments)
    except TypeError as error:
        raise ArgmaxError(f"{wanted}, and it takes {signature}: {error}.") from None


def numbers_to_log(values: Any, source: str) -> dict[str, float]:
    """Turn the dictionary that a user's code wants logged into plain floats. `source` names it in an error."""
    try:
        return {str(name): float(getattr(value, "array", value)) for name, value in values.items()}
    except (AttributeError, TypeError, ValueError):
        raise ArgmaxError(f"{source} should be a dictionary with one number for each name, not {values!r}.") from None


def described_result(result: Any) -> str:
    """Describe what a user's code returned, for an error message: by its shape if it has one, or else its type."""
    return f"the shape {result.shape}" if hasattr(result, "shape") else type(result).__name__


def note_culprit(error: Exception, key: str) -> None:
    """Mark an exception as coming from the user's code at this config key, so that `trial` blames that key."""
    error.add_note(_NOTE + key)


@contextlib.contextmanager
def trial(key: str, on: str = "a trial batch", hint: Hint | None = None) -> Iterator[None]:
    """A context for trying a user's code on made-up input, before any training.

    An exception leaves the block as a one-line `ArgmaxError`, with the code's config key and the user's file and line.

    Args:
        key: The config key to blame, unless `note_culprit` has marked the exception with another.
        on: Describes the made-up input.
        hint: May add advice to the message.
    """
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        culprits = [note.removeprefix(_NOTE) for note in getattr(error, "__notes__", ()) if note.startswith(_NOTE)]
        if isinstance(error, ArgmaxError):
            if not culprits:
                raise
            raise ArgmaxError(f"{culprits[0]}: {error}") from None
        where = ""
        cause = " ".join(str(error).split())
        if place := last_place_in_user_code(error):
            code, line = place
            where = f" ({Path(code.co_filename).name}, line {line})"
            cause += hint(error, code) if hint else ""
        culprit = culprits[0] if culprits else key
        raise ArgmaxError(f"{culprit} failed on {on}{where}: {type(error).__name__}: {cause}") from error


def last_place_in_user_code(error: Exception) -> tuple[types.CodeType, int] | None:
    """The innermost code and line of an exception's traceback that a user wrote, if any."""
    frames = traceback.walk_tb(error.__traceback__)
    places = [(frame.f_code, line) for frame, line in frames if is_users_module(frame.f_globals.get("__name__"))]
    return places[-1] if places else None


def is_users_module(module: str | None) -> bool:
    """Whether a line in the module of this name is one to show a user, which those within PyTorch are not."""
    return is_user_code(module) and str(module).partition(".")[0] != "torch"
