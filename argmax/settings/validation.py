"""Checks data against a settings class, and explains what is wrong in the user's own terms."""

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import pydantic

from argmax.errors import ArgmaxError, did_you_mean, short_repr
from argmax.settings.base import Settings
from argmax.settings.fields import ANY_NAME, dotted_fields

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

S = TypeVar("S", bound=Settings)
MOST_PROBLEMS = 20  # the most mistakes that one message explains


def validate(schema: type[S], data: Any, locate: Callable[[str], str] = lambda key: "") -> S:
    """Build a settings object from plain data, or raise an `ArgmaxError` that explains each mistake.

    `locate` gives the prefix, such as a file and line, for a message about a dotted key.
    """
    try:
        return schema.model_validate(data)
    except pydantic.ValidationError as error:
        found = error.errors(include_url=False)
        problems: dict[str, str] = {}
        for problem in found[:MOST_PROBLEMS]:
            key = _dotted_key(schema, problem)
            problems.setdefault(key, locate(key) + _explain(schema, key, problem))
        rest = [f"There are {len(found) - MOST_PROBLEMS:,} more mistakes."] if len(found) > MOST_PROBLEMS else []
        raise ArgmaxError("\n".join([*problems.values(), *rest])) from None


def _dotted_key(schema: type[Settings], problem: "ErrorDetails") -> str:
    """The dotted key that a pydantic error is about, without the list positions and union members in its location."""
    parts = [str(part) for part in problem["loc"]]
    known = dict(dotted_fields(schema))
    if problem["type"] not in ("extra_forbidden", "invalid_key"):
        while parts and _with_any_name(".".join(parts), known) not in known:
            parts.pop()
    return ".".join(parts)


def _with_any_name(key: str, known: Iterable[str]) -> str:
    """The dotted key with `ANY_NAME` in place of the name of a table's entry, as in `agent.losses.NAME.weight`."""
    for table in {dotted.partition(f".{ANY_NAME}.")[0] for dotted in known if f".{ANY_NAME}." in dotted}:
        key = re.sub(rf"^{re.escape(table)}\.[^.]+\.", f"{table}.{ANY_NAME}.", key)
    return key


def _explain(schema: type[Settings], key: str, problem: "ErrorDetails") -> str:
    if problem["type"] in ("extra_forbidden", "invalid_key"):
        return f"unknown key '{key}'.{_nearest_key(schema, key)}"
    if problem["type"] == "missing":
        return f"'{key}' is required."
    if problem["type"] == "model_type":
        return f"'{key or 'the config'}' should be a section of keys, not {short_repr(problem['input'])}."
    message = str(problem["msg"]).removeprefix("Value error, ").removeprefix("Input ")
    message = message.removesuffix(", got a number with a fractional part")
    if not message.startswith("should"):
        return f"{key}: {message}" if key else message
    return f"'{key}' {message}, not {short_repr(problem['input'])}."


def _nearest_key(schema: type[Settings], key: str) -> str:
    """A hint for an unknown key, as a sentence with a leading space.

    It offers the same name in another section, else a similar name in the key's section, else all of that section's
    keys.
    """
    section, _, name = _with_any_name(key, dict(dotted_fields(schema))).rpartition(".")
    known = [dotted.rpartition(".") for dotted, _ in dotted_fields(schema)]
    siblings = [leaf for parent, _, leaf in known if parent == section]
    elsewhere = ["".join(parts) for parts in known if parts[2] == name and ANY_NAME not in parts[0] + section]
    elsewhere = [dotted for dotted in elsewhere if not dotted.startswith("eval.env")]  # which repeats `env`
    depth = min((dotted.count(".") for dotted in elsewhere), default=0)
    elsewhere = [dotted for dotted in elsewhere if dotted.count(".") == depth]  # so agent.gamma, not agent.anneal.gamma
    if len(elsewhere) == 1:
        return f" Did you mean '{elsewhere[0]}'?"
    return did_you_mean(name, siblings) or f" The keys here are: {', '.join(siblings)}."
