"""Replaces a user's objects in a config's data by their names, so that the config can be validated and saved."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

import gymnasium

from argmax.errors import ArgmaxError
from argmax.plugs import slots
from argmax.plugs.importing import UNKNOWN_ARGUMENTS
from argmax.plugs.objects import describe, is_network, name_of
from argmax.plugs.slots import SLOTS, FilledSlot, Form, filled_slots
from argmax.settings.base import Settings, copy_sections
from argmax.settings.fields import locate

_PLAIN_DATA = (str, bytes, int, float, list, tuple, Mapping, Settings, type(None))


def take_objects(data: dict[str, Any], earlier: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A copy of a config's dictionary with a name in the place of each Python object, and the objects by dotted key.

    `earlier` is the config of the run that is being resumed, or else empty.
    """
    data = _normalized(data)
    before = {filled.key: filled.long_form for filled in filled_slots(earlier)}
    objects = {}
    for filled in filled_slots(data):
        thing: Any = filled.long_form.get("name")
        if isinstance(thing, os.PathLike):
            filled.holder[filled.position] = os.fspath(thing)
        elif filled.slot in (slots.WRAPPERS, slots.EVAL_WRAPPERS) and _is_gymnasium_wrapper(thing):
            filled.holder[filled.position] = filled.long_form | {"name": thing.__name__}
        elif not isinstance(thing, _PLAIN_DATA):
            objects[filled.key] = thing
            if filled.slot.form is not Form.NAME:
                _name_plug(filled, thing, before.get(filled.key), is_resumed=bool(earlier))
            elif filled.slot is slots.TORSO and is_network(thing):
                _name_torso(filled.holder, thing, earlier.get("network", {}))
            else:
                filled.holder[filled.position] = name_of(thing)
    return data, objects


def _normalized(data: dict[str, Any]) -> dict[str, Any]:
    """A copy of a config's dictionary, with the shorthands for passing code or objects written out in full.

    For example, a link that is given as `network` moves to `network.torso`, and a lone wrapper becomes a list of one.
    """
    data = copy_sections(data)
    if is_network(data.get("network")):
        data["network"] = {"torso": data["network"]}
    network, _ = locate(data, slots.TORSO.key)
    torso = network.get("torso")
    if isinstance(torso, dict) and {"name"} <= torso.keys() <= {"name", "kwargs"}:
        network["torso"] = torso["name"]
        network["kwargs"] = (torso.get("kwargs") or {}) | (network.get("kwargs") or {})
    for slot in (slots.ENV, slots.EVAL_ENV, slots.DATASET):  # here, an object may stand for the whole section
        section_key, _, key_in_section = slot.key.rpartition(".")
        holder, name = locate(data, section_key)
        if not isinstance(holder.get(name), _PLAIN_DATA):
            holder[name] = {key_in_section: holder[name]}
    for slot in SLOTS:
        holder, name = locate(data, slot.key)
        if slot.form is Form.LIST and holder.get(name) is not None:
            plugs = holder[name] if isinstance(holder[name], list | tuple) else [holder[name]]
            holder[name] = [plug for plug in plugs if plug is not None]
    return data


def _is_gymnasium_wrapper(thing: Any) -> bool:
    return isinstance(thing, type) and getattr(gymnasium.wrappers, thing.__name__, None) is thing


def _name_plug(filled: FilledSlot, thing: Any, before: dict[str, Any] | None, is_resumed: bool) -> None:
    """Replace the object `thing` by its name and kwargs, at the place in a config's data that `filled` marks.

    `before` is its entry in the run that is resumed, if any. Unless `is_resumed`, kwargs beside an instance that is not
    a wrapper raise `ArgmaxError`.
    """
    kwargs = filled.long_form.get("kwargs") or {}
    takes_kwargs = isinstance(thing, type) or inspect.isfunction(thing)
    is_wrapper = filled.slot in (slots.WRAPPERS, slots.EVAL_WRAPPERS)  # any wrapper is called with its kwargs
    if kwargs and not (takes_kwargs or is_wrapper or is_resumed):
        raise ArgmaxError(f"{filled.key}: kwargs are for a class or a function, and this object is made already.")
    description = describe(thing, kwargs)
    filled.holder[filled.position] = filled.long_form | _reconciled(description, None if is_wrapper else before)


def _name_torso(network: dict[str, Any], link: Any, before: dict[str, Any]) -> None:
    """Replace the torso's link in a config's `network` section by its name and kwargs.

    `before` is the same section in a resumed run. If that has only the name of the link's class, it stays so.
    """
    if before.get("torso") == name_of(link) and not before["kwargs"]:
        network["torso"] = name_of(link)
        return
    earlier = {"name": before.get("torso"), "kwargs": before.get("kwargs")}
    description = _reconciled(describe(link, network.get("kwargs") or {}), earlier)
    network["torso"] = description["name"]
    if description["kwargs"]:
        network["kwargs"] = description["kwargs"]


def _reconciled(description: dict[str, Any], before: dict[str, Any] | None) -> dict[str, Any]:
    """Choose between an object's new `description` and the one that it had `before`, in the run that is resumed.

    The earlier one stays if both name the same code and either has unknown arguments.
    """
    name = (before or {}).get("name") or ""
    is_same_code = name.removesuffix(UNKNOWN_ARGUMENTS) == description["name"].removesuffix(UNKNOWN_ARGUMENTS)
    is_in_doubt = UNKNOWN_ARGUMENTS in name + description["name"]
    if before and is_same_code and is_in_doubt:
        return {"name": name, "kwargs": before.get("kwargs") or {}}
    return description
