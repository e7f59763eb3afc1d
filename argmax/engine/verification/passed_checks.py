"""Remembers, in the user's cache, which plans have passed their check on which card."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from argmax.engine.cpu.jit import cache_folder
from argmax.engine.graph_device import GraphDevice
from argmax.engine.plan.operations import Operation, PythonCall
from argmax.engine.plan.views import Buffer


def check_once(device: GraphDevice, operations: Sequence[Operation], check: Callable[[], bool]) -> None:
    """Call `check`, unless these operations have passed it with the same card, driver, libraries, kernels and engine.

    `check` raises if they fail, and returns whether it could tell. A plan that calls Python is checked every time,
    since that code may have changed.
    """
    if any(isinstance(operation, PythonCall) for operation in operations):
        check()
        return
    choices = device.kernel_choices.describe(operations)
    key = f"{device.fingerprint()}{choices}{engine_version()}{plan_digest(operations)}"
    mark = checks_folder() / hashlib.sha256(key.encode()).hexdigest()
    with contextlib.suppress(OSError):
        if mark.exists():
            return
    if check():
        with contextlib.suppress(OSError):  # a cache that cannot be written costs only time
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def checks_folder() -> Path:
    """The folder with a file for each check that has passed and each trial of cuDNN, beside the compiled kernels."""
    return cache_folder().with_name("gpu-checks")


def plan_digest(operations: Sequence[Operation]) -> str:
    """A hash of what the operations compute: their kinds, formulas, shapes and overlaps, but not their addresses."""
    digest = hashlib.sha256()
    blocks: dict[object, int] = {}  # a number for each block of memory, in the order of first use

    def add(part: object) -> None:
        if isinstance(part, Buffer):
            offset = part.start - part.memory if isinstance(part.memory, int) else 0
            add((blocks.setdefault(part.memory, len(blocks)), offset, part.size, part.dtype, part.fill))
        elif isinstance(part, np.ndarray):
            digest.update(part.tobytes())
        elif isinstance(part, tuple | list):
            digest.update(f"({len(part)}".encode())
            for item in part:
                add(item)
        elif dataclasses.is_dataclass(part):
            add((type(part).__name__, *(getattr(part, field.name) for field in dataclasses.fields(part))))
        else:
            digest.update(f"{part!r},".encode())

    add(list(operations))
    return digest.hexdigest()


@functools.cache
def engine_version() -> str:
    """A hash of the engine's source, which decides both how a plan is run and how it is checked."""
    engine = Path(__file__).parent.parent
    files = sorted([*engine.rglob("*.py"), *engine.rglob("*.cu")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
