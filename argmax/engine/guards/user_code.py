"""Tells a user's code from that of Argmax and of the libraries, and finds the names that it mentions."""

import sys
import types
from collections.abc import Iterator

LIBRARIES = {"argmax", "chainer", "cupy", "gymnasium", "numpy", "pandas", "scipy", *sys.stdlib_module_names}


def is_user_code(module: str | None) -> bool:
    """Whether the module of this name holds a user's code, rather than that of Argmax or of a known library."""
    return module is None or module.partition(".")[0] not in LIBRARIES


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
