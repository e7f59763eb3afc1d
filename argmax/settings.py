"""The base of every part's settings class, and the kinds of number that they hold."""

import contextlib
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _number(value: Any) -> Any:
    """Read a quoted number as a number, and refuse `true` for 1."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str):
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                return kind(value)
    return value


Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Integer = Annotated[int, Field(le=2**62), BeforeValidator(_number)]
Count = Annotated[Integer, Field(ge=0)]
PositiveCount = Annotated[Integer, Field(ge=1)]
NonNegative = Annotated[Real, Field(ge=0)]
Positive = Annotated[Real, Field(gt=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
FractionBelowOne = Annotated[Real, Field(ge=0, lt=1)]


class Settings(BaseModel):
    """Strict and immutable. A field's docstring is its entry in the config reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_section(cls, data: Any) -> Any:
        return {} if data is None else data
