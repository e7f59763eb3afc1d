"""Matrix products, on a cuBLAS handle of our own: CuPy refuses to call its own while a graph is being recorded."""

import ctypes
import functools
import weakref
from typing import Any, NamedTuple

import cupy

from argmax.engine.arrays import Array
from argmax.engine.cuda.streams import Streams

NO_TRANSPOSE, TRANSPOSE = 0, 1  # cublasOperation_t
DEFAULT_MATH, TF32_MATH = 0, 3  # cublasMath_t
FLOAT32, IN_BF16, DEFAULT_ALGORITHM = 0, 75, -1  # cudaDataType, cublasComputeType_t and cublasGemmAlgo_t
WORKSPACE = 8 * 2**20  # bytes for each lane, since products that run side by side cannot share one

_POINTER, _INT = ctypes.c_void_p, ctypes.c_int
_STACK = [_POINTER, _INT, ctypes.c_longlong]
SIGNATURES: dict[str, list[Any]] = {
    "cublasCreate_v2": [_POINTER],
    "cublasDestroy_v2": [_POINTER],
    "cublasSetMathMode": [_POINTER, _INT],
    "cublasSetStream_v2": [_POINTER, _POINTER],
    "cublasSetWorkspace_v2": [_POINTER, _POINTER, ctypes.c_size_t],
    "cublasSgemm_v2": [_POINTER, *[_INT] * 5, _POINTER, _POINTER, _INT, _POINTER, _INT, _POINTER, _POINTER, _INT],
    "cublasGemmEx": [_POINTER, *[_INT] * 5, _POINTER, *[_POINTER, _INT, _INT] * 2, _POINTER, _POINTER, *[_INT] * 4],
    "cublasSgemmStridedBatched": [_POINTER, *[_INT] * 5, _POINTER, *_STACK, *_STACK, _POINTER, *_STACK, _INT],
}
_ONE, _ZERO = ctypes.c_float(1), ctypes.c_float(0)


@functools.cache
def library() -> Any:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    cublas = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    for name, arguments in SIGNATURES.items():
        getattr(cublas, name).argtypes = arguments
    return cublas


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(library(), name)(*arguments):
        raise RuntimeError(f"{name} failed with cuBLAS status {status}")


class Stack(NamedTuple):
    """Matrices that are a factor of `Blas.stacked_gemm`. The steps count elements."""

    array: Array
    is_by_rows: bool  # each row is dense; or else each column is
    line_step: int  # from one of those to the next
    matrix_step: int


class Blas:
    """For the card that is current at its first product."""

    def __init__(self, tf32: bool, lanes: Streams) -> None:
        self._math, self._lanes, self._stream = TF32_MATH if tf32 else DEFAULT_MATH, lanes, None

    @functools.cached_property
    def _handle(self) -> int | None:
        handle = ctypes.c_void_p()
        self._workspaces = cupy.empty((self._lanes.count, WORKSPACE), cupy.uint8)  # or cuBLAS allocates in each graph
        _call("cublasCreate_v2", ctypes.addressof(handle))
        weakref.finalize(self, library().cublasDestroy_v2, handle.value).atexit = False
        _call("cublasSetMathMode", handle.value, self._math)
        return handle.value

    def gemm(self, a: Array, b: Array, out: Array, in_bf16: bool = False) -> None:
        """`out = a @ b` in float32, on the current stream. Each is dense: `out` by rows, the others either way."""
        handle = self._on_current_stream()
        # cuBLAS reads by columns, so to it a matrix that is dense by rows is its own transpose: outᵀ = bᵀ aᵀ.
        (m, k), n = a.shape, b.shape[1]
        b_form, b_step = (NO_TRANSPOSE, n) if b.flags.c_contiguous else (TRANSPOSE, k)
        a_form, a_step = (NO_TRANSPOSE, k) if a.flags.c_contiguous else (TRANSPOSE, m)
        first, zero = (handle, b_form, a_form, n, m, k, ctypes.addressof(_ONE)), ctypes.addressof(_ZERO)
        if not in_bf16:
            _call("cublasSgemm_v2", *first, b.data.ptr, b_step, a.data.ptr, a_step, zero, out.data.ptr, n)
            return
        factors = (b.data.ptr, FLOAT32, b_step, a.data.ptr, FLOAT32, a_step)
        _call("cublasGemmEx", *first, *factors, zero, out.data.ptr, FLOAT32, n, IN_BF16, DEFAULT_ALGORITHM)

    def stacked_gemm(self, a: Stack, b: Stack, out: Array) -> None:
        """`out[s] = a[s] @ b[s]` for each s, in one call. `out` is dense."""
        (count, m, k), n = a.array.shape, out.shape[2]
        forms = [NO_TRANSPOSE if stack.is_by_rows else TRANSPOSE for stack in (b, a)]
        factors = [part for stack in (b, a) for part in (stack.array.data.ptr, stack.line_step, stack.matrix_step)]
        first = (self._on_current_stream(), *forms, n, m, k, ctypes.addressof(_ONE))
        _call("cublasSgemmStridedBatched", *first, *factors, ctypes.addressof(_ZERO), out.data.ptr, n, m * n, count)

    def _on_current_stream(self) -> int | None:
        """The handle, set to that stream."""
        handle, stream = self._handle, cupy.cuda.get_current_stream().ptr
        if stream != self._stream:  # in this order, because setting the stream forgets the workspace
            _call("cublasSetStream_v2", handle, stream)
            _call("cublasSetWorkspace_v2", handle, self._workspaces[self._lanes.current].data.ptr, WORKSPACE)
            self._stream = stream
        return handle
