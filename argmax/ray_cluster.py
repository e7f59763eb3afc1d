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
_HOMES = ("HOME", "USERPROFILE")  # Windows reads the second


@contextlib.contextmanager
def connected(address: str, least_cpus: int = 1) -> Iterator[Any]:
    """Gives the `ray` module. A connection that the caller has already made is used as it is, and left open."""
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
            workers = {"env_vars": {**dict.fromkeys(_HOMES, str(Path.home())), "RAY_AUTH_TOKEN_PATH": token}}
            with _variables(variables):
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
    """What keeps a new cluster to this machine.

    Even with its usage reports off, Ray asks three clouds' metadata services where it is, unless it finds a cluster's
    config in the home folder. So it gets a home with an empty one, where it also keeps its authentication token.
    """
    (home := cache_folder().with_name("ray-home")).mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    packages = {"PYTHONUSERBASE": site.getuserbase()}  # which is otherwise found through the home folder
    return {**dict.fromkeys(_HOMES, str(home)), "RAY_USAGE_STATS_ENABLED": "0", _LOOPBACK_ONLY: "0", **packages}


@contextlib.contextmanager
def _on_loopback() -> Iterator[None]:
    """Ray reads `_LOOPBACK_ONLY` when it is imported, which a user may have done already. So set what it has read."""
    from ray._private import ray_constants  # noqa: PLC2701 (Ray has no public way to set it)

    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


@contextlib.contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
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
