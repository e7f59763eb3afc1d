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

__all__ = ["F", "L", "Link", "Parameter", "Variable", "chainer"]

_SELDOM_USED = ("scipy.io", "scipy.linalg", "scipy.sparse", "scipy.special", "h5py", "PIL.Image")
_SCTYPES = {"int": [np.int8, np.int16, np.int32, np.int64], "float": [np.float16, np.float32, np.float64]}


class _NumPyWithOldNames:
    """A proxy for NumPy that adds two names which NumPy has removed, and which two Chainer modules use when called."""

    sctypes = _SCTYPES
    float = float

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


@contextlib.contextmanager
def _temporary_sctypes() -> Iterator[None]:
    """Inside the block, NumPy has `sctypes`, which NumPy 2 removed and importing Chainer needs."""
    if "sctypes" in vars(np):
        yield
        return
    vars(np)["sctypes"] = _SCTYPES
    try:
        yield
    finally:
        del vars(np)["sctypes"]


@contextlib.contextmanager
def _hiding_cupy_without_driver() -> Iterator[None]:
    """Hide CuPy from Chainer's import if there is no NVIDIA driver.

    Chainer then gives the missing driver as the reason to whoever asks it for a GPU.
    """
    reason = why_no_driver()
    with hiding("cupy") if reason else contextlib.nullcontext():
        yield
    if reason:
        vars(sys.modules["chainer.backends.cuda"])["_resolution_error"] = f" There is no NVIDIA driver: {reason}"


def _vendored_folders() -> list[str]:
    """The folders that hold the copy of Chainer which is installed with Argmax.

    All of `sys.path` is searched: in a checkout's folder Python imports the checkout, but only the installed Argmax has
    Chainer.
    """
    packages = [Path(__file__).parent.parent, *(Path(entry, "argmax") for entry in sys.path)]
    return [str(package / "_carried") for package in packages if (package / "_carried").is_dir()]


def _import_chainer() -> Any:
    sys.path.extend(_vendored_folders()[:1])  # last, so that a Chainer of the user's own wins
    os.environ.setdefault("CHAINER_CUDNN", "0")  # CuPy 14 has no cuDNN
    # The real module needs numpy.distutils and pkg_resources, and only ever warns.
    environment_check = types.ModuleType("chainer._environment_check")
    vars(environment_check)["check"] = lambda: None
    sys.modules.setdefault(environment_check.__name__, environment_check)
    try:
        with _temporary_sctypes(), _hiding_cupy_without_driver(), deferring(*_SELDOM_USED), warnings.catch_warnings():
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
    """Patch `Link.disable_update()` to last on a link that has no optimizer yet.

    Chainer forgets the call on such a link. The patch gives each parameter a bare update rule, which remembers it.
    """
    disable_update = module.Link.disable_update

    @functools.wraps(disable_update)
    def disable_and_remember(link: Any) -> None:
        for parameter in link.params():
            parameter.update_rule = parameter.update_rule or module.UpdateRule()
        disable_update(link)

    module.Link.disable_update = disable_and_remember


if TYPE_CHECKING:  # the stubs in `typings/` describe what Argmax uses of Chainer
    import chainer
    from chainer import Link, Parameter, Variable
    from chainer import functions as F
    from chainer import links as L
else:
    chainer = _import_chainer()
    F = chainer.functions
    L = chainer.links
    Link = chainer.Link
    Parameter = chainer.Parameter
    Variable = chainer.Variable
