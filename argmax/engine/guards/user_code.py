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
_CODE = (types.FunctionType, types.ModuleType)
_PLAIN = {bool, int, float, str, bytes, type(None)}


@functools.cache  # a trace asks this of every frame, for every function node
def is_user_code(module: str | None) -> bool:
    """Whether the module of this name holds a user's code, rather than that of Argmax or of a known library."""
    return module is None or module.partition(".")[0] not in LIBRARIES


def is_users(thing: object) -> bool:
    """Whether this is a module, a class or a function that a user wrote, or an instance of such a class."""
    return is_user_code(_module_of(thing))


def leads_to_user_code(roots: Iterable[object]) -> bool:
    """Whether using these objects may run a user's code: whether any is among all that they hold, at any depth.

    Of a library's class it looks at who wrote the methods, and it does not look into a library's module. Where there is
    too much to look at, the answer is yes.
    """
    seen: dict[int, object] = {}  # the objects are kept, so that no id is used twice
    waiting: list[Any] = list(roots)
    while waiting and len(seen) < MAX_OBJECTS:
        thing = waiting.pop()
        kind = type(thing)  # not `isinstance`, which may run the object's code
        if kind in _PLAIN or id(thing) in seen:
            continue
        seen[id(thing)] = thing
        if issubclass(kind, type):
            methods = (member for member in vars(thing).values() if type(member) is types.FunctionType)
            if any(map(_is_unknown, {thing.__module__, *(method.__globals__.get("__name__") for method in methods)})):
                return True
            waiting += thing.__bases__
        elif issubclass(kind, _CODE):
            if _is_unknown(_module_of(thing)):
                return True
            if kind is types.FunctionType:
                waiting += (thing.__closure__, thing.__defaults__, thing.__kwdefaults__)
        elif kind in weakref.ProxyTypes:
            return True
        else:
            waiting += (kind, *gc.get_referents(thing), thing() if kind is weakref.ref else None)
    return bool(waiting)


def _is_unknown(module: str | None) -> bool:
    return is_user_code(module) and str(module).partition(".")[0] not in ENVIRONMENTS_LIBRARIES


def _module_of(thing: Any) -> str | None:
    kind = type(thing)
    if kind is types.FunctionType:  # `functools.wraps` replaces its `__module__`
        name: str | None = thing.__globals__.get("__name__")
        return name
    if issubclass(kind, types.ModuleType):
        return str(vars(thing).get("__name__"))
    return str(thing.__module__ if issubclass(kind, type) else kind.__module__)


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
