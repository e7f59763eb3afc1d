"""The base of every part's settings class, and the kinds of number and of plug that they hold."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

from annotated_types import Ge, Gt, Le, Lt
from pydantic import AllowInfNan, BaseModel, BeforeValidator, ConfigDict, field_validator, model_validator

from argmax.errors import did_you_mean
from argmax.settings.arguments import Arguments


def _number(value: Any) -> Any:
    """Read a quoted number as a number, and refuse `true` for 1."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str):
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                return kind(value)
    return value


def _plain(value: Any) -> Any:
    """A path as text, and NumPy's numbers and arrays as Python's own."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return value.tolist() if hasattr(type(value), "tolist") else value


# With `Field` for the limits, older versions of pydantic give one field's default to the others of its kind.
Real = Annotated[float, AllowInfNan(False), BeforeValidator(_number)]
Integer = Annotated[int, Le(2**62), BeforeValidator(_number)]
Count = Annotated[Integer, Ge(0)]
PositiveCount = Annotated[Integer, Ge(1)]
NonNegative = Annotated[Real, Ge(0)]
Positive = Annotated[Real, Gt(0)]
Fraction = Annotated[Real, Ge(0), Le(1)]
FractionBelowOne = Annotated[Real, Ge(0), Lt(1)]


def copy_sections(data: dict[str, Any]) -> dict[str, Any]:
    """A config's data in new dictionaries, with the same values."""
    return {key: copy_sections(value) if type(value) is dict else value for key, value in data.items()}


class Settings(BaseModel):
    """Strict and immutable. A field's docstring is its entry in the config reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, ser_json_inf_nan="constants")

    @model_validator(mode="before")
    @classmethod
    def _as_plain_section(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            return {key: _plain(value) for key, value in data.items()}
        return {} if data is None else data


class PlugSettings(Settings):
    """A plug in its long form."""

    name: str
    """`my_module:Name`."""
    kwargs: Arguments = {}
    """Arguments for its class, or further arguments for its function."""


def _shortest_form(data: Any) -> Any:
    if isinstance(data, dict) and isinstance(data.get("name"), str) and data.keys() <= {"name", "kwargs"}:
        return data if data.get("kwargs") else data["name"]
    if isinstance(data, str | PlugSettings):
        return data
    raise ValueError("should be a name, such as my_module:Name, or {name: ..., kwargs: {...}}")


Plug = Annotated[str | PlugSettings, BeforeValidator(_shortest_form)]
"""Names a part that a user may supply."""

P = TypeVar("P", bound=str | PlugSettings | None)


def plug_name(plug: str | PlugSettings) -> str:
    return plug if isinstance(plug, str) else plug.name


def known_plug(plug: P, built_in: Sequence[str]) -> P:
    """The plug, if it names a built-in part or has the form of a user's."""
    if plug is not None and ":" not in (name := plug_name(plug)) and name not in built_in:
        if not built_in:
            raise ValueError("should name your own code, as my_module:Name")
        raise ValueError(
            f"'{name}' is none of {', '.join(built_in)}, nor my_module:Name.{did_you_mean(name, built_in)}"
        )
    return plug


class NamedSettings(Settings):
    """A section with a `name`, for which that name alone will do."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data


class PlugEntry(NamedSettings):
    """One of several plugs in a table, with settings of its own."""

    name: str | None = None
    kwargs: Arguments = {}
    """Arguments for its class, or further arguments for its function."""

    @field_validator("name")
    @classmethod
    def _names_code(cls, name: str | None) -> str | None:
        return known_plug(name, ())

    @property
    def plug(self) -> PlugSettings:
        return PlugSettings(name=self.name or "", kwargs=self.kwargs)
