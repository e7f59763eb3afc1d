"""The CPU and the GPU behind one interface."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from argmax.engine.arrays import Array
from argmax.engine.cpu import backend
from argmax.engine.cpu.memory import free_memory
from argmax.engine.cpu.processor import available_cores, processor
from argmax.engine.cpu.relay import native_relay
from argmax.engine.cpu.runner import NativeRun
from argmax.engine.forking import ForkSafeLock
from argmax.engine.plan.operations import LoadedPlan, Operation, in_turn

T = TypeVar("T")


class Mirror:
    """An array on the device, with a host buffer through which it is filled. On the CPU the two are one array."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self._host = array

    def host(self) -> np.ndarray:
        """The host buffer, ready to be written."""
        return self._host

    def upload(self, length: int | None = None) -> None:
        """Start copying the host buffer, or its first `length` rows, to the device, and return without waiting."""


class Joined(NamedTuple):
    """Plans that run in one call, and a plan that follows them. Hold the device's `lock` across both functions.

    Attributes:
        begin: Waits for any work in the background, and runs the plans. It may also begin the runs that follow.
        go_on: Must come next if the plans asked for more than 0 runs. It takes their number, and whether they may be
            left to go on in the background.
    """

    begin: Callable[[], None]
    go_on: Callable[[int, bool], None]


class Device(ABC):
    """A CPU or a GPU, which allocates arrays and runs plans (the compiled lists of operations of traced functions).

    Work on a device's arrays happens inside `with device:`. Each agent has its own `Device`, and only one thread at a
    time is inside it, since compiled code has one set of buffers.

    Attributes:
        name: The device's name in a config, such as `cpu` or `gpu:1`.
        chainer_name: The device's name for Chainer's `to_device`.
        xp: The array module: `numpy` or `cupy`.
        has_graphs: Whether the device can record work as a CUDA graph.
        skips_zeros: Whether its matrix products skip inputs that are zero.
        max_repeats: The most repeats of a plan that are worth joining into one call.
        reserved_bytes: The memory that an update will need once it is compiled, which a replay must leave free.
        lock: What `with device` holds. Taking it alone waits for no work in the background.
        borrower: While compiled code keeps some of its owner's state in arrays, the function that hands that back.
    """

    name: str
    chainer_name: str
    xp: ModuleType
    has_graphs: bool
    skips_zeros: bool
    max_repeats: int

    def __init__(self) -> None:
        self.lock = ForkSafeLock(self.synchronize, guards_cuda=self.has_graphs)
        self.reserved_bytes = 0
        self.borrower: Callable[[], None] | None = None

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        """A new array of zeros on the device."""

    @abstractmethod
    def load(self, operations: Sequence[Operation]) -> LoadedPlan:
        """Compile a list of operations into kernels, allocate their buffers, and return a function that runs them."""

    @abstractmethod
    def free_memory(self) -> int:
        """How many bytes of the device's memory are still available."""

    @abstractmethod
    def mirror(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Mirror:
        """A new array of zeros on the device, with a host buffer through which to fill it."""

    @abstractmethod
    def has_bf16(self) -> bool:
        """Whether the device's hardware multiplies bfloat16 faster than float32."""

    def capture(self, work: Callable[[], T]) -> Callable[[], T]:
        """Record `work` as a CUDA graph, and return a function that replays it. A CPU returns `work` itself.

        Recording first runs `work` once, for real. Each replay then returns the same arrays, with new values. Raises
        NotCompilableError if `work` cannot be recorded.
        """
        return work

    def start(self, run: LoadedPlan, times: int) -> None:
        """Start `run(times)`, which may go on in the background until the device is next entered, as on a GPU."""
        run(times)

    def join(self, plans: Sequence[LoadedPlan], then: LoadedPlan | None, times: np.ndarray) -> Joined:
        """Make one call of several plans, after which the plan `then` is to run as often as they write into `times`.

        This runs `plans` for real, if the device must do so to record them.
        """
        run = self.capture(in_turn(plans))

        def begin() -> None:
            with self:
                run()

        def go_on(count: int, in_background: bool) -> None:
            assert then
            with self:
                if in_background:
                    self.start(then, count)
                else:
                    then(count)

        return Joined(begin, go_on)

    def recall(self) -> None:
        """Have compiled code hand back any state that it keeps in arrays. Call this before using such state."""
        if self.borrower is not None:
            with self:
                if (hand_back := self.borrower) is not None:  # unless another thread came first
                    hand_back()

    def synchronize(self) -> None:  # noqa: B027
        """Wait for all the work that has been started on the device."""

    def __enter__(self) -> Device:
        self.lock.acquire()
        return self

    def __exit__(self, *exception: Any) -> None:
        self.lock.release()


class Cpu(Device):
    """The CPU as a `Device`. Its kernels run on `threads` threads, by default one for each available core."""

    name = "cpu"
    chainer_name = "@numpy"
    xp = np
    has_graphs = False
    skips_zeros = True
    max_repeats = 64  # so that Ctrl-C is heard within about a second

    def __init__(self, threads: int | None = None) -> None:
        super().__init__()
        self.threads = threads or available_cores()
        self._background_run: NativeRun | None = None

    def __enter__(self) -> Cpu:
        self.lock.acquire()
        if self._background_run:
            self.synchronize()
        return self

    def start(self, run: LoadedPlan, times: int) -> None:
        if not isinstance(run, NativeRun):
            run(times)
            return
        self._background_run = run
        if not run.start(times):
            self.synchronize()

    def join(self, plans: Sequence[LoadedPlan], then: LoadedPlan | None, times: np.ndarray) -> Joined:
        # Only Python can wake a helper thread, and a plan that is worth one takes far longer than a call does.
        small = [plan for plan in plans if isinstance(plan, NativeRun) and not plan.helpers_wanted(1)]
        if len(small) < len(plans) or not isinstance(then, NativeRun | None):
            return super().join(plans, then, times)
        relay = native_relay(small, then, times)

        def begin() -> None:
            if self._background_run is not then:
                self.synchronize()
                self._background_run = then  # from before it begins, so that Ctrl-C never leaves half an update
            relay()

        def go_on(count: int, in_background: bool) -> None:
            assert then
            if not (then.call_helpers(then.helpers_wanted(count, in_background)) and in_background):
                then.finish()

        return Joined(begin, go_on)

    def synchronize(self) -> None:
        with self.lock:
            if self._background_run:
                self._background_run.finish()
                self._background_run = None

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        return backend.aligned_zeros(int(np.prod(shape)), np.dtype(dtype)).reshape(shape)

    def load(self, operations: Sequence[Operation]) -> LoadedPlan:
        return backend.load(operations, self.threads)

    def free_memory(self) -> int:
        return free_memory()

    def mirror(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Mirror:
        return Mirror(self.zeros(shape, dtype))

    def has_bf16(self) -> bool:
        return processor().has_bf16
