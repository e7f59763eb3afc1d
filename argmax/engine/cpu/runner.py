"""Runs a schedule on several threads, with no Python between its kernels.

Threads claim numbered tickets from a shared counter. The caller claims them too and never waits for a helper to
arrive, so a helper that is slow to wake, or is sharing its core with an emulator, costs nothing. After a long
program helpers sleep. After a short one they linger for a moment, since waking them would take as long as running it.

The numbers run from minus the tickets of all the rounds up to 0. So a helper that comes late needs to know nothing of
the call that it joins, or that has ended.
"""

import ctypes
import functools
import os
import queue
import sys
import threading
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from argmax.engine.cpu.jit import function_address
from argmax.engine.cpu.kernels.codegen import I8, I32, I64, KERNEL_TYPE, Emitter, Value
from argmax.engine.cpu.processor import Processor
from argmax.engine.cpu.schedule import Stage
from argmax.engine.plan.views import Buffer, View

# A program is one int64 array: this header, four numbers for each ticket, and the calls. The counters have a cache line
# each. PATIENCE is how often a helper looks for new tickets before it leaves, and PRESENT counts the helpers.
TICKETS, YIELD, PATIENCE, LATEST_WISH, MOST_OPERANDS = range(5)
NEXT_TICKET, FINISHED, PRESENT, HEADER = 8, 16, 24, 32
CALLER = 0  # the number of its thread
WORK_WORTH_A_HELPER = 150_000  # elements of a map: about as long as it takes to wake a thread
SHORT_WORK = 4_000_000  # about a millisecond
LOOKS = 2000  # about as long
FLUSH_DENORMALS = 0x8040  # x86 takes a hundred times longer over them, and optimizer state is full of them
_OPEN_GATE = np.ones(1, np.float32)
_latest_wish = np.zeros(1, np.int64)  # the program that last asked for helpers: they linger in no other


@dataclass(frozen=True)
class _StartKernel:
    """Puts out the tickets for `task` rounds."""

    def emit(self, code: Emitter, cpu: Processor) -> None:
        b, program = code.builder, code.function.args[0]
        first = b.neg(b.mul(code.task.value, b.load(code.at(program, TICKETS))))
        for counter in (FINISHED, NEXT_TICKET):  # in this order, for a helper that is only now arriving
            b.store_atomic(first, code.at(program, counter), "seq_cst", 8)


@dataclass(frozen=True)
class _RunnerKernel:
    """Claims and runs tickets until none is left. `task` numbers the thread. The caller waits until all have run."""

    def emit(self, code: Emitter, cpu: Processor) -> None:
        b, program = code.builder, code.function.args[0]
        next_ticket, finished = code.at(program, NEXT_TICKET), code.at(program, FINISHED)
        tickets, is_caller = b.load(code.at(program, TICKETS)), b.icmp_signed("==", code.task.value, I64(CALLER))
        operands = b.alloca(I64, b.load(code.at(program, MOST_OPERANDS)))
        if cpu.is_x86:
            saved, changed = code.variable(I32(0)), code.variable(I32(0))
            code.call("llvm.x86.sse.stmxcsr", ir.VoidType(), b.bitcast(saved, I8.as_pointer()))
            b.store(b.or_(b.load(saved), I32(FLUSH_DENORMALS)), changed)
            code.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), b.bitcast(changed, I8.as_pointer()))
        helpers = b.zext(b.not_(is_caller), I64)
        b.atomic_rmw("add", code.at(program, PRESENT), helpers, "seq_cst")

        claim, work, call, idle = (b.append_basic_block() for _ in range(4))
        b.branch(claim)
        b.position_at_end(claim)
        ticket = b.atomic_rmw("add", next_ticket, I64(1), "seq_cst")
        b.cbranch(b.icmp_signed("<", ticket, I64(0)), work, idle)

        b.position_at_end(work)
        place = b.sub(b.sub(tickets, I64(1)), b.urem(b.not_(ticket), tickets))  # in its round
        row = b.gep(code.at(program, HEADER), [b.mul(place, I64(4))])
        stage_start, task, first_call, end = (b.load(code.at(row, field)) for field in range(4))
        self._wait(code, program, b.add(b.sub(ticket, place), stage_start))
        cursor = code.variable(first_call)
        b.branch(call)

        b.position_at_end(call)  # a call is its length, the addresses of its kernel and its gate, and its operands
        entry = b.gep(program, [b.load(cursor)])
        with b.if_then(b.icmp_signed("!=", b.load(b.inttoptr(b.load(code.at(entry, 2)), I32.as_pointer())), I32(0))):
            self._find_operands(code, entry, task, operands)
            b.call(b.inttoptr(b.load(code.at(entry, 1)), KERNEL_TYPE.as_pointer()), [operands, task])
        b.store(b.add(b.load(cursor), b.load(entry)), cursor)
        done = b.append_basic_block()
        b.cbranch(b.icmp_signed("<", b.load(cursor), end), call, done)
        b.position_at_end(done)
        b.atomic_rmw("add", finished, I64(1), "seq_cst")
        b.branch(claim)

        b.position_at_end(idle)
        self._linger(code, program, b.mul(helpers, b.load(code.at(program, PATIENCE))), claim)
        b.atomic_rmw("sub", code.at(program, PRESENT), helpers, "seq_cst")
        with b.if_then(is_caller):
            self._wait(code, program, I64(0))
        if cpu.is_x86:
            code.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), b.bitcast(saved, I8.as_pointer()))

    @staticmethod
    def _find_operands(code: Emitter, entry: Value, task: Value, operands: Value) -> None:
        """Each operand is an address and the bytes in a part of it. Those of scratch move to the thread's part."""
        b, number = code.builder, code.variable(I64(0))
        body, after = b.append_basic_block(), b.append_basic_block()
        b.branch(body)
        b.position_at_end(body)
        at = b.add(b.shl(b.load(number), I64(1)), I64(3))
        address, part = (b.load(code.at(b.gep(entry, [at]), field)) for field in range(2))
        b.store(b.add(address, b.mul(b.sub(code.task.value, task), part)), b.gep(operands, [b.load(number)]))
        b.store(b.add(b.load(number), I64(1)), number)
        b.cbranch(b.icmp_signed("<", b.add(at, I64(2)), b.load(entry)), body, after)
        b.position_at_end(after)

    @staticmethod
    def _linger(code: Emitter, program: Value, looks: Value, claim: Value) -> None:
        """Look that many times for tickets, unless another program wants the helpers. If any come, go to `claim`."""
        b, left = code.builder, code.variable(looks)
        test, look, leave = (b.append_basic_block() for _ in range(3))
        b.branch(test)
        b.position_at_end(test)
        wish = b.load_atomic(b.inttoptr(b.load(code.at(program, LATEST_WISH)), I64.as_pointer()), "monotonic", 8)
        is_wanted = b.icmp_signed("==", wish, b.ptrtoint(program, I64))
        b.cbranch(b.and_(is_wanted, b.icmp_signed(">", b.load(left), I64(0))), look, leave)
        b.position_at_end(look)
        _offer_core(code, program)
        b.store(b.sub(b.load(left), I64(1)), left)
        b.cbranch(b.icmp_signed("<", b.load_atomic(code.at(program, NEXT_TICKET), "monotonic", 8), I64(0)), claim, test)
        b.position_at_end(leave)

    @staticmethod
    def _wait(code: Emitter, program: Value, count: Value) -> None:
        """Until the tickets below `count` are finished, offer the core to other threads."""
        b = code.builder
        test, pause, ready = (b.append_basic_block() for _ in range(3))
        b.branch(test)
        b.position_at_end(test)
        b.cbranch(b.icmp_signed("<", b.load_atomic(code.at(program, FINISHED), "acquire", 8), count), pause, ready)
        b.position_at_end(pause)
        _offer_core(code, program)
        b.branch(test)
        b.position_at_end(ready)


def _offer_core(code: Emitter, program: Value) -> None:
    b = code.builder
    b.call(b.inttoptr(b.load(code.at(program, YIELD)), ir.FunctionType(I32, []).as_pointer()), [])


class NativeRun:
    """Calling it runs the stages, as many times over as asked, in one native call."""

    def __init__(
        self, stages: Sequence[Stage], address: Callable[[View], int], scratch: Container[Buffer], threads: int
    ) -> None:
        count = sum(chain[0].tasks for stage in stages for chain in stage)
        tickets: list[int] = []
        calls: list[int] = []
        for stage in stages:
            stage_start = len(tickets) // 4
            for chain in stage:
                first_call = HEADER + 4 * count + len(calls)
                for launch in chain:
                    gate = address(launch.gate) if launch.gate else _OPEN_GATE.ctypes.data
                    calls += [3 + 2 * len(launch.views), function_address(launch.kernel), gate]
                    for view in launch.views:
                        calls += [
                            address(view),
                            view.strides[0] * view.buffer.dtype.itemsize * (view.buffer in scratch),
                        ]
                for task in range(chain[0].tasks):
                    tickets += [stage_start, task, first_call, HEADER + 4 * count + len(calls)]
        self._table = np.array([0] * HEADER + tickets + calls, np.int64)
        self._address = self._table.ctypes.data
        self._stages = stages  # they own the buffers
        launches = [launch for stage in stages for chain in stage for launch in chain]
        self._work = sum(launch.work for launch in launches)
        self._most_helpers = min(threads - 1, count - 1)
        header = count, _yield_address(), LOOKS * (self._work <= SHORT_WORK), _latest_wish.ctypes.data
        self._table[[TICKETS, YIELD, PATIENCE, LATEST_WISH]] = header
        self._table[MOST_OPERANDS] = max((len(launch.views) for launch in launches), default=0)
        signature = (None, ctypes.c_void_p, ctypes.c_int64)
        self._start = functools.partial(ctypes.PYFUNCTYPE(*signature)(function_address(_StartKernel())), self._address)
        self._run = functools.partial(ctypes.CFUNCTYPE(*signature)(function_address(_RunnerKernel())), self._address)

    def __call__(self, times: int = 1) -> None:
        try:
            self.start(times)
        finally:  # so that Ctrl-C never leaves half an update
            self._run(CALLER)

    def start(self, times: int) -> bool:
        """Put out the tickets, and tell whether a helper is there to take them. `finish` must follow."""
        self._start(times)
        wanted = min(times * self._work // WORK_WORTH_A_HELPER, self._most_helpers)
        if not wanted:
            return False
        _latest_wish[0], present = self._address, self._table[PRESENT]
        if present < wanted:
            for inbox in _helper_inboxes(wanted):
                if inbox.empty():
                    inbox.put(self)
        return bool(present)

    def finish(self) -> None:
        """Take the tickets that are left, and wait for the helpers'."""
        self._run(CALLER)


_inboxes: list[queue.SimpleQueue[NativeRun]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_inboxes.clear)


def _helper_inboxes(count: int) -> list[queue.SimpleQueue[NativeRun]]:
    while len(_inboxes) < count:
        _inboxes.append(queue.SimpleQueue())
        threading.Thread(target=_help, args=(_inboxes[-1], len(_inboxes)), name="argmax-kernels", daemon=True).start()
    return _inboxes[:count]


def _help(inbox: queue.SimpleQueue[NativeRun], number: int) -> None:
    while True:
        program = inbox.get()  # held by name: a helper that comes late may be the last to know it
        program._run(number)
        del program


@functools.cache
def _yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0
