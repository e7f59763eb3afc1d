"""Tells from a function's code whether calling it can have a side effect, or read anything but constants."""

import dis
import functools
import numbers
import types
from typing import Any

import numpy as np

from argmax.engine.arrays import is_array
from argmax.engine.guards.snapshots import code_objects, is_user_code, names_in

CONSTANTS = (numbers.Number, np.generic, np.dtype, np.ufunc, str, slice, type(None))
PURE_LIBRARIES = {"argmax", "chainer", "cupy", "math", "numpy"}
IMPURE_NAMES = {"print", "open", "input", "setattr", "getattr", "eval", "exec", "globals", "random", "load", "report"}
IMPURE_INSTRUCTIONS = {"STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "IMPORT_NAME"}


def is_pure(thing: object, avoiding: frozenset[str] = frozenset()) -> bool:
    """Whether a function has no side effects and reads only constants, as far as its code shows. False if in doubt.

    Whatever the function refers to must be pure too, and a user's code in it must use none of the names in `avoiding`.
    """
    return _is_pure(thing, avoiding, seen=frozenset())


def _is_pure(thing: Any, avoiding: frozenset[str], seen: frozenset[int]) -> bool:
    if isinstance(thing, CONSTANTS) or is_array(thing) or id(thing) in seen:
        return True
    parts: list[Any]
    if isinstance(thing, tuple):
        parts = list(thing)
    elif isinstance(thing, functools.partial):
        parts = [thing.func, *thing.args, *thing.keywords.values()]
    elif isinstance(thing, types.FunctionType) and is_user_code(thing.__module__):
        names = names_in(thing.__code__)
        cells = thing.__closure__ or ()
        instructions = {one.opname for code in code_objects(thing.__code__) for one in dis.get_instructions(code)}
        if instructions & IMPURE_INSTRUCTIONS or (IMPURE_NAMES | avoiding).intersection(names):
            return False
        if types.CellType() in cells:  # a variable that has no value yet
            return False
        parts = [thing.__globals__.get(name) for name in names] + [cell.cell_contents for cell in cells]
        parts += [thing.__defaults__, *(thing.__kwdefaults__ or {}).values()]
    else:
        return _is_from_a_pure_library(thing)
    return all(_is_pure(part, avoiding, seen | {id(thing)}) for part in parts)


def _is_from_a_pure_library(thing: Any) -> bool:
    """Whether `thing` is a module, function or class from one of `PURE_LIBRARIES`, outside their random modules."""
    if not isinstance(thing, types.ModuleType | types.FunctionType | types.BuiltinFunctionType | type):
        return False
    module = thing.__name__ if isinstance(thing, types.ModuleType) else thing.__module__ or ""
    return module.partition(".")[0] in PURE_LIBRARIES and "random" not in module
