"""Walks a settings class by dotted keys, such as `agent.margin.size`, and finds the keys that have some fact."""

import functools
import typing
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from pydantic.fields import FieldInfo

from argmax.settings.base import Settings

Fact = TypeVar("Fact")
ANY_NAME = "NAME"  # stands for an entry of a table, as in agent.losses.NAME.weight


def dotted_fields(schema: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every dotted key of the schema with its pydantic field. A section comes before its own keys."""
    for name, field in schema.model_fields.items():
        yield prefix + name, field
        if section := section_of(field):
            is_table = typing.get_origin(field.annotation) is dict
            yield from dotted_fields(section, f"{prefix}{name}.{ANY_NAME}." if is_table else f"{prefix}{name}.")


def section_of(field: FieldInfo) -> type[Settings] | None:
    """The class of the section that a field holds, alone or in a list or a table. None for a plain value."""
    kinds = (field.annotation, *typing.get_args(field.annotation))
    sections = (kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Settings))
    return next((kind for kind in sections if kind.is_section), None)


def facts_of(field: FieldInfo, kind: type[Fact]) -> list[Fact]:
    """The facts of one class that stand in a field's annotation, in their order."""
    return [fact for fact in field.metadata if isinstance(fact, kind)]


def facts_by_key(schema: type[Settings], kind: type[Fact]) -> dict[str, Fact]:
    """For each dotted key of the schema that has a fact of this class, that fact."""
    return {key: fact for key, field in dotted_fields(schema) for fact in facts_of(field, kind)}


@functools.cache
def keys_with(schema: type[Settings], fact: object) -> tuple[str, ...]:
    """The dotted keys of the schema whose annotations hold the given fact, such as `MAY_CHANGE_ON_RESUME`."""
    return tuple(key for key, field in dotted_fields(schema) if fact in field.metadata)


def locate(data: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    """The dictionary in a config's data that would hold a dotted key, and the key's last part.

    Where the data has no such section, the dictionary is a new and empty one.
    """
    *path, name = key.split(".")
    section: Any = data
    for part in path:
        section = section.get(part) if isinstance(section, dict) else None
    return section if isinstance(section, dict) else {}, name


def is_within(key: str, sections: Iterable[str]) -> bool:
    """Whether a dotted key is one of `sections`, or lies inside one of them."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)
