"""Merges config files and overrides in layers, and remembers where each key came from."""

import json
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from argmax.config.schema import RunConfig
from argmax.config.shipped import find_config, shipped_name
from argmax.config.yaml_reader import parse, read_file
from argmax.converting.tensors import StateDict
from argmax.errors import ArgmaxError, short_repr
from argmax.plugs import slots
from argmax.plugs.objects import is_torch_module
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
_KEPT_BY_NULL = {  # the keys that a null leaves as they are. Elsewhere, null turns an optional section off
    key
    for key, field in _FIELDS.items()
    if field.default_factory or key.endswith(".kwargs") or NULL_CHANGES_NOTHING in field.metadata
}
_PLUGS = {slots.TORSO.key, *(slot.key for slot in SLOTS if slot.form is Form.PLUG)}
_PLUG_TABLES = {slot.key for slot in SLOTS if slot.form is Form.TABLE}


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge several layers of config data into new nested dicts. Later layers win, and dotted keys are expanded."""
    data: dict[str, Any] = {}
    for layer in layers:
        _merge(data, layer, "")
    return data


def flatten(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested dicts into one flat dict with dotted keys, such as `optimizer.lr`. `prefix` goes before each key."""
    flat: dict[str, Any] = {}
    for key, value in data.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def value_text(value: object) -> str:
    """A key's value as it would be written in a `KEY=VALUE` argument: text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value)


class Layers:
    """A config's data, merged from files and overrides. Later layers win, key by key.

    Attributes:
        data: All the layers merged, as nested dicts.
        user_keys: Only the keys that the user set, without those of shipped configs, as nested dicts.
        shipped: The names of the shipped configs among the layers, each after the one that it extends.
        starting_point: The name of the shipped config that was picked because the user named none.
    """

    def __init__(self) -> None:
        self.data: dict[str, Any] = {}
        self.user_keys: dict[str, Any] = {}
        self.shipped: list[str] = []
        self.starting_point: str | None = None
        self._places: dict[str, str] = {}  # where each dotted key was set: a file and line, or an override

    def add_file(self, path: Path, children: list[Path]) -> None:
        """Add a config file as a layer, over any that it extends. `children` are the files that extend this one."""
        if any(path.samefile(child) for child in children):
            raise ArgmaxError(f"extends goes round in a circle: {' -> '.join(map(str, [*children, path]))}.")
        document = read_file(path)
        if not isinstance(document.data, dict | None):
            raise ArgmaxError(f"{path}, line 1: a config should be a set of keys, such as `env: {{id: CartPole-v1}}`.")
        self.add(document.data or {}, document.places, path, [*children, path])

    def add(self, data: Mapping[str, Any], places: dict[str, str], path: Path | None, children: list[Path]) -> None:
        """Add one config's data as a layer, over any config that it `extends`.

        Args:
            places: The file and line of each dotted key, for error messages.
            path: The file that the data came from, if any.
            children: The files that are being read already, to detect a circle of `extends`.
        """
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
        self.merge(keys, from_user=name is None)
        if name:
            self.shipped.append(name)
        self._places |= places or dict.fromkeys(flatten(layered(keys)), "")  # a dictionary's keys are in no file

    def add_overrides(self, overrides: Overrides) -> None:
        """Add the user's overrides as a layer: values by dotted key, or texts of the form `KEY=VALUE`."""
        if isinstance(overrides, Mapping):
            self.merge(overrides)
            self._places = {known: place for known, place in self._places.items() if not is_within(known, overrides)}
            return
        for text in overrides if isinstance(overrides, Iterable) and not isinstance(overrides, str) else [overrides]:
            self._add_override(text)

    def suggest(self, values: Mapping[str, Any]) -> None:
        """Set the dotted keys in `values`, except where the user has set the key, its section or something in it."""
        for key, value in values.items():
            if not any(
                f"{user}.".startswith(f"{key}.") or key.startswith(f"{user}.") for user in flatten(self.user_keys)
            ):
                self.merge({key: value}, from_user=False)
                self._places.pop(key, None)

    def merge(self, data: Mapping[str, Any], from_user: bool = True) -> None:
        """Merge `data` over the layers so far. With `from_user`, its keys also count as set by the user."""
        _merge(self.data, data, "")
        if from_user:
            _merge(self.user_keys, data, "")

    def locate(self, key: str) -> str:
        """Where a dotted key was set, as the start of an error message, such as `my.yaml, line 3: `.

        It falls back on the place of a key within it, then on its section's place, and then on an empty string.
        """
        inner = [place for known, place in self._places.items() if known.startswith(f"{key}.")]
        place = self._places.get(key, next(iter(inner), None))
        if place is None and "." in key:
            return self.locate(key.rpartition(".")[0])
        return f"{place}: " if place else ""

    def _add_override(self, text: Any) -> None:
        if text is None:
            return
        if not isinstance(text, str):
            raise ArgmaxError(
                f"overrides should be a dictionary, or texts such as 'seed=1', unlike {short_repr(text)}."
            )
        key, equals, value = text.partition("=")
        if not equals or not key:
            raise ArgmaxError(f"'{text}' should be KEY=VALUE, such as optimizer.lr=1e-4.")
        self.merge({key: parse(value, f"the value of {key}").data})
        self._places = {known: place for known, place in self._places.items() if not is_within(known, [key])}
        self._places[key] = f"in {text}"


def _merge(into: dict[str, Any], data: Mapping[str, Any], section: str) -> None:
    """Merge `data` into the dict `into`, expanding dotted keys and shorthands. `section` is their dotted prefix."""
    is_argument = ".kwargs." in section  # an argument's keys and its kind of dictionary are left as they are
    for name, value in data.items():
        if isinstance(name, str) and "." in name and not is_argument:
            name, _, rest = name.partition(".")
            value = {rest: value}
        key = f"{section}{name}"
        if key in _SHORTHANDS and value is not None and not isinstance(value, Mapping | bool | int | float | list):
            value = {_SHORTHANDS[key]: value}
        if key == slots.INIT_FROM.key and (isinstance(value, Mapping) or is_torch_module(value)):
            value = StateDict(value if isinstance(value, Mapping) else value.state_dict())
        if type(value) is dict or (isinstance(value, Mapping) and not is_argument):
            if not isinstance(into.get(name), dict):
                is_plug = key in _PLUGS or section.removesuffix(".") in _PLUG_TABLES
                into[name] = {"name": into[name]} if is_plug and into.get(name) is not None else {}
            _merge(into[name], value, f"{key}.")
        elif value is not None or key not in _KEPT_BY_NULL:
            into[name] = value
