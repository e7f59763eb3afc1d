"""Lays files and overrides over one another, and remembers where each key came from."""

import json
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from argmax.config.schema import RunConfig
from argmax.config.shipped import find_config, shipped_name
from argmax.config.yaml_reader import parse, read_file
from argmax.errors import ArgmaxError, brief
from argmax.plugs import slots
from argmax.plugs.slots import SLOTS, Form
from argmax.settings.facts import NULL_CHANGES_NOTHING
from argmax.settings.fields import dotted_fields, is_within, section_of

Overrides = Mapping[str, Any] | Sequence[str] | None
"""Values by dotted key, or texts of the form `KEY=VALUE`."""

_FIELDS = dict(dotted_fields(RunConfig))
_SHORTHANDS = {  # for each section that a bare name can stand for, the key that the name is the value of
    key: section.shorthand
    for key, field in _FIELDS.items()
    if (section := section_of(field)) and section.shorthand and not isinstance(field.default, list | dict)
}
_KEPT_BY_NULL = {  # null turns an optional section off, and leaves these as they are
    key
    for key, field in _FIELDS.items()
    if field.default_factory or key.endswith(".kwargs") or NULL_CHANGES_NOTHING in field.metadata
}
_PLUGS = {slots.TORSO.key, *(slot.key for slot in SLOTS if slot.form is Form.PLUG)}
_PLUG_TABLES = {slot.key for slot in SLOTS if slot.form is Form.TABLE}


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """One config's data from several, with dotted keys spelled out."""
    data: dict[str, Any] = {}
    for layer in layers:
        _merge(data, layer, "")
    return data


def flatten(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted key."""
    flat: dict[str, Any] = {}
    for key, value in data.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def value_text(value: object) -> str:
    """A key's value as it would be written in an override: text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value)


class Layers:
    """Later layers win, key by key.

    Attributes:
        data: All the layers together.
        own: The user's own, without the shipped configs.
        shipped: The names of the shipped configs among them, each after the one that it extends.
        starting_point: The name of the shipped config that was picked because the user named none.
    """

    def __init__(self) -> None:
        self.data: dict[str, Any] = {}
        self.own: dict[str, Any] = {}
        self.shipped: list[str] = []
        self.starting_point: str | None = None
        self._places: dict[str, str] = {}

    def add_file(self, path: Path, children: list[Path]) -> None:
        if any(path.samefile(child) for child in children):
            raise ArgmaxError(f"extends goes round in a circle: {' -> '.join(map(str, [*children, path]))}.")
        document = read_file(path)
        if not isinstance(document.data, dict | None):
            raise ArgmaxError(f"{path}, line 1: a config should be a set of keys, such as `env: {{id: CartPole-v1}}`.")
        self.add(document.data or {}, document.places, path, [*children, path])

    def add(self, data: Mapping[str, Any], places: dict[str, str], path: Path | None, children: list[Path]) -> None:
        if (base := data.get("extends")) is not None:
            where = f"{places['extends']}: " if "extends" in places else ""
            if not isinstance(base, str | PathLike) or "\0" in str(base):
                raise ArgmaxError(f"{where}extends should name one config, not {base!r}.")
            try:
                found = find_config(str(base), path.parent if path else Path(), unless=path)
            except (ArgmaxError, OSError, RuntimeError) as error:
                raise ArgmaxError(f"{where}extends: {error}") from None
            self.add_file(found, children)
        # Keys that start with "x-" or "." only hold anchors, as in Compose and GitLab files.
        keys = {key: value for key, value in data.items() if key != "extends" and not str(key).startswith(("x-", "."))}
        name = shipped_name(path) if path else None
        self.merge(keys, is_own=name is None)
        self.shipped += [name] if name else []
        self._places |= places

    def add_overrides(self, overrides: Overrides) -> None:
        if isinstance(overrides, Mapping):
            self.merge(overrides)
            self._places = {known: place for known, place in self._places.items() if not is_within(known, overrides)}
            return
        for text in overrides if isinstance(overrides, Iterable) and not isinstance(overrides, str) else [overrides]:
            self._add_override(text)

    def suggest(self, values: Mapping[str, Any]) -> None:
        """Set these dotted keys, other than those that the user has set."""
        for key, value in values.items():
            if not any(f"{own}.".startswith(f"{key}.") or key.startswith(f"{own}.") for own in flatten(self.own)):
                self.merge({key: value}, is_own=False)
                self._places.pop(key, None)

    def merge(self, data: Mapping[str, Any], is_own: bool = True) -> None:
        _merge(self.data, data, "")
        if is_own:
            _merge(self.own, data, "")

    def locate(self, key: str) -> str:
        """The place of the key, or else of something in it, or else of its section."""
        inner = [place for known, place in self._places.items() if known.startswith(f"{key}.")]
        place = self._places.get(key) or next(iter(inner), None)
        if place is None and "." in key:
            return self.locate(key.rpartition(".")[0])
        return f"{place}: " if place else ""

    def _add_override(self, text: Any) -> None:
        if text is None:
            return
        if not isinstance(text, str):
            raise ArgmaxError(f"overrides should be a dictionary, or texts such as 'seed=1', unlike {brief(text)}.")
        key, equals, value = text.partition("=")
        if not equals or not key:
            raise ArgmaxError(f"'{text}' should be KEY=VALUE, such as optimizer.lr=1e-4.")
        self.merge({key: parse(value, f"the value of {key}").data})
        self._places = {known: place for known, place in self._places.items() if not is_within(known, [key])}
        self._places[key] = f"in {text}"


def _merge(into: dict[str, Any], data: Mapping[str, Any], section: str) -> None:
    is_argument = ".kwargs." in section  # whose keys and kind of dictionary are the user's own affair
    for name, value in data.items():
        if isinstance(name, str) and "." in name and not is_argument:
            name, _, rest = name.partition(".")
            value = {rest: value}
        key = f"{section}{name}"
        if key in _SHORTHANDS and value is not None and not isinstance(value, Mapping | bool | int | float | list):
            value = {_SHORTHANDS[key]: value}
        if type(value) is dict or (isinstance(value, Mapping) and not is_argument):
            if not isinstance(into.get(name), dict):
                is_plug = key in _PLUGS or section.removesuffix(".") in _PLUG_TABLES
                into[name] = {"name": into[name]} if is_plug and into.get(name) is not None else {}
            _merge(into[name], value, f"{key}.")
        elif value is not None or key not in _KEPT_BY_NULL:
            into[name] = value
