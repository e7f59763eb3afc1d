"""Runs several schedules in one native call, and begins another as often as they ask for."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from argmax.engine.cpu.jit import function_address
from argmax.engine.cpu.kernels.codegen import I64, KERNEL_TYPE, Emitter, IRValue
from argmax.engine.cpu.processor import Processor
from argmax.engine.cpu.runner import CALLER, NativeRun, RunnerKernel, StartKernel

# A relay is one int64 array of addresses. These are its positions.
START = 0  # the code of `StartKernel`
RUNNER = 1  # the code of `RunnerKernel`
FOLLOWER = 2  # the schedule that follows the others, or 0
TIMES = 3  # the number of the follower's runs
SCHEDULES = 4  # the first of the others


@dataclass(frozen=True)
class _RelayKernel:
    """Finishes the follower's last runs, runs each of `count` schedules, and begins the follower's next runs."""

    count: int

    def emit(self, code: Emitter, cpu: Processor) -> None:
        b = code.builder

        def entry(position: int) -> IRValue:
            return b.load(code.at(code.function.args[0], position))

        def call(function: int, schedule: int, task: IRValue) -> None:
            b.call(b.inttoptr(entry(function), KERNEL_TYPE.as_pointer()), [code.pointer(schedule, I64), task])

        has_follower = b.icmp_signed("!=", entry(FOLLOWER), I64(0))
        with b.if_then(has_follower):
            call(RUNNER, FOLLOWER, I64(CALLER))
        for schedule in range(SCHEDULES, SCHEDULES + self.count):
            call(START, schedule, I64(1))
            call(RUNNER, schedule, I64(CALLER))
        times = b.load(code.pointer(TIMES, I64))
        with b.if_then(b.and_(has_follower, b.icmp_signed(">", times, I64(0)))):
            call(START, FOLLOWER, times)


def native_relay(runs: Sequence[NativeRun], follower: NativeRun | None, times: np.ndarray) -> Callable[[], None]:
    """A native function that finishes `follower`, runs each of `runs` on this thread, and begins `follower` anew.

    It begins as many runs as the int64 `times[0]` then says. A helper thread that is waiting takes them up at once.
    """
    kernels = [function_address(StartKernel()), function_address(RunnerKernel())]
    addresses = [*kernels, follower.address if follower else 0, times.ctypes.data, *(run.address for run in runs)]
    table = np.array(addresses, np.int64)
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(function_address(_RelayKernel(len(runs))))
    relay = functools.partial(function, table.ctypes.data, 0)
    vars(relay)["memory"] = (table, runs, follower, times)  # which must live as long as the function does
    return relay
