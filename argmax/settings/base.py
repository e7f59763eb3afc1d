"""The base class of every section of a config."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator

from argmax.errors import ArgmaxError


class Settings(BaseModel):
    """A strict and immutable section of a config. A field's docstring is its entry in the config reference.

    Whatever else Argmax must know of a key stands in its annotation, as one of the facts in `facts.py`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, ser_json_inf_nan="constants")

    shorthand: ClassVar[str | None] = None
    """The key that a bare name stands for, as `env: CartPole-v1` stands for `env: {id: CartPole-v1}`."""
    is_section: ClassVar[bool] = True
    """False for a class that is only the long form of one key's value, and so has no dotted keys of its own."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise ArgmaxError(
                f"a config is read-only, so '{name}' cannot be set. Give the key when you make the agent, or in the "
                "overrides of argmax.load or argmax.train."
            )
        super().__setattr__(name, value)

    @model_validator(mode="before")
    @classmethod
    def _as_plain_section(cls, data: Any) -> Any:
        """Prepare a section's raw data for validation. A bare string becomes the value of the key `shorthand`.

        `null` for the whole section, or for one of its lists or dictionaries, leaves it at its defaults. Paths and
        NumPy values become plain Python ones.
        """
        if isinstance(data, str) and cls.shorthand:
            return {cls.shorthand: data}
        if not isinstance(data, Mapping):
            return {} if data is None else data
        collections = [key for key, field in cls.model_fields.items() if isinstance(field.default, list | dict)]
        return {key: _plain(value) for key, value in data.items() if value is not None or key not in collections}


def copy_sections(data: dict[str, Any]) -> dict[str, Any]:
    """Copy the nested dictionaries of a config's data. The values in them are shared with the original."""
    return {key: copy_sections(value) if type(value) is dict else value for key, value in data.items()}


def _plain(value: Any) -> Any:
    """Turn a path into text, and NumPy's numbers and arrays into Python's own."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return value.tolist() if hasattr(type(value), "tolist") else value
