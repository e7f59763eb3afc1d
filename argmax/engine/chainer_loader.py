"""Imports Chainer 7.8.1 on NumPy 2. Every lasting change to Chainer is here, and NumPy is left as it was found."""

import contextlib
import functools
import importlib
import os
import sys
import types
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from argmax.engine.deferred_imports import deferring, hiding
from argmax.engine.gpu_driver import why_no_driver

__all__ = ["F", "L", "Link", "Variable", "chainer"]

_SELDOM_USED = ("scipy.io", "scipy.linalg", "scipy.sparse", "scipy.special", "h5py", "PIL.Image")
_SCTYPES = {"int": [np.int8, np.int16, np.int32, np.int64], "float": [np.float16, np.float32, np.float64]}


class _NumPyWithOldNames:
    """NumPy as the two Chainer modules that use its removed names at call time expect it."""

    sctypes = _SCTYPES
    float = float

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


@contextlib.contextmanager
def _lending_sctypes() -> Iterator[None]:
    if "sctypes" in vars(np):
        yield
        return
    vars(np)["sctypes"] = _SCTYPES
    try:
        yield
    finally:
        del vars(np)["sctypes"]


@contextlib.contextmanager
def _skipping_useless_cupy() -> Iterator[None]:
    """With no driver, Chainer does without CuPy, and gives that reason to whoever asks it for a GPU."""
    reason = why_no_driver()
    with hiding("cupy") if reason else contextlib.nullcontext():
        yield
    if reason:
        vars(sys.modules["chainer.backends.cuda"])["_resolution_error"] = f" There is no NVIDIA driver: {reason}"


def _carried_folders() -> list[str]:
    """Where Chainer was put. From a checkout's folder Python imports the checkout, but the installed copy has it."""
    packages = [Path(__file__).parent.parent, *(Path(entry, "argmax") for entry in sys.path)]
    return [str(package / "_carried") for package in packages if (package / "_carried").is_dir()]


def _import_chainer() -> Any:
    sys.path.extend(_carried_folders()[:1])  # last, so that a Chainer of the user's own wins
    os.environ.setdefault("CHAINER_CUDNN", "0")  # CuPy 14 has no cuDNN
    # The real module needs numpy.distutils and pkg_resources, and only ever warns.
    environment_check = types.ModuleType("chainer._environment_check")
    vars(environment_check)["check"] = lambda: None
    sys.modules.setdefault(environment_check.__name__, environment_check)
    try:
        with _lending_sctypes(), _skipping_useless_cupy(), deferring(*_SELDOM_USED), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # its docstrings and imports predate today's Python
            module = importlib.import_module("chainer")
            importlib.import_module("chainer.link_hooks")  # which users cannot import before they have Argmax
    except ModuleNotFoundError as error:
        if error.name != "chainer":
            raise
        raise ImportError("Chainer is added when Argmax is installed. In a checkout, run: pip install .") from error
    vars(sys.modules["chainer.functions.array.as_strided"])["np"] = _NumPyWithOldNames()
    vars(sys.modules["chainer.functions.array.resize_images"])["numpy"] = _NumPyWithOldNames()
    _keep_early_freezing(module)
    return module


def _keep_early_freezing(module: Any) -> None:
    """Chainer forgets `disable_update()` on a link that has no optimizer yet. A bare update rule remembers it."""
    disable_update = module.Link.disable_update

    @functools.wraps(disable_update)
    def disable_and_remember(link: Any) -> None:
        for parameter in link.params():
            parameter.update_rule = parameter.update_rule or module.UpdateRule()
        disable_update(link)

    module.Link.disable_update = disable_and_remember


if TYPE_CHECKING:  # the stubs in `typings/` describe what Argmax uses of it
    import chainer
    from chainer import Link, Variable
    from chainer import functions as F
    from chainer import links as L
else:
    chainer = _import_chainer()
    F = chainer.functions
    L = chainer.links
    Link = chainer.Link
    Variable = chainer.Variable
