"""The GPU as a `Device`, with its CUDA graphs and its uploads from pinned memory."""

import contextlib
import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import cupy
import numpy as np
from cupy.cuda import nvrtc
from numpy.typing import DTypeLike

from argmax.engine.arrays import Array
from argmax.engine.cuda import backend
from argmax.engine.cuda.blas import Blas, library_version
from argmax.engine.cuda.cudnn.binding import Cudnn
from argmax.engine.cuda.cudnn.choices import CudnnChoices
from argmax.engine.cuda.cupy_types import CudaStream, CupyArray
from argmax.engine.cuda.planning.commands import CudnnAlgorithm, CudnnProblem
from argmax.engine.cuda.planning.cudnn_commands import ChooseAlgorithm
from argmax.engine.cuda.recording import exclusively, release_with
from argmax.engine.cuda.streams import Streams
from argmax.engine.devices import Mirror
from argmax.engine.graph_device import GraphDevice
from argmax.engine.not_compilable import NotCompilableError, failures_as_reasons
from argmax.engine.plan.operations import LoadedPlan, Operation
from argmax.engine.plan.rounding import is_in_tf32
from argmax.errors import NoRoomError, format_bytes

T = TypeVar("T")
AMPERE_CAPABILITY = 80  # the compute capability of the first cards that multiply bfloat16 in hardware
RECORDING_ATTEMPTS = 3  # code that is not ours can spoil a recording from another thread, by waiting for the card


class Gpu(GraphDevice):
    """One NVIDIA card, driven through CuPy.

    Work goes to the current stream, so it stays in order with a user's own CuPy code. Other streams are used only while
    a CUDA graph is recorded.
    """

    xp = cupy
    skips_zeros = False
    max_repeats = 8  # launches of one graph that follow each other with no other work for the host

    def __init__(self, index: int, tf32: bool = False) -> None:
        super().__init__()
        self.name = f"gpu:{index}" if index else "gpu"
        self.chainer_name = f"@cupy:{index}"
        self._card = cupy.cuda.Device(index)
        self.uses_tf32 = tf32
        with self:
            self._recording_stream = cupy.cuda.Stream(non_blocking=True)
            self._streams = Streams()
        release_with(self, (self._recording_stream, self._streams))
        self._blas = Blas(self._streams)
        self._cudnn = Cudnn(self._streams)
        self.kernel_choices: CudnnChoices = CudnnChoices(self._cudnn, self._model(), _library_versions())

    def __enter__(self) -> "Gpu":
        super().__enter__()
        self._card.__enter__()
        return self

    def __exit__(self, kind: object = None, error: object = None, trace: object = None) -> None:
        self._card.__exit__(kind, error, trace)
        super().__exit__()
        if isinstance(error, cupy.cuda.memory.OutOfMemoryError):
            free, total = self._card.mem_info
            raise NoRoomError(
                f"{self.name} ran out of memory, with {format_bytes(free)} of {format_bytes(total)} free: {error} Set "
                "replay.device to cpu, or lower replay.capacity or agent.batch_size. If those are small, free the "
                "card of other programs and agents, or raise any CUPY_GPU_MEMORY_LIMIT: each agent takes 128 MiB for "
                "cuBLAS, but none with engine: eager."
            ) from error

    def describe(self) -> str:
        """A line that gives the card's name, its compute capability and the size of its memory."""
        return f"{self._model()}, {format_bytes(self._card.mem_info[1])}"

    def _model(self) -> str:
        name = cupy.cuda.runtime.getDeviceProperties(self._card.id)["name"].decode()
        return f"{name}, sm_{self._card.compute_capability}"

    def fingerprint(self) -> str:
        return f"{self.describe()}, {cupy.cuda.runtime.deviceGetPCIBusId(self._card.id)}, {_library_versions()}"

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        array: Array = cupy.zeros(shape, dtype)
        return array

    def load(self, operations: Sequence[Operation]) -> LoadedPlan:
        return self._load(operations, self._choose)

    def _choose(self, problem: CudnnProblem) -> CudnnAlgorithm | None:
        if self.uses_tf32 and problem.rounding == "float32":  # such a plan runs only to be checked
            return None
        return self.kernel_choices.choose(problem, self._record_alone)

    def _record_alone(self, op: Operation, algorithm: CudnnAlgorithm | None) -> Callable[[], None]:
        return self.capture(self._load([op], lambda _: algorithm))

    def _load(self, operations: Sequence[Operation], choose: ChooseAlgorithm) -> LoadedPlan:
        blas = self._blas.in_tf32() if any(map(is_in_tf32, operations)) else self._blas  # all are marked, or none
        return backend.load(operations, blas, self._cudnn, choose, self._streams)

    def free_memory(self) -> int:
        with self:
            return int(self._card.mem_info[0] + cupy.get_default_memory_pool().free_bytes())

    def mirror(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Mirror:
        return PinnedMirror(self.zeros(shape, dtype))

    def has_bf16(self) -> bool:
        return int(self._card.compute_capability) >= AMPERE_CAPABILITY

    def capture(self, work: Callable[[], T]) -> Callable[[], T]:
        work()  # compiling a kernel, and allocating what lasts, cannot be recorded
        for _ in range(RECORDING_ATTEMPTS - 1):
            with contextlib.suppress(NotCompilableError):
                return CudaGraph(work, self._recording_stream)
        return CudaGraph(work, self._recording_stream)

    def synchronize(self) -> None:
        with self:  # only our own stream: waiting for the whole card would spoil another thread's recording
            cupy.cuda.get_current_stream().synchronize()


def _library_versions() -> str:
    runtime = cupy.cuda.runtime
    versions = (runtime.driverGetVersion(), runtime.runtimeGetVersion(), nvrtc.getVersion(), library_version())
    return f"CuPy {cupy.__version__}, {versions}"


@dataclass
class _GraphResources:
    """What a graph holds of the card, and may not give back while another is being recorded."""

    pool: cupy.cuda.MemoryPool
    graph: Any = None


class CudaGraph(Generic[T]):
    """A function's GPU work, recorded as a CUDA graph. Calling the graph replays the work.

    Its temporaries come from a private memory pool, or CuPy would hand them on to later arrays.
    """

    def __init__(self, work: Callable[[], T], stream: CudaStream) -> None:
        self._work = work  # it owns memory that the graph uses
        resources = _GraphResources(cupy.cuda.MemoryPool())
        release_with(self, resources)
        self._resources = weakref.proxy(resources)
        del resources  # or a failure's traceback would be the last to hold them
        refusals = failures_as_reasons("it does something that a CUDA graph cannot record")
        with refusals, exclusively(), stream, cupy.cuda.using_allocator(self._resources.pool.malloc):
            stream.begin_capture()
            try:
                self._result = work()
                self._resources.graph = stream.end_capture()
            except BaseException:
                with contextlib.suppress(RuntimeError):  # the failure may have ended the capture already
                    stream.end_capture()
                raise

    def __call__(self) -> T:
        self._resources.graph.launch()
        return self._result


class PinnedBuffer:
    """A page-locked array on the host, from which the GPU copies asynchronously.

    The array may not be written until the last copy is done, so take it from `writable` each time.
    """

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        size = math.prod(shape)
        memory = cupy.cuda.alloc_pinned_memory(size * np.dtype(dtype).itemsize)
        self._array = np.frombuffer(memory, dtype, size).reshape(shape)
        self._array[...] = 0
        self._copied = cupy.cuda.Event(disable_timing=True)
        self._is_busy = False

    def writable(self) -> np.ndarray:
        """Wait until the GPU has finished its last copy from the buffer, and return the buffer's array."""
        if self._is_busy and not self._copied.done:
            self._copied.synchronize()
        self._is_busy = False
        return self._array

    def send(self, target: Array) -> None:
        """Start to fill a dense array on the GPU with the buffer's first bytes, without waiting for the copy."""
        cast(CupyArray, target).data.copy_from_host_async(self._array.ctypes.data, target.nbytes)
        self._copied.record()
        self._is_busy = True


class PinnedMirror(Mirror):
    """An array on the GPU with a twin in pinned host memory, which is uploaded asynchronously."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self._buffer = PinnedBuffer(array.shape, array.dtype)

    def host(self) -> np.ndarray:
        return self._buffer.writable()

    def upload(self, length: int | None = None) -> None:
        self._buffer.send(self.array[:length])
