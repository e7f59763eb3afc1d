"""Keeps a library from importing large packages that it can use but seldom needs.

Chainer and tensorboardX import SciPy, h5py, cloud clients and others wherever those are installed, which can take
longer than all the rest of a run's start.
"""

import contextlib
import importlib
import importlib.util
import sys
import types
from collections.abc import Iterator
from typing import Any


class _LazyModule(types.ModuleType):
    """A placeholder in `sys.modules` that imports the real module when one of its attributes is first read."""

    def __getattr__(self, name: str) -> Any:
        _remove_lazy_module(self.__name__)
        return getattr(importlib.import_module(self.__name__), name)


@contextlib.contextmanager
def deferring(*names: str) -> Iterator[None]:
    """Make imports of the named modules lazy inside the block: each module is loaded when it is first used."""
    for name in names:
        with contextlib.suppress(Exception):  # its package is absent or broken, as the library will find for itself
            if name not in sys.modules and (spec := importlib.util.find_spec(name)):
                sys.modules[name] = _LazyModule(name)
                sys.modules[name].__spec__ = spec
    try:
        yield
    finally:
        for name in names:
            _remove_lazy_module(name)


@contextlib.contextmanager
def hiding(name: str) -> Iterator[None]:
    """Inside the block, the named package seems not to be installed, unless it has been imported already."""
    modules: dict[str, Any] = sys.modules
    is_hidden = name not in modules
    modules.setdefault(name, None)
    try:
        yield
    finally:
        if is_hidden:
            del modules[name]


def _remove_lazy_module(name: str) -> None:
    if isinstance(sys.modules.get(name), _LazyModule):
        del sys.modules[name]
