"""Matrix products, on a cuBLAS handle of our own: CuPy refuses to call its own while a graph is being recorded."""

import copy
import ctypes
import functools
import weakref
from typing import Any, NamedTuple

import cupy

from argmax.engine.cuda.cupy_types import CupyArray
from argmax.engine.cuda.libraries import load_library
from argmax.engine.cuda.recording import exclusively, release_with
from argmax.engine.cuda.streams import Streams

NO_TRANSPOSE = 0  # CUBLAS_OP_N
TRANSPOSE = 1  # CUBLAS_OP_T
DEFAULT_MATH = 0  # CUBLAS_DEFAULT_MATH
TF32_MATH = 3  # CUBLAS_TF32_TENSOR_OP_MATH
FLOAT32 = 0  # CUDA_R_32F
IN_BF16 = 75  # CUBLAS_COMPUTE_32F_FAST_16BF
DEFAULT_ALGORITHM = -1  # CUBLAS_GEMM_DEFAULT
# For each stream, since products that run side by side cannot share a workspace. cuBLAS advises this for Hopper.
WORKSPACE_BYTES = 32 * 2**20

_POINTER = ctypes.c_void_p
_INT = ctypes.c_int
_STACK = [_POINTER, _INT, ctypes.c_longlong]  # an address, a leading dimension, and the stride between matrices
SIGNATURES: dict[str, list[Any]] = {
    "cublasCreate_v2": [_POINTER],
    "cublasDestroy_v2": [_POINTER],
    "cublasGetProperty": [_INT, _POINTER],
    "cublasSetMathMode": [_POINTER, _INT],
    "cublasSetStream_v2": [_POINTER, _POINTER],
    "cublasSetWorkspace_v2": [_POINTER, _POINTER, ctypes.c_size_t],
    "cublasSgemm_v2": [_POINTER, *[_INT] * 5, _POINTER, _POINTER, _INT, _POINTER, _INT, _POINTER, _POINTER, _INT],
    "cublasGemmEx": [_POINTER, *[_INT] * 5, _POINTER, *[_POINTER, _INT, _INT] * 2, _POINTER, _POINTER, *[_INT] * 4],
    "cublasSgemmStridedBatched": [_POINTER, *[_INT] * 5, _POINTER, *_STACK, *_STACK, _POINTER, *_STACK, _INT],
}
_ONE = ctypes.c_float(1)
_ZERO = ctypes.c_float(0)


@functools.cache
def library() -> ctypes.CDLL:
    """The cuBLAS shared library, loaded once, with the argument types of the functions in `SIGNATURES` declared."""
    return load_library("cublas", SIGNATURES)


def library_version() -> tuple[int, ...]:
    """The major version, the minor version and the patch level of the cuBLAS that is loaded."""
    parts = [ctypes.c_int() for _ in range(3)]
    for kind, part in enumerate(parts):  # MAJOR_VERSION, MINOR_VERSION and PATCH_LEVEL
        _call("cublasGetProperty", kind, ctypes.addressof(part))
    return tuple(part.value for part in parts)


def _call(name: str, *arguments: Any) -> None:
    status = getattr(library(), name)(*arguments)
    if status:
        raise RuntimeError(f"{name} failed with cuBLAS status {status}")


def _transpose_and_leading_dimension(matrix: CupyArray) -> tuple[int, int]:
    """The two arguments that make cuBLAS read a dense matrix, which lies by rows or by columns, as its transpose."""
    rows, columns = matrix.shape
    return (NO_TRANSPOSE, columns) if matrix.flags.c_contiguous else (TRANSPOSE, rows)


class MatrixStack(NamedTuple):
    """A stack of matrices that is a factor of `Blas.stacked_gemm`, with its layout. Strides count elements."""

    array: CupyArray
    is_by_rows: bool  # whether each row is dense; otherwise each column is
    leading_dimension: int  # the stride from one dense row or column to the next
    matrix_stride: int  # from one matrix to the next


class _Handle:
    """A cuBLAS handle for the card that is current, which is destroyed with this object."""

    def __init__(self) -> None:
        handle = ctypes.c_void_p()
        with exclusively():  # making a handle may wait for the whole card
            _call("cublasCreate_v2", ctypes.addressof(handle))
        weakref.finalize(self, library().cublasDestroy_v2, handle.value).atexit = False
        self.address = handle.value


class _Session:
    """A cuBLAS handle with its workspaces and its present settings. The handle is made at the first product."""

    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._math_mode = DEFAULT_MATH
        self._bound_stream: int | None = None  # the address of the stream that the handle is set to

    @functools.cached_property
    def _handle(self) -> int | None:
        # Without a workspace, cuBLAS would allocate memory in each graph.
        self._workspaces = cupy.empty((self._streams.count, WORKSPACE_BYTES), cupy.uint8)
        handle = _Handle()
        release_with(self, handle)
        return handle.address

    def handle_for(self, math_mode: int) -> int | None:
        """The cuBLAS handle, set to `math_mode`, to CuPy's current stream and to that stream's workspace."""
        handle = self._handle
        stream = cupy.cuda.get_current_stream().ptr
        if stream != self._bound_stream:  # in this order, because setting the stream forgets the workspace
            _call("cublasSetStream_v2", handle, stream)
            _call("cublasSetWorkspace_v2", handle, self._workspaces[self._streams.current].data.ptr, WORKSPACE_BYTES)
            self._bound_stream = stream
        if math_mode != self._math_mode:
            _call("cublasSetMathMode", handle, math_mode)
            self._math_mode = math_mode
        return handle


class Blas:
    """Multiplies matrices through a cuBLAS handle, which is made for the card that is current at the first product."""

    def __init__(self, streams: Streams) -> None:
        self._session = _Session(streams)
        self._math_mode = DEFAULT_MATH

    def in_tf32(self) -> "Blas":
        """A twin that shares the handle, and lets cuBLAS round the factors of its products to TF32."""
        twin = copy.copy(self)
        twin._math_mode = TF32_MATH  # noqa: SLF001 (of this very class)
        return twin

    def gemm(self, a: CupyArray, b: CupyArray, out: CupyArray, in_bf16: bool = False) -> None:
        """Compute `out = a @ b` in float32, on the current stream. `in_bf16` lets cuBLAS round the factors.

        All three are dense: `out` by rows, and `a` and `b` by rows or by columns.
        """
        handle = self._session.handle_for(self._math_mode)
        # cuBLAS reads by columns, so to it a matrix that is dense by rows is its own transpose: outᵀ = bᵀ aᵀ.
        m, k = a.shape
        n = b.shape[1]
        b_transpose, ldb = _transpose_and_leading_dimension(b)
        a_transpose, lda = _transpose_and_leading_dimension(a)
        first = (handle, b_transpose, a_transpose, n, m, k, ctypes.addressof(_ONE))
        zero = ctypes.addressof(_ZERO)
        if not in_bf16:
            _call("cublasSgemm_v2", *first, b.data.ptr, ldb, a.data.ptr, lda, zero, out.data.ptr, n)
            return
        factors = (b.data.ptr, FLOAT32, ldb, a.data.ptr, FLOAT32, lda)
        _call("cublasGemmEx", *first, *factors, zero, out.data.ptr, FLOAT32, n, IN_BF16, DEFAULT_ALGORITHM)

    def stacked_gemm(self, a: MatrixStack, b: MatrixStack, out: CupyArray) -> None:
        """Compute `out[s] = a[s] @ b[s]` for each matrix of the stacks, in one call to cuBLAS. `out` is dense."""
        count, m, k = a.array.shape
        n = out.shape[2]
        transposes = [NO_TRANSPOSE if stack.is_by_rows else TRANSPOSE for stack in (b, a)]
        b_arguments = (b.array.data.ptr, b.leading_dimension, b.matrix_stride)
        a_arguments = (a.array.data.ptr, a.leading_dimension, a.matrix_stride)
        out_arguments = (out.data.ptr, n, m * n)
        first = (self._session.handle_for(self._math_mode), *transposes, n, m, k, ctypes.addressof(_ONE))
        zero = ctypes.addressof(_ZERO)
        _call("cublasSgemmStridedBatched", *first, *b_arguments, *a_arguments, zero, *out_arguments, count)
