"""Puts a config together from a file, those that it extends, and overrides."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from argmax.agents.plugs import PLUG_KEYS, PLUG_TABLES, Given
from argmax.config.schema import RunConfig
from argmax.config.shipped import find_config, in_edition
from argmax.config.yaml_reader import parse, read_file
from argmax.envs.making import resolve
from argmax.errors import ArgmaxError, brief
from argmax.files import as_path
from argmax.validation import validate

Source = str | PathLike[str] | Mapping[str, Any]
Overrides = Mapping[str, Any] | Sequence[str] | None

_SHORTHANDS = {
    "env": "id",
    "demos": "path",
    "network": "torso",
    "agent": "name",
    "optimizer": "name",
    "exploration": "name",
}
_SWITCHES = {
    "demos",
    "distributed",
    "agent.margin",
    "agent.munchausen",
}  # sections that null turns off; any other is just empty
_SECTIONS = {
    *_SHORTHANDS,
    "replay",
    "eval",
    "checkpoint",
    "log",
    "env.atari",
    "env.kwargs",
    "network.kwargs",
    "exploration.kwargs",
} - _SWITCHES
_SCHEDULE_LENGTHS = {
    "optimizer.decay_steps": "lr_end",
    "replay.beta_steps": None,
    "agent.margin.decay_steps": "weight_end",
}


def load_config(
    source: Source,
    overrides: Overrides = None,
    given: Given | None = None,
    earlier: RunConfig | None = None,
    edition: Path | None = None,
) -> RunConfig:
    """The config, checked and with its preset applied.

    Args:
        given: Collects the objects in the config.
        earlier: The config of the run that this one goes on with, whose schedules keep their lengths.
        edition: One of `earlier_editions`, to read the shipped configs as they were then.
    """
    layers = _Layers(edition)
    if isinstance(source, Mapping):
        layers.add(source, {}, None, [])
    else:
        layers.add_file(find_config(source if isinstance(source, str) else str(as_path(source, "config"))), [])
    if isinstance(overrides, Mapping):
        layers.merge(overrides)
    else:
        for text in overrides if isinstance(overrides, Iterable) and not isinstance(overrides, str) else [overrides]:
            layers.add_override(text)
    data = (given or Given()).take_from(layers.data, earlier.model_dump() if earlier else None)
    if not data.get("env"):
        raise ArgmaxError("the config names no environment. Add one, as in `env: {id: CartPole-v1}`.")
    _default_schedule_lengths(data, earlier)
    if data.get("distributed") and isinstance(data["replay"], dict):
        data["replay"].setdefault("prioritized", True)
    config = validate(RunConfig, data, layers.locate)
    assert config.env
    return config.model_copy(update={"env": resolve(config.env)})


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


class _Layers:
    """Later layers win, key by key."""

    def __init__(self, edition: Path | None) -> None:
        self._edition = edition
        self.data: dict[str, Any] = {}
        self._places: dict[str, str] = {}

    def add_file(self, path: Path, children: list[Path]) -> None:
        if any(path.samefile(child) for child in children):
            raise ArgmaxError(f"extends goes round in a circle: {' -> '.join(map(str, [*children, path]))}.")
        document = read_file(in_edition(path, self._edition))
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
        self.merge(
            {key: value for key, value in data.items() if key != "extends" and not str(key).startswith(("x-", "."))}
        )
        self._places |= places

    def add_override(self, text: Any) -> None:
        if text is None:
            return
        if not isinstance(text, str):
            raise ArgmaxError(f"overrides should be a dictionary, or texts such as 'seed=1', unlike {brief(text)}.")
        key, equals, value = text.partition("=")
        if not equals or not key:
            raise ArgmaxError(f"'{text}' should be KEY=VALUE, such as optimizer.lr=1e-4.")
        self.merge({key: parse(value, f"the value of {key}").data})
        self._places = {known: place for known, place in self._places.items() if not f"{known}.".startswith(f"{key}.")}
        self._places[key] = f"in {text}"

    def merge(self, data: Mapping[str, Any]) -> None:
        _merge(self.data, data, "")

    def locate(self, key: str) -> str:
        """The place of the key, or else of something in it, or else of its section."""
        inner = [place for known, place in self._places.items() if known.startswith(f"{key}.")]
        place = self._places.get(key) or next(iter(inner), None)
        if place is None and "." in key:
            return self.locate(key.rpartition(".")[0])
        return f"{place}: " if place else ""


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
                is_plug = key in (*PLUG_KEYS, "network.torso") or section.removesuffix(".") in PLUG_TABLES
                into[name] = {"name": into[name]} if is_plug and into.get(name) is not None else {}
            _merge(into[name], value, f"{key}.")
        elif value is not None or key not in _SECTIONS:
            into[name] = value


def _default_schedule_lengths(data: dict[str, Any], earlier: RunConfig | None) -> None:
    """A schedule lasts the run's first `steps`. That goes into the config, so extending the run cannot bend it."""
    before = flatten(earlier.model_dump()) if earlier else {}
    steps = data.get("steps", RunConfig.model_fields["steps"].default)
    for dotted, needed_by in _SCHEDULE_LENGTHS.items():
        *path, key = dotted.split(".")
        section: Any = data
        for name in path:
            section = (
                (section.get(name) if needed_by else section.setdefault(name, {}))
                if isinstance(section, dict)
                else None
            )
        if (
            isinstance(section, dict)
            and section.get(key) is None
            and (not needed_by or section.get(needed_by) is not None)
        ):
            section[key] = before.get(dotted) or _length(steps)


def _length(steps: Any) -> int:
    """If `steps` is no count, that is the mistake to report, and not its echo in a schedule."""
    try:
        return min(max(int(float(steps)), 1), 2**62)
    except (TypeError, ValueError, OverflowError):
        return 1
