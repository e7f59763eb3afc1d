"""Argmax's version, and those of the packages that it runs on."""

import sys

VERSION = "0.3.0"


def installed_versions() -> dict[str, str]:
    """The versions of Argmax, of Python and of each package that a run's results depend on.

    Chainer must have been imported already.
    """
    import importlib.metadata  # here, because these are slow to import and `--help` does not need them
    import platform

    packages = {name: importlib.metadata.version(name) for name in ("numpy", "gymnasium", "ale-py", "llvmlite")}
    chainer = sys.modules["chainer"].__version__
    return {"argmax": VERSION, "python": platform.python_version(), "chainer": chainer, **packages}
