"""Connects to a Ray cluster, or starts one on this machine."""

import contextlib
import logging
import os
import site
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from argmax.engine.cpu.jit import cache_folder
from argmax.engine.cpu.processor import available_cores
from argmax.errors import ArgmaxError
from argmax.importing import require_extra

LOCAL = "local"
_LOOPBACK_ONLY = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # on every system, "0" makes Ray listen on loopback
_HOME_VARIABLES = ("HOME", "USERPROFILE")  # Windows reads USERPROFILE


@contextlib.contextmanager
def connected(address: str, least_cpus: int = 1) -> Iterator[Any]:
    """Connect to the Ray cluster at `address` for the length of the block, and yield the `ray` module.

    The address `local` starts a cluster on this machine, with at least `least_cpus` CPUs. A connection that the caller
    has already made is used as it is, and left open.
    """
    ray = require_extra("ray", "ray", "Running on Ray")
    if ray.is_initialized():
        yield ray
        return
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    with contextlib.ExitStack() as stack:
        if address == LOCAL:
            stack.enter_context(_on_loopback())
        stack.callback(ray.shutdown)
        if address == LOCAL:
            variables = private_variables()
            token = os.environ.get("RAY_AUTH_TOKEN_PATH", f"{variables['HOME']}/.ray/auth_token")
            workers = {"env_vars": {**dict.fromkeys(_HOME_VARIABLES, str(Path.home())), "RAY_AUTH_TOKEN_PATH": token}}
            with _environment_variables(variables):
                ray.init(
                    LOCAL,
                    num_cpus=max(available_cores(), least_cpus),
                    include_dashboard=False,
                    runtime_env=workers,
                    **quiet,
                )
        else:
            try:
                ray.init(address, **quiet)
            except (ConnectionError, ValueError) as error:
                raise ArgmaxError(
                    f"cannot reach a Ray cluster at '{address}': {error} '{LOCAL}' starts one."
                ) from error
        yield ray


def private_variables() -> dict[str, str]:
    """The environment variables that keep a new Ray cluster from reaching beyond this machine.

    Even with its usage reports off, Ray asks three clouds' metadata services where it is, unless it finds a cluster's
    config in the home folder. So it gets a home with an empty one, where it also keeps its authentication token.
    """
    home = cache_folder().with_name("ray-home")
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    packages = {"PYTHONUSERBASE": site.getuserbase()}  # which is otherwise found through the home folder
    return {
        **dict.fromkeys(_HOME_VARIABLES, str(home)),
        "RAY_USAGE_STATS_ENABLED": "0",
        _LOOPBACK_ONLY: "0",
        **packages,
    }


@contextlib.contextmanager
def _on_loopback() -> Iterator[None]:
    """Make Ray listen only on the loopback interface, for the length of the block.

    Ray reads the variable `_LOOPBACK_ONLY` when it is imported, which a user may have done already. So this sets the
    constant that Ray derives from the variable.
    """
    from ray._private import ray_constants  # noqa: PLC2701 (Ray has no public way to set it)

    before = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


@contextlib.contextmanager
def _environment_variables(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
