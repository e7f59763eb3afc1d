"""Finds the object that a name in a config stands for: a built-in part, code to import, or one that the user passed."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from argmax.errors import ArgmaxError
from argmax.plugs import slots
from argmax.plugs.checks import check_interface
from argmax.plugs.importing import import_plug
from argmax.plugs.objects import is_network
from argmax.plugs.settings import PlugSettings, plug_kwargs, plug_name
from argmax.plugs.slots import Slot, Stage, slot_of
from argmax.plugs.taking_objects import take_objects
from argmax.settings.arguments import arguments_for


@dataclass
class PlugResolver:
    """Makes the objects for a config's plugs: the parts, such as an explorer, that a user's code may replace.

    It holds the objects that the user passed, and whether code may be imported.

    Attributes:
        objects: The objects that the user passed, by dotted key.
        trusted: Whether the code that the config names may be imported.
        vouched_for: Names that the user gave in overrides, which may be imported even beside an untrusted file.
    """

    objects: dict[str, Any] = field(default_factory=dict)
    trusted: bool = True
    vouched_for: set[str] = field(default_factory=set)

    def take_objects(self, data: dict[str, Any], earlier: dict[str, Any] | None = None) -> dict[str, Any]:
        """Give a copy of a config's dictionary in which each Python object, such as a link, is replaced by its name.

        The objects themselves are stored in `self.objects`, by dotted key, for `make` to use. `earlier` is the config
        of the run that is being resumed, if any.
        """
        data, objects = take_objects(data, earlier or {})
        self.objects |= objects
        return data

    def objects_for(self, *stages: Stage) -> dict[str, Any]:
        """The objects that the user passed for these parts of a run, such as `Stage.UPDATE`, by dotted key."""
        return {key: thing for key, thing in self.objects.items() if slot_of(key).stage in stages}

    def make(self, key: str, plug: str | PlugSettings, built_ins: Mapping[str, Callable[[], Any]] | None = None) -> Any:
        """Make the object that `plug` names at a config's dotted `key`, and check that it has the right interface.

        A class is instantiated with the plug's `kwargs`, and a function is bound to them. `built_ins` has a function
        that makes each of the key's built-in parts.
        """
        name = plug_name(plug)
        if built_ins and name in built_ins and key not in self.objects:
            if plug_kwargs(plug):
                raise ArgmaxError(f"{key}: {name} is built in, and takes no kwargs.")
            return built_ins[name]()
        made = self._with_arguments(key, name, self.find(key, name), plug_kwargs(plug))
        check_interface(slot_of(key), key, name, made)
        return made

    def find(self, key: str, name: str) -> Any:
        """Find the user's class, function or object that a config names, without giving it any arguments yet.

        An object that the user passed for the dotted `key` wins. Otherwise `name` is imported, which raises
        `ArgmaxError` if it comes from an untrusted file.
        """
        if key in self.objects:
            return self.objects[key]
        self.require_trust([name], slot_of(key))
        return import_plug(key, name)

    def require_trust(self, names: Iterable[str], slot: Slot | None = None) -> None:
        """Raise `ArgmaxError` unless the config is trusted, or the user gave all these `names` of code in overrides.

        With a `slot`, which describes the code's config key, the message also says how to pass the object itself.
        """
        unknown = [name for name in names if name not in self.vouched_for]
        if unknown and not self.trusted:
            way_around = f", or in Python {slot.how_to_pass}" if slot and slot.how_to_pass else ""
            raise ArgmaxError(
                f"this file names code to run, {' and '.join(unknown)}. If you trust it, add --trust (trust=True in "
                f"Python){way_around}."
            )

    def _with_arguments(self, key: str, name: str, thing: Any, kwargs: dict[str, Any]) -> Any:
        """Give a user's code its `kwargs`: instantiate a class, bind a function, and leave a finished object alone."""
        is_torso = key == slots.TORSO.key  # a torso's function is called to make the link, as a class is
        needs_making = isinstance(thing, type) or (is_torso and not is_network(thing))
        is_ready = not inspect.isfunction(thing) and (key in self.objects or is_torso)
        if is_ready and not needs_making:
            return thing
        kwargs = arguments_for(thing, kwargs, "network.kwargs" if is_torso else f"{key}.kwargs")
        if needs_making:
            try:
                return thing(**kwargs)
            except Exception as error:
                source = "network.kwargs" if is_torso else "its kwargs"
                cause = f"{type(error).__name__}: {error}"
                raise ArgmaxError(f"{key}: {name} could not be made from {source}: {cause}") from error
        if not kwargs:
            return thing
        try:
            inspect.signature(thing).bind_partial(**kwargs)
        except TypeError as error:
            raise ArgmaxError(f"{key}: {name} does not take its kwargs: {error}.") from None
        return functools.partial(thing, **kwargs)
