"""Describes a plug that was passed as an object, so that a saved run can make it again, or know that it cannot."""

import functools
import inspect
import json
import types
from typing import Any

import numpy as np

from argmax.engine.arrays import is_array, to_numpy
from argmax.engine.chainer_loader import chainer
from argmax.engine.frontend.links import global_random
from argmax.importing import UNKNOWN_ARGUMENTS

_BOOKKEEPING = {*vars(chainer.Link()), "_local_link_hooks", "_overridden_to_methods"}  # Chainer's own, on every link


def name_of(thing: Any) -> str:
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"


def describe(thing: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Its `name` and `kwargs`. An instance's arguments are guessed from its attributes, and the guess is tried out."""
    if isinstance(thing, type) or inspect.isfunction(thing):
        return {"name": name_of(thing), "kwargs": kwargs}
    if isinstance(thing, functools.partial):
        if not thing.args and inspect.isfunction(thing.func) and _survives_json(thing.keywords):
            return {"name": name_of(thing.func), "kwargs": dict(thing.keywords)}
        return {"name": name_of(thing.func) + UNKNOWN_ARGUMENTS, "kwargs": {}}
    names = list(inspect.signature(type(thing).__init__).parameters)[1:]
    guess = {name: getattr(thing, name) for name in names if _survives_json(getattr(thing, name, ...))}
    for arguments in (kwargs, guess) if guess != kwargs else (kwargs,):
        if _makes_its_like(thing, arguments):
            return {"name": name_of(thing), "kwargs": arguments}
    return {"name": name_of(thing) + UNKNOWN_ARGUMENTS, "kwargs": kwargs}


def _survives_json(value: Any) -> bool:
    try:
        return bool(json.loads(json.dumps(value, allow_nan=False)) == value)
    except (TypeError, ValueError):
        return False


def _makes_its_like(thing: Any, arguments: dict[str, Any]) -> bool:
    try:
        with global_random(np.random.PCG64(0)):
            return _are_alike(thing, type(thing)(**arguments), set())
    except Exception:  # the guess was wrong, in whatever way
        return False


def _are_alike(ours: Any, theirs: Any, seen: set[tuple[int, int]]) -> bool:
    """Whether two objects are the same but for their weights, which are saved."""
    is_state = isinstance(ours, chainer.Variable) and (isinstance(ours, chainer.Parameter) or theirs is None)
    if ours is theirs or is_state or (id(ours), id(theirs)) in seen:
        return True
    if is_array(ours):
        return is_array(theirs) and np.array_equal(to_numpy(ours), to_numpy(theirs))
    parts, their_parts = _parts(ours), _parts(theirs)
    if parts is None or their_parts is None:
        return bool(ours == theirs)
    if isinstance(ours, chainer.Link):
        unimportant = _BOOKKEEPING | ours._persistent
        parts, their_parts = ({key: part[key] for key in part.keys() - unimportant} for part in (parts, their_parts))
        their_parts = dict.fromkeys(key for key in parts if isinstance(parts[key], chainer.Variable)) | their_parts
    seen = seen | {(id(ours), id(theirs))}
    is_same_form = type(ours) is type(theirs) and parts.keys() == their_parts.keys()
    return is_same_form and all(_are_alike(part, their_parts[key], seen) for key, part in parts.items())


def _parts(thing: Any) -> dict[Any, Any] | None:
    """What an object is made of. None for one that is compared as a whole."""
    if isinstance(thing, dict):
        return thing
    if isinstance(thing, list | tuple):
        return dict(enumerate(thing))
    if isinstance(thing, np.random.Generator):
        return dict(thing.bit_generator.state)
    if isinstance(thing, types.FunctionType):
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        return {"code": thing.__code__, "defaults": thing.__defaults__, "cells": cells}
    if isinstance(thing, types.MethodType):
        return {"function": thing.__func__, "owner": thing.__self__}
    if isinstance(thing, functools.partial):
        return {"function": thing.func, "arguments": thing.args, "keywords": thing.keywords}
    if isinstance(thing, chainer.Variable):
        return {"array": thing.array}
    return vars(thing) if hasattr(thing, "__dict__") else None
