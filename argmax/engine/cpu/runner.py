"""Runs a schedule on several threads, with no Python between its kernels.

A ticket stands for one task of one chain, and a round for one run of the whole schedule. Threads claim numbered tickets
from a shared counter. The calling thread claims them too and never waits for a helper thread to arrive, so a helper
that is slow to wake, or is sharing its core with an emulator, costs nothing. After a long program helpers sleep. After
a short one they spin for a moment, since waking them would take as long as running it.

A schedule that is too small to share is *solo*: the first thread to come claims all its tickets, so that its data stays
in one core's cache.

The tickets' numbers run from minus the count of tickets in all the rounds up to 0. So a helper that comes late needs to
know nothing of the call that it joins, or that has ended.
"""

import ctypes
import functools
import os
import queue
import sys
import threading
import weakref
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from argmax.engine.cpu.jit import function_address
from argmax.engine.cpu.kernels.codegen import I8, I32, I64, KERNEL_TYPE, Emitter, IRValue
from argmax.engine.cpu.processor import Processor
from argmax.engine.cpu.schedule import Stage
from argmax.engine.plan.views import Buffer, View

# A program is one int64 array: a header, a row for each ticket of a round, and the kernel calls. These are the
# positions in the header. The last three are counters that threads share, so each has a cache line to itself.
TICKETS = 0  # how many tickets a round has
YIELD = 1  # the address of the system's function that yields the core
SPIN_LIMIT = 2  # how often a helper looks for new tickets before it leaves
LATEST_REQUEST = 3  # the address of `_latest_request`
MAX_OPERANDS = 4  # the most operands that any call has
IS_SOLO = 5  # whether one thread claims all the tickets at once
NEXT_TICKET = 8  # the number of the next ticket to claim
FINISHED = 16  # the first ticket's number, plus the count of finished tickets
PRESENT = 24  # how many helpers are in the program
HEADER = 32  # the header's length
TICKET_FIELDS = 4  # a ticket's row: its stage's first ticket, its task, and where its calls begin and end

CALLER = 0  # the calling thread's number; helpers count from 1
WORK_WORTH_A_HELPER = 150_000  # elements of a map: about as long as it takes to wake a thread
WORK_WORTH_HANDING_OVER = 20_000  # to a helper that is spinning, while the caller does something else
SHORT_WORK = 4_000_000  # elements of a map, or about a millisecond: helpers spin after a program of no more than this
SPINS = 2000  # looks for new tickets, which take about a millisecond too
# Bits of x86's MXCSR register. Denormals take x86 a hundred times longer, and optimizer state is full of them.
FLUSH_DENORMALS = 0x8040
_OPEN_GATE = np.ones(1, np.float32)  # the gate of a launch that always runs
_latest_request = np.zeros(1, np.int64)  # the address of the program that last asked for helpers: they spin in no other


@dataclass(frozen=True)
class StartKernel:
    """The native function that lets threads start claiming a schedule's tasks. Its `task` is how often to run them."""

    def emit(self, code: Emitter, cpu: Processor) -> None:
        b = code.builder
        program = code.function.args[0]
        first = b.neg(b.mul(code.task.value, b.load(code.at(program, TICKETS))))
        for counter in (FINISHED, NEXT_TICKET):  # in this order, for a helper that is only now arriving
            b.store_atomic(first, code.at(program, counter), "seq_cst", 8)


@dataclass(frozen=True)
class RunnerKernel:
    """The native loop in which a thread claims and runs tickets (numbered tasks of a schedule) until none is left.

    Its `task` argument is the thread's number. The calling thread also waits until every ticket is finished.
    """

    def emit(self, code: Emitter, cpu: Processor) -> None:
        b = code.builder
        program = code.function.args[0]
        next_ticket = code.at(program, NEXT_TICKET)
        finished = code.at(program, FINISHED)
        tickets = b.load(code.at(program, TICKETS))
        is_caller = b.icmp_signed("==", code.task.value, I64(CALLER))
        operands = b.alloca(I64, b.load(code.at(program, MAX_OPERANDS)))
        if cpu.is_x86:
            saved = code.variable(I32(0))
            changed = code.variable(I32(0))
            code.call("llvm.x86.sse.stmxcsr", ir.VoidType(), b.bitcast(saved, I8.as_pointer()))
            b.store(b.or_(b.load(saved), I32(FLUSH_DENORMALS)), changed)
            code.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), b.bitcast(changed, I8.as_pointer()))
        helpers = b.zext(b.not_(is_caller), I64)
        b.atomic_rmw("add", code.at(program, PRESENT), helpers, "seq_cst")

        is_solo = b.icmp_signed("!=", b.load(code.at(program, IS_SOLO)), I64(0))
        held = code.variable(I64(0))  # the ticket that the thread has claimed
        claim, look, work, call, idle = (b.append_basic_block() for _ in range(5))
        b.branch(claim)
        b.position_at_end(claim)
        with b.if_else(is_solo) as (solo, shared):
            with solo:
                b.store(b.atomic_rmw("xchg", next_ticket, I64(0), "seq_cst"), held)
            with shared:
                b.store(b.atomic_rmw("add", next_ticket, I64(1), "seq_cst"), held)
        b.branch(look)
        b.position_at_end(look)
        ticket = b.load(held)
        b.cbranch(b.icmp_signed("<", ticket, I64(0)), work, idle)

        b.position_at_end(work)
        place = b.sub(b.sub(tickets, I64(1)), b.urem(b.not_(ticket), tickets))  # the ticket's position in its round
        row = b.gep(code.at(program, HEADER), [b.mul(place, I64(TICKET_FIELDS))])
        stage_start, task, first_call, end = (b.load(code.at(row, field)) for field in range(TICKET_FIELDS))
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
        b.store(b.add(ticket, I64(1)), held)
        b.cbranch(is_solo, look, claim)

        b.position_at_end(idle)
        self._spin_for_tickets(code, program, b.mul(helpers, b.load(code.at(program, SPIN_LIMIT))), claim)
        b.atomic_rmw("sub", code.at(program, PRESENT), helpers, "seq_cst")
        with b.if_then(is_caller):
            self._wait(code, program, I64(0))
        if cpu.is_x86:
            code.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), b.bitcast(saved, I8.as_pointer()))

    @staticmethod
    def _find_operands(code: Emitter, entry: IRValue, task: IRValue, operands: IRValue) -> None:
        """Emit the loop that fills the array `operands` with the addresses for the kernel call at `entry`.

        The call lists each operand as an address and the bytes in a task's part, or 0 if it is not scratch (a temporary
        of which each thread reuses one part). A scratch operand's address is shifted so that the task lands in the
        thread's part.
        """
        b = code.builder
        number = code.variable(I64(0))
        body = b.append_basic_block()
        after = b.append_basic_block()
        b.branch(body)
        b.position_at_end(body)
        at = b.add(b.shl(b.load(number), I64(1)), I64(3))
        address = b.load(code.at(b.gep(entry, [at]), 0))
        part = b.load(code.at(b.gep(entry, [at]), 1))
        b.store(b.add(address, b.mul(b.sub(code.task.value, task), part)), b.gep(operands, [b.load(number)]))
        b.store(b.add(b.load(number), I64(1)), number)
        b.cbranch(b.icmp_signed("<", b.add(at, I64(2)), b.load(entry)), body, after)
        b.position_at_end(after)

    @staticmethod
    def _spin_for_tickets(code: Emitter, program: IRValue, looks: IRValue, claim: IRValue) -> None:
        """Emit the loop that polls up to `looks` times for unclaimed tasks, and jumps to the block `claim` if any come.

        The loop ends early once another program has asked for the helpers.
        """
        b = code.builder
        left = code.variable(looks)
        test, look, leave = (b.append_basic_block() for _ in range(3))
        b.branch(test)
        b.position_at_end(test)
        latest = b.load_atomic(b.inttoptr(b.load(code.at(program, LATEST_REQUEST)), I64.as_pointer()), "monotonic", 8)
        is_wanted = b.icmp_signed("==", latest, b.ptrtoint(program, I64))
        b.cbranch(b.and_(is_wanted, b.icmp_signed(">", b.load(left), I64(0))), look, leave)
        b.position_at_end(look)
        _yield_core(code, program)
        b.store(b.sub(b.load(left), I64(1)), left)
        b.cbranch(b.icmp_signed("<", b.load_atomic(code.at(program, NEXT_TICKET), "monotonic", 8), I64(0)), claim, test)
        b.position_at_end(leave)

    @staticmethod
    def _wait(code: Emitter, program: IRValue, count: IRValue) -> None:
        """Emit the loop that yields the core to other threads until the tasks numbered below `count` are finished."""
        b = code.builder
        test, pause, ready = (b.append_basic_block() for _ in range(3))
        b.branch(test)
        b.position_at_end(test)
        b.cbranch(b.icmp_signed("<", b.load_atomic(code.at(program, FINISHED), "acquire", 8), count), pause, ready)
        b.position_at_end(pause)
        _yield_core(code, program)
        b.branch(test)
        b.position_at_end(ready)


def _yield_core(code: Emitter, program: IRValue) -> None:
    b = code.builder
    b.call(b.inttoptr(b.load(code.at(program, YIELD)), ir.FunctionType(I32, []).as_pointer()), [])


class NativeRun:
    """A compiled schedule of kernel launches. Calling it runs all the stages, `times` times over, in one native call.

    Args:
        stages: The schedule.
        address: Gives the address of a view's first element.
        scratch: The buffers of which each thread reuses one part, as `scratch_buffers` finds them.
        threads: The most threads that may work on it, the caller's included.

    Attributes:
        address: Where the schedule's table lies, which is the first argument of `StartKernel` and `RunnerKernel`.
        run_on_thread: Claims and runs the kernels' tasks, without the GIL, given the number of the thread that calls
            it.
    """

    def __init__(
        self, stages: Sequence[Stage], address: Callable[[View], int], scratch: Container[Buffer], threads: int
    ) -> None:
        count = sum(chain[0].tasks for stage in stages for chain in stage)
        tickets: list[int] = []
        calls: list[int] = []
        for stage in stages:
            stage_start = len(tickets) // TICKET_FIELDS
            for chain in stage:
                first_call = HEADER + TICKET_FIELDS * count + len(calls)
                for launch in chain:
                    gate = address(launch.gate) if launch.gate else _OPEN_GATE.ctypes.data
                    calls += [3 + 2 * len(launch.views), function_address(launch.kernel), gate]
                    for view in launch.views:
                        part_bytes = view.strides[0] * view.buffer.dtype.itemsize if view.buffer in scratch else 0
                        calls += [address(view), part_bytes]
                for task in range(chain[0].tasks):
                    tickets += [stage_start, task, first_call, HEADER + TICKET_FIELDS * count + len(calls)]
        self._table = np.array([0] * HEADER + tickets + calls, np.int64)
        self.address = self._table.ctypes.data
        self._header = self._table.data  # which Python reads faster
        self.stages = stages  # keeps the buffers alive, since the table has only their addresses
        launches = [launch for stage in stages for chain in stage for launch in chain]
        self._work = sum(launch.work for launch in launches)
        self._max_helpers = min(threads - 1, count - 1)
        self._has_helpers = threads > 1
        self._is_solo = self._work < WORK_WORTH_A_HELPER
        self._table[IS_SOLO] = self._is_solo
        self._table[TICKETS] = count
        self._table[YIELD] = _yield_address()
        self._table[SPIN_LIMIT] = SPINS if self._work <= SHORT_WORK else 0
        self._table[LATEST_REQUEST] = _latest_request.ctypes.data
        self._table[MAX_OPERANDS] = max((len(launch.views) for launch in launches), default=0)
        holding_gil = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        releasing_gil = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        self._start = functools.partial(holding_gil(function_address(StartKernel())), self.address)
        self.run_on_thread = functools.partial(releasing_gil(function_address(RunnerKernel())), self.address)
        _runs.add(self)

    def __call__(self, times: int = 1) -> None:
        try:
            self._start(times)
            self.call_helpers(self.helpers_wanted(times))
        finally:  # so that Ctrl-C never leaves half an update
            self.run_on_thread(CALLER)

    def start(self, times: int) -> bool:
        """Begin `times` runs of the schedule without waiting for them, and wake helper threads if the work is worth it.

        `finish` must follow. The result tells whether a helper was wanted and is already there to take the work.
        """
        self._start(times)
        return self.call_helpers(self.helpers_wanted(times, in_background=True))

    def helpers_wanted(self, times: int, in_background: bool = False) -> int:
        """How many helper threads `times` runs are worth. A solo schedule is worth one only `in_background`."""
        if self._is_solo:
            return int(in_background and times * self._work >= WORK_WORTH_HANDING_OVER and self._has_helpers)
        return min(times * self._work // WORK_WORTH_A_HELPER, self._max_helpers)

    def call_helpers(self, wanted: int) -> bool:
        """Wake so many helper threads for the runs that have begun, and tell whether one is already there."""
        if not wanted:
            return False
        if _latest_request.data[0] != self.address:  # a write takes the cache line from the helpers that spin on it
            _latest_request[0] = self.address
        present = self._header[PRESENT]
        if present < wanted:
            for inbox in helper_inboxes(wanted):
                if inbox.empty():
                    inbox.put(self)
        return bool(present)

    def finish(self) -> None:
        """Complete the runs that `start` began: do the unclaimed tasks on this thread, and wait for the helpers'."""
        self.run_on_thread(CALLER)

    def forget_helpers(self) -> None:
        """Note that no helper thread is working on this schedule, as is so in a forked child."""
        self._table[PRESENT] = 0


_inboxes: list[queue.SimpleQueue[NativeRun]] = []
_runs: weakref.WeakSet[NativeRun] = weakref.WeakSet()


def _forget_helpers() -> None:
    """Have a forked child start helper threads of its own, since it has none of its parent's."""
    _inboxes.clear()
    for run in _runs:
        run.forget_helpers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)


def helper_inboxes(count: int) -> list[queue.SimpleQueue[NativeRun]]:
    """The queues on which the first `count` helper threads wait for work. Missing threads are started."""
    while len(_inboxes) < count:
        _inboxes.append(queue.SimpleQueue())
        threading.Thread(
            target=_helper_loop, args=(_inboxes[-1], len(_inboxes)), name="argmax-kernels", daemon=True
        ).start()
    return _inboxes[:count]


def _helper_loop(inbox: queue.SimpleQueue[NativeRun], number: int) -> None:
    while True:
        program = inbox.get()  # the name keeps it alive: a helper that comes late may hold the last reference
        program.run_on_thread(number)
        del program


@functools.cache
def _yield_address() -> int:
    """The address of the system's function that gives the core to another thread."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0
