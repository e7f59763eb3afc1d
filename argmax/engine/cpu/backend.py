"""Compiles a plan (a traced function's list of operations) for the CPU, and allocates its buffers."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from argmax.engine.arrays import address
from argmax.engine.cpu.background import with_backgrounds
from argmax.engine.cpu.kernels.codegen import CACHE_LINE
from argmax.engine.cpu.lowering import lower_operation
from argmax.engine.cpu.runner import NativeRun
from argmax.engine.cpu.schedule import Stage, schedule_launches
from argmax.engine.cpu.scratch import scratch_buffers
from argmax.engine.plan.operations import LoadedPlan, Operation, PythonCall, in_turn
from argmax.engine.plan.views import View


def aligned_zeros(size: int, dtype: np.dtype) -> np.ndarray:
    """A flat array of `size` zeros that begins at a cache line.

    A vector that straddles two cache lines takes twice as long to load.
    """
    raw = np.zeros(size * dtype.itemsize + CACHE_LINE, np.uint8)
    start = -address(raw) % CACHE_LINE
    return raw[start : start + size * dtype.itemsize].view(dtype)


def load(operations: Sequence[Operation], threads: int) -> LoadedPlan:
    """Compile a list of operations, allocate their buffers, and return a function that runs them on `threads` threads.

    Each stretch of operations between two Python callbacks becomes one native call.
    """
    parts: list[PythonCall | list[Stage]] = []
    for is_python, group in itertools.groupby(with_backgrounds(operations), lambda op: isinstance(op, PythonCall)):
        if is_python:
            parts += [call for call in group if isinstance(call, PythonCall)]
        else:
            parts.append(schedule_launches(itertools.chain.from_iterable(map(lower_operation, group))))
    in_python = [view for call in parts if isinstance(call, PythonCall) for view in (*call.inputs, *call.outputs)]
    native = [stage for part in parts if isinstance(part, list) for stage in part]
    scratch = scratch_buffers(native, in_python, threads)
    steps = [
        _bind_callback(part) if isinstance(part, PythonCall) else NativeRun(part, _address, scratch, threads)
        for part in parts
    ]
    return steps[0] if len(steps) == 1 and isinstance(steps[0], NativeRun) else in_turn(steps)


def _bind_callback(call: PythonCall) -> Callable[[], None]:
    inputs = [_as_array(view) for view in call.inputs]
    outputs = [_as_array(view) for view in call.outputs]
    return functools.partial(call.function, inputs, outputs)


def _storage(view: View) -> np.ndarray:
    """The flat array that a strided view looks into, which is allocated and filled on first use."""
    buffer = view.buffer
    if buffer.array is None:
        buffer.array = aligned_zeros(buffer.size, buffer.dtype)
        if np.any(buffer.fill):
            buffer.array[...] = buffer.fill
    return np.asarray(buffer.array)


def _address(view: View) -> int:
    return address(_storage(view)) + view.offset * view.buffer.dtype.itemsize


def _as_array(view: View) -> np.ndarray:
    """A NumPy array that shares a view's memory, shape and strides."""
    storage = _storage(view)
    strided = np.lib.stride_tricks.as_strided
    first = strided(storage, (2,), (view.offset * storage.itemsize,))[1:]
    return strided(first, view.shape, tuple(stride * storage.itemsize for stride in view.strides))
