"""Tells a user's code from that of Argmax and of the libraries, and finds the names that it mentions."""

import functools
import gc
import sys
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

LIBRARIES = {"argmax", "chainer", "cupy", "gymnasium", "numpy", "pandas", "scipy", *sys.stdlib_module_names}
# A plug cannot be trusted to call these and get the same result, but an environment that uses them runs no user's code.
ENVIRONMENTS_LIBRARIES = {"ale_py", "Box2D", "envpool", "optree", "pybind11_builtins", "pydantic", "pygame"}
MAX_OBJECTS = 20_000  # `leads_to_user_code` looks at no more
_CALLED_MEMBERS = (types.FunctionType, types.MethodType, functools.partial, property, staticmethod, classmethod)


def is_user_code(module: str | None) -> bool:
    """Whether the module of this name holds a user's code, rather than that of Argmax or of a known library."""
    return module is None or module.partition(".")[0] not in LIBRARIES


def is_users(thing: object) -> bool:
    """Whether this is a module, a class or a function that a user wrote, or an instance of such a class."""
    return is_user_code(_module_of(thing))


def leads_to_user_code(roots: Iterable[object]) -> bool:
    """Whether using these objects may run a user's code: whether any is among all that they hold, at any depth.

    It follows the methods of classes and the closures of functions, but not the variables of libraries' modules. Where
    there is too much to look at, the answer is yes.
    """
    seen: dict[int, object] = {}  # the objects are kept, so that no id is used twice
    waiting: list[Any] = list(roots)
    while waiting and len(seen) < MAX_OBJECTS:
        thing = waiting.pop()
        if id(thing) in seen:
            continue
        seen[id(thing)] = thing
        kind = type(thing)  # not `isinstance`, which may run the object's code
        if kind in weakref.ProxyTypes:
            return True
        if issubclass(kind, (type, types.FunctionType, types.ModuleType)):
            module = _module_of(thing)
            if is_user_code(module) and str(module).partition(".")[0] not in ENVIRONMENTS_LIBRARIES:
                return True
            waiting += _parts_of_code(thing)
        else:
            waiting.append(kind)
            waiting += gc.get_referents(thing)
            if kind is weakref.ref:
                waiting.append(thing())
    return bool(waiting)


def _module_of(thing: Any) -> str | None:
    kind = type(thing)
    if kind is types.FunctionType:  # `functools.wraps` replaces its `__module__`
        name: str | None = thing.__globals__.get("__name__")
        return "collections" if str(name).startswith("namedtuple_") else name
    if issubclass(kind, types.ModuleType):
        return vars(thing).get("__name__")
    return str(thing.__module__ if issubclass(kind, type) else kind.__module__)


def _parts_of_code(thing: Any) -> list[object]:
    """What a library's class or function holds that a user may have put there."""
    if type(thing) is types.FunctionType:
        return [part for part in (thing.__closure__, thing.__defaults__, thing.__kwdefaults__) if part]
    if issubclass(type(thing), type):
        return [*thing.__bases__, *(member for member in vars(thing).values() if type(member) in _CALLED_MEMBERS)]
    return []


def code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield `code` itself, and the code of every function and comprehension that is nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from code_objects(constant)


def names_in(code: types.CodeType) -> list[str]:
    """The names of the globals and attributes that `code` mentions, also in strings and in its nested functions."""
    words = (word for part in code_objects(code) for word in (*part.co_names, *part.co_consts))
    return list(dict.fromkeys(word for word in words if isinstance(word, str) and word.isidentifier()))
