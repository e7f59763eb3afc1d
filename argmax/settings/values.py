"""The types of a config's values: numbers within limits, and the short ways to write a list or a section."""

import contextlib
from typing import Annotated, Any

from annotated_types import Ge, Gt, Le, Lt
from pydantic import AllowInfNan, BeforeValidator


def _as_number(value: Any) -> Any:
    """Read a quoted number as a number, and refuse `true` for 1."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str):
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                return kind(value)
    return value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | dict) else value


def _as_section(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else None
    return value


# With `Field` for the limits, older versions of pydantic give one field's default to the others of its kind.
Real = Annotated[float, AllowInfNan(False), BeforeValidator(_as_number)]
Integer = Annotated[int, Le(2**62), BeforeValidator(_as_number)]
Count = Annotated[Integer, Ge(0)]
PositiveCount = Annotated[Integer, Ge(1)]
NonNegative = Annotated[Real, Ge(0)]
Positive = Annotated[Real, Gt(0)]
Fraction = Annotated[Real, Ge(0), Le(1)]
FractionBelowOne = Annotated[Real, Ge(0), Lt(1)]

ONE_OR_LIST = BeforeValidator(_as_list)
"""In the annotation of a list: one value by itself stands for a list of one."""
SWITCH = BeforeValidator(_as_section)
"""In the annotation of an optional section: `true` turns it on with its defaults, and `false` turns it off."""
