"""Imports a user's code that a config names."""

from typing import Any

from argmax.errors import ArgmaxError
from argmax.importing import import_object
from argmax.plugs.slots import slot_of

UNKNOWN_ARGUMENTS = "(...)"  # ends the name of an object that a config cannot describe well enough to make again


def import_plug(key: str, name: str) -> Any:
    """Import the user's code that the config's dotted `key` names as `my_module:Name`.

    A name that only describes an object, and cannot make it again, raises an error that says how to pass the object.
    """
    if name.endswith(UNKNOWN_ARGUMENTS) or "<" in name:
        way = slot_of(key).how_to_pass
        raise ArgmaxError(
            f"{key}: {name} was passed as an object, and cannot be made again from its name. Pass it again in the "
            f"overrides{f', or {way}' if way else ''}. A class that is given with its kwargs can always be made again."
        )
    return import_object(name, key)
