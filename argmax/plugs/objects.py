"""Names an object that a user passed in a config, so that a saved run can make it again, or know that it cannot."""

import functools
import inspect
import io
import json
import pickle
import sys
import types
from typing import Any

import numpy as np

from argmax.engine.chainer_loader import chainer
from argmax.engine.frontend.links import global_random, persistent_names
from argmax.plugs.importing import UNKNOWN_ARGUMENTS

# The attributes that Chainer gives to any link.
BOOKKEEPING = {*vars(chainer.Link()), "_device", "_local_link_hooks", "_overridden_to_methods"}


def is_torch_module(thing: Any) -> bool:
    """Whether this is a PyTorch module. It does not import PyTorch, without which there can be none."""
    layers = sys.modules.get("torch.nn")
    return layers is not None and isinstance(thing, layers.Module)


def is_network(thing: Any) -> bool:
    """Whether this is a network that is made already: a Chainer link or a PyTorch module."""
    return isinstance(thing, chainer.Link) or is_torch_module(thing)


def name_of(thing: Any) -> str:
    """The `module:Name` of a class or a function, or of an instance's class."""
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"


def describe(thing: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The `name` and `kwargs` that stand for an object in a config.

    An instance's arguments are `kwargs`, or else its attributes of the same names as its constructor's parameters.
    They count only if they make an equal object. Otherwise the name ends in `UNKNOWN_ARGUMENTS`.
    """
    if isinstance(thing, type) or inspect.isfunction(thing):
        return {"name": name_of(thing), "kwargs": kwargs}
    if isinstance(thing, functools.partial):
        if not thing.args and inspect.isfunction(thing.func) and _survives_json(thing.keywords):
            return {"name": name_of(thing.func), "kwargs": dict(thing.keywords)}
        return {"name": name_of(thing.func) + UNKNOWN_ARGUMENTS, "kwargs": {}}
    if is_torch_module(thing):  # whose class would make one with other weights
        return {"name": name_of(thing) + UNKNOWN_ARGUMENTS, "kwargs": kwargs}
    parameters = list(inspect.signature(type(thing).__init__).parameters)[1:]
    attributes = {name: getattr(thing, name) for name in parameters if _survives_json(getattr(thing, name, ...))}
    for arguments in (kwargs, attributes) if attributes != kwargs else (kwargs,):
        if _is_made_by(thing, arguments):
            return {"name": name_of(thing), "kwargs": arguments}
    return {"name": name_of(thing) + UNKNOWN_ARGUMENTS, "kwargs": kwargs}


def _survives_json(value: Any) -> bool:
    try:
        return bool(json.loads(json.dumps(value, allow_nan=False)) == value)
    except (TypeError, ValueError):
        return False


def _is_made_by(thing: Any, arguments: dict[str, Any]) -> bool:
    """Whether calling the class of `thing` with `arguments` makes an equal object: one with the same fingerprint."""
    try:
        with global_random(np.random.PCG64(0)):
            return _Fingerprint.of(thing) == _Fingerprint.of(type(thing)(**arguments))
    except Exception:  # the arguments are wrong, in whatever way
        return False


class _Fingerprint(pickle.Pickler):
    """A pickler whose output serves only to compare objects.

    Weights are left out, since a policy saves them, and code is compared by identity.
    """

    @classmethod
    def of(cls, thing: Any) -> bytes:
        """The fingerprint of an object: bytes that are the same for objects that differ only in their weights."""
        file = io.BytesIO()
        cls(file).dump(thing)
        return file.getvalue()

    def persistent_id(self, thing: Any) -> int | str | None:
        if isinstance(thing, chainer.Parameter):
            return "weights"
        if isinstance(thing, str):  # so that equal strings compare equal, whether or not they are one object
            return thing
        return id(thing) if isinstance(thing, type | types.CodeType | types.ModuleType) else None

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, chainer.Link):
            left_out = BOOKKEEPING | persistent_names(thing)
            contents = {name: value for name, value in sorted(vars(thing).items()) if name not in left_out}
        elif isinstance(thing, types.FunctionType):
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            contents = {"code": thing.__code__, "defaults": thing.__defaults__, "cells": cells}
        else:
            return NotImplemented
        return type(thing), (), contents
