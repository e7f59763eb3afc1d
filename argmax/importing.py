"""Imports the code that a config names, as `module:name`, and the packages of optional extras."""

import functools
import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from argmax.errors import ArgmaxError, did_you_mean, explain


def import_module(name: str, key: str) -> Any:
    """Import a module, looking in the current folder too. `key` is the config key that names it."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except (ImportError, SyntaxError, ValueError) as error:
        raise ArgmaxError(
            f"{key}: cannot import '{name}' from this folder or the installed packages: {error}"
        ) from error
    except SystemExit as error:
        raise ArgmaxError(
            f"{key}: importing '{name}' failed: {explain(error)}. Put its script under `if __name__ == '__main__':`."
        ) from error


def import_object(reference: str, key: str) -> Any:
    """Import what `module:name` refers to. `key` is the config key that holds the reference."""
    module_name, _, name = reference.partition(":")
    module = import_module(module_name, key)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise ArgmaxError(f"{key}: '{module_name}' has no '{name}'.{did_you_mean(name, dir(module))}") from None


def is_installed(package: str) -> bool:
    """Whether a package is installed. A bare folder of its name, which Python would import as empty, does not count."""
    spec = importlib.util.find_spec(package)
    return spec is not None and spec.origin is not None


def require_extra(module: str, extra: str, purpose: str) -> Any:
    """Import a module of an optional extra, or raise an error that gives the command to install the extra.

    `purpose` starts the message and says what needs the module, such as "Running on Ray".
    """
    if not is_installed(module.partition(".")[0]):
        raise ArgmaxError(f"{purpose} needs '{module}'. Install it with: pip install 'argmax-rl[{extra}]'")
    return importlib.import_module(module)
