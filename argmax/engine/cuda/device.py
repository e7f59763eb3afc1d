"""The GPU as a `Device`."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import cupy
import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.cuda import backend
from argmax.engine.cuda.blas import Blas
from argmax.engine.cuda.streams import Streams
from argmax.engine.devices import Device, Mirror
from argmax.engine.not_compilable import failures_as_reasons
from argmax.engine.plan.operations import Operation, Run
from argmax.errors import NoRoomError, format_bytes

T = TypeVar("T")
AMPERE = 80  # its compute capability


class Gpu(Device):
    """Work goes to the current stream, so it is in order with a user's own. Only recording uses others."""

    xp = cupy
    has_graphs = True
    skips_zeros = False
    most_at_once = 8  # each number up to this may need a graph of its own

    def __init__(self, index: int, tf32: bool = False) -> None:
        super().__init__()
        self.name, self.chainer_name = f"gpu:{index}" if index else "gpu", f"@cupy:{index}"
        self._card = cupy.cuda.Device(index)
        with self:
            self._recording_stream, self._lanes = cupy.cuda.Stream(non_blocking=True), Streams()
        self._blas = Blas(tf32, self._lanes)

    def __enter__(self) -> "Gpu":
        super().__enter__()
        self._card.__enter__()
        return self

    def __exit__(self, kind: Any = None, error: Any = None, trace: Any = None) -> None:
        self._card.__exit__(kind, error, trace)
        super().__exit__()
        if isinstance(error, cupy.cuda.memory.OutOfMemoryError):
            free, total = self._card.mem_info
            raise NoRoomError(
                f"{self.name} ran out of memory, with {format_bytes(free)} of {format_bytes(total)} free: {error} Set "
                "replay.device to cpu, or lower replay.capacity or agent.batch_size."
            ) from error

    def describe(self) -> str:
        name = cupy.cuda.runtime.getDeviceProperties(self._card.id)["name"].decode()
        return f"{name}, sm_{self._card.compute_capability}, {format_bytes(self._card.mem_info[1])}"

    def zeros(self, shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
        return cupy.zeros(shape, dtype)

    def load(self, operations: Sequence[Operation]) -> Run:
        return backend.load(operations, self._blas, self._lanes)

    def free_memory(self) -> int:
        with self:
            return int(self._card.mem_info[0] + cupy.get_default_memory_pool().free_bytes())

    def mirror(self, shape: tuple[int, ...], dtype: Any = np.float32) -> Mirror:
        return PinnedMirror(self.zeros(shape, dtype))

    def has_bf16(self) -> bool:
        return int(self._card.compute_capability) >= AMPERE

    def capture(self, work: Callable[[], T]) -> Callable[[], T]:
        work()  # compiling a kernel, and allocating what lasts, cannot be recorded
        return Graph(work, self._recording_stream)

    def synchronize(self) -> None:
        self._card.synchronize()


class Graph(Generic[T]):
    """Recorded work. Its temporaries come from a pool of its own, or CuPy would hand them on to later arrays."""

    def __init__(self, work: Callable[[], T], stream: Any) -> None:
        self._work, self._pool = work, cupy.cuda.MemoryPool()  # both own memory that the graph uses
        refusals = failures_as_reasons("it does something that a CUDA graph cannot record")
        with refusals, stream, cupy.cuda.using_allocator(self._pool.malloc):
            stream.begin_capture()
            try:
                self._result = work()
                self._graph = stream.end_capture()
            except BaseException:
                with contextlib.suppress(RuntimeError):  # the failure may have ended it already
                    stream.end_capture()
                raise

    def __call__(self) -> T:
        self._graph.launch()
        return self._result


class PinnedBuffer:
    """Host memory that the GPU reads by itself, later. So it may not be written until the last copy is done."""

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        size = math.prod(shape)
        memory = cupy.cuda.alloc_pinned_memory(size * np.dtype(dtype).itemsize)
        self._array = np.frombuffer(memory, dtype, size).reshape(shape)
        self._array[...] = 0
        self._copied, self._is_busy = cupy.cuda.Event(disable_timing=True), False

    def writable(self) -> np.ndarray:
        if self._is_busy and not self._copied.done:
            self._copied.synchronize()
        self._is_busy = False
        return self._array

    def send(self, target: Array) -> None:
        """Fill a dense array with the buffer's first bytes."""
        target.data.copy_from_host_async(self._array.ctypes.data, target.nbytes)
        self._copied.record()
        self._is_busy = True


class PinnedMirror(Mirror):
    def __init__(self, array: Array) -> None:
        self.array, self._buffer = array, PinnedBuffer(array.shape, array.dtype)

    def host(self) -> np.ndarray:
        return self._buffer.writable()

    def upload(self, length: int | None = None) -> None:
        self._buffer.send(self.array[:length])
