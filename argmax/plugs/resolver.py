"""Plugs: the parts of an agent that a user may supply, by name in a config or as objects in Python."""

import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium

from argmax.datasets.demonstrations import Demonstrations
from argmax.engine.chainer_loader import chainer
from argmax.envs.eval_settings import EnvChanges
from argmax.envs.making import Existing, is_factory
from argmax.envs.settings import ENV, wrapper_key
from argmax.errors import ArgmaxError
from argmax.importing import UNKNOWN_ARGUMENTS, import_object
from argmax.plugs.objects import describe, name_of
from argmax.settings.arguments import arguments_for
from argmax.settings.base import PlugSettings, copy_sections

TORSO, DEMONSTRATIONS, LOSS = "network.torso", "demos.path", "agent.loss"
HEAD, MEMORY = "network.head", "network.memory"
FOR_EVALUATION = "eval."  # before the key of an object in `eval.env`
PLUG_KEYS = ("agent.target", "agent.augment", "replay.priority", HEAD, MEMORY)
PLUG_TABLES = ("agent.losses", "agent.hooks")  # each of their entries is a plug
CALLBACKS, TRACKERS = "callbacks", "log.trackers"  # lists of plugs

# Keys that hold only a name, with the kinds of object that may stand in for it.
_NAMED: dict[str, Callable[[Any], bool]] = {
    TORSO: lambda value: isinstance(value, chainer.Link),
    ENV: lambda value: callable(value) or hasattr(value, "step"),
    DEMONSTRATIONS: lambda value: isinstance(value, Demonstrations),
    LOSS: callable,
}


@dataclass
class PlugResolver:
    """What a config alone does not hold: the objects that stand behind its names, and leave to import the others."""

    objects: dict[str, Any] = field(default_factory=dict)  # by dotted key
    trusted: bool = True
    vouched_for: set[str] = field(default_factory=set)  # names that the user gave, beside a file that is not trusted

    @property
    def for_env(self) -> dict[str, Any]:
        """The objects that making the environment takes."""
        return {key: thing for key, thing in self.objects.items() if key.startswith("env.")}

    @property
    def for_any_env(self) -> dict[str, Any]:
        """Those, and the objects in `eval.env`."""
        return {key: thing for key, thing in self.objects.items() if key.startswith(("env.", FOR_EVALUATION))}

    def for_evaluation_env(self, changes: EnvChanges) -> dict[str, Any]:
        """As `for_env`, for the environment that `eval.env` makes of it."""
        replaced = tuple(f"env.{key}" for key in ("id", "wrappers") if getattr(changes, key) is not None)
        kept = {key: thing for key, thing in self.for_env.items() if not key.startswith(replaced)}
        own = self.for_any_env.keys() - self.for_env.keys()
        return kept | {key.removeprefix(FOR_EVALUATION): self.objects[key] for key in own}

    def take_from(self, data: dict[str, Any], earlier: dict[str, Any] | None = None) -> dict[str, Any]:
        """A copy of a config's data in which each object is replaced by its name. The objects are kept here.

        `earlier` is the data of the run that this config goes on with.
        """
        data = copy_sections(data)
        _spell_out_torso(data)
        _copy_plug_lists(data)
        for dotted, is_object in _NAMED.items():
            section, key = dotted.split(".")
            if dotted != LOSS and (isinstance(data.get(section), os.PathLike) or is_object(data.get(section))):
                data[section] = {key: data[section]}
            value = data[section].get(key) if isinstance(data.get(section), dict) else None
            if isinstance(value, os.PathLike):
                data[section][key] = os.fspath(value)
            elif is_object(value) or (dotted == TORSO and callable(value)):
                self.objects[dotted] = Existing(value) if dotted == ENV and not is_factory(value) else value
                data[section][key] = name_of(value)
                if dotted == TORSO and isinstance(value, chainer.Link):
                    _describe_torso(value, data["network"], earlier["network"] if earlier else {})
        if isinstance(data.get("env"), dict) and data["env"].get("wrappers"):
            self._take_wrappers(data["env"])
        if isinstance(data.get("eval"), dict) and data["eval"].get("env"):
            data["eval"]["env"] = (inner := PlugResolver()).take_from({"env": data["eval"]["env"]})["env"]
            self.objects |= {FOR_EVALUATION + key: thing for key, thing in inner.objects.items()}
        before = {dotted: section[key] for dotted, section, key in _plugs_in(earlier or {})}
        for dotted, section_data, key in _plugs_in(data):
            plug = section_data[key] if isinstance(section_data[key], dict) else {"name": section_data[key]}
            thing, kwargs = plug.get("name"), plug.get("kwargs") or {}
            if isinstance(thing, str | int | float | list | dict | None):
                continue
            if kwargs and not (isinstance(thing, type) or inspect.isfunction(thing) or earlier):
                raise ArgmaxError(f"{dotted}: kwargs are for a class or a function, and this object is made already.")
            self.objects[dotted] = thing
            section_data[key] = plug | _same_as_before(describe(thing, kwargs), before.get(dotted))
        return data

    def make(self, key: str, plug: str | PlugSettings, built_in: Mapping[str, Callable[[], Any]] | None = None) -> Any:
        """The object that a plug stands for. A class is made with its `kwargs`, and a function is bound to them."""
        name, kwargs = (plug, {}) if isinstance(plug, str) else (plug.name, plug.kwargs)
        if ":" not in name and built_in and key not in self.objects:
            if kwargs:
                raise ArgmaxError(f"{key}: {name} is built in, and takes no kwargs.")
            return built_in[name]()
        thing = self.objects[key] if key in self.objects else self._import(key, name)
        takes_kwargs = inspect.isfunction(thing) or (key not in self.objects and key != TORSO)
        is_made_here = isinstance(thing, type) or (key == TORSO and not isinstance(thing, chainer.Link))
        if takes_kwargs or is_made_here:
            kwargs = arguments_for(thing, kwargs, "network.kwargs" if key == TORSO else f"{key}.kwargs")
        if is_made_here:
            try:
                return thing(**kwargs)
            except Exception as error:
                source = "network.kwargs" if key == TORSO else "its kwargs"
                raise ArgmaxError(
                    f"{key}: {name} could not be made from {source}: {type(error).__name__}: {error}"
                ) from error
        if not (kwargs and takes_kwargs):
            return thing
        try:
            inspect.signature(thing).bind_partial(**kwargs)
        except TypeError as error:
            raise ArgmaxError(f"{key}: {name} does not take its kwargs: {error}.") from None
        return functools.partial(thing, **kwargs)

    def code_named_in(self, data: dict[str, Any]) -> list[Any]:
        """The classes and functions that the plugs in a config's data name, and the classes of the given objects."""
        names = plug_names(data).items()
        found = [self.objects.get(key) or self._import(key, name) for key, name in names if ":" in name]
        return [thing if isinstance(thing, type) or inspect.isfunction(thing) else type(thing) for thing in found]

    def require_trust(self, names: list[str], alternative: str = "") -> None:
        names = [name for name in names if name not in self.vouched_for]
        if names and not self.trusted:
            raise ArgmaxError(
                f"this file names code to run, {' and '.join(names)}. If you trust it, add --trust (trust=True in "
                f"Python){alternative}."
            )

    def _take_wrappers(self, env: dict[str, Any]) -> None:
        wrappers = list(env["wrappers"]) if isinstance(env["wrappers"], list | tuple) else [env["wrappers"]]
        for number, wrapper in enumerate(wrappers):
            entry = wrapper if isinstance(wrapper, dict) else {"name": wrapper}
            if not callable(thing := entry.get("name")):
                continue
            if getattr(gymnasium.wrappers, name := getattr(thing, "__name__", ""), None) is thing:
                wrappers[number] = entry | {"name": name}
            else:
                self.objects[wrapper_key(number)] = thing
                wrappers[number] = entry | describe(thing, entry.get("kwargs") or {})
        env["wrappers"] = wrappers

    def _import(self, key: str, name: str) -> Any:
        self.require_trust([name], ", or in Python pass the link itself as network=" if key == TORSO else "")
        return import_object(name, key)


def plug_names(data: dict[str, Any]) -> dict[str, str]:
    """The name of each plug in a whole config's data, other than the torso, by its dotted key."""
    plugs = {dotted: section[key] for dotted, section, key in _plugs_in(data)} | {LOSS: data["agent"]["loss"]}
    return {dotted: (plug["name"] if isinstance(plug, dict) else plug) or "" for dotted, plug in plugs.items()}


def require_signature(key: str, function: Any, *arguments: str) -> None:
    """Refuse a plug that cannot be called with these arguments."""
    wanted = f"{key} should be callable as f({', '.join(arguments)})"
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
    """What a plug wants logged, as plain numbers."""
    try:
        return {str(name): float(getattr(value, "array", value)) for name, value in values.items()}
    except (AttributeError, TypeError, ValueError):
        raise ArgmaxError(f"{source} should be a dictionary with one number for each name, not {values!r}.") from None


def _spell_out_torso(data: dict[str, Any]) -> None:
    """`torso: {name, kwargs}` means `network.torso` and `network.kwargs`."""
    network = data.get("network")
    torso = network.get("torso") if isinstance(network, dict) else None
    if isinstance(network, dict) and isinstance(torso, dict) and {"name"} <= torso.keys() <= {"name", "kwargs"}:
        network.update(torso=torso["name"], kwargs=(torso.get("kwargs") or {}) | (network.get("kwargs") or {}))


def _plug_lists_in(data: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], str]]:
    """The dotted key of each list of plugs that the data has, with the dictionary that holds it and its key there."""
    if CALLBACKS in data:
        yield CALLBACKS, data, CALLBACKS
    if isinstance(data.get("log"), dict) and "trackers" in data["log"]:
        yield TRACKERS, data["log"], "trackers"


def _copy_plug_lists(data: dict[str, Any]) -> None:
    """One plug by itself stands for a list of one, and null for an empty one."""
    for _, section, key in _plug_lists_in(data):
        plugs = section[key] if isinstance(section[key], list | tuple) else [section[key]]
        section[key] = [plug for plug in plugs if plug is not None]


def _plugs_in(data: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """The dotted key of each plug that the data has, with the dictionary or list that holds it and its key there."""
    for dotted, holder, key in _plug_lists_in(data):
        yield from ((f"{dotted}.{number}", holder[key], number) for number in range(len(holder[key])))
    if "exploration" in data:
        yield "exploration", data, "exploration"
    for dotted in (*PLUG_KEYS, *PLUG_TABLES):
        name, key = dotted.split(".")
        section = data.get(name)
        if not isinstance(section, dict) or key not in section:
            continue
        if dotted in PLUG_KEYS:
            yield dotted, section, key
        elif isinstance(section[key], dict):
            yield from ((f"{dotted}.{entry}", section[key], entry) for entry in section[key])


def _same_as_before(now: dict[str, Any], before: Any) -> dict[str, Any]:
    """An object that is passed again keeps the description that its run has, unless the two contradict each other."""
    before = before if isinstance(before, dict) else {"name": before}
    name, kwargs = before.get("name") or "", before.get("kwargs") or {}
    is_same_code = name.removesuffix(UNKNOWN_ARGUMENTS) == now["name"].removesuffix(UNKNOWN_ARGUMENTS)
    is_in_doubt = UNKNOWN_ARGUMENTS in name + now["name"]
    return {"name": name, "kwargs": kwargs} if is_same_code and is_in_doubt else now


def _describe_torso(link: Any, network: dict[str, Any], before: dict[str, Any]) -> None:
    """Name the link in its section. A run that has only the name of its class goes on with that."""
    if before.get("torso") == name_of(link) and not before["kwargs"]:
        return
    earlier = {"name": before.get("torso"), "kwargs": before.get("kwargs")}
    found = _same_as_before(describe(link, network.get("kwargs") or {}), earlier)
    network.update({"torso": found["name"]} | ({"kwargs": found["kwargs"]} if found["kwargs"] else {}))
