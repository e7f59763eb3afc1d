"""cuBLAS, in NumPy: both the library that Argmax calls itself, and the calls that CuPy makes."""

import ctypes
import functools
from dataclasses import dataclass

import numpy as np

INVALID_VALUE = 7
TF32_MATH = 3


def _rounded(values, bits):
    """The nearest numbers of so many significant bits, with ties to even."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.rint(fractions * 2**bits) / 2**bits, exponents).astype(values.dtype)


def as_bf16(values):
    return _rounded(values, 8)


def as_tf32(values):
    return _rounded(values, 11)


def _matrix(address, rows, columns, step, dtype):
    """Stored by columns, `step` elements apart."""
    size = np.dtype(dtype).itemsize
    memory = (ctypes.c_char * (size * (step * (columns - 1) + rows))).from_address(address)
    return np.ndarray((rows, columns), dtype, memory, strides=(size, size * step))


def _product(
    transpose_a, transpose_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, dtype=np.float32, rounded=np.asarray
):
    """The work of a gemm, or None if NVIDIA's documentation calls its arguments invalid."""
    if lda < (k if transpose_a else m) or ldb < (n if transpose_b else k) or ldc < m:
        return None
    alpha = _matrix(alpha, 1, 1, 1, dtype).item()
    beta = _matrix(beta, 1, 1, 1, dtype).item()
    a = _matrix(a, k, m, lda, dtype).T if transpose_a else _matrix(a, m, k, lda, dtype)
    b = _matrix(b, n, k, ldb, dtype).T if transpose_b else _matrix(b, k, n, ldb, dtype)
    c = _matrix(c, m, n, ldc, dtype)

    def work():
        with np.errstate(all="ignore"):
            c[...] = alpha * (rounded(a) @ rounded(b)) + (beta * c if beta else 0)

    return work


@dataclass
class Handle:
    card: int
    stream: int = 0
    workspace: int | None = None
    math_mode: int = 0


class MockCublas:
    def __init__(self, device):
        self.device = device
        self.handles = {}
        self.version = (13, 0, 0)

    def cublasCreate_v2(self, address):
        self.device.refuse_while_recording("cublasCreate")
        handle = len(self.handles) + 1
        ctypes.c_void_p.from_address(address).value = handle
        self.handles[handle] = Handle(self.device.card)

    def cublasDestroy_v2(self, handle):
        self.device.refuse_while_recording("cublasDestroy")
        self.handles[handle] = None

    def cublasGetProperty(self, kind, address):
        ctypes.c_int.from_address(address).value = self.version[kind]

    def cublasSetMathMode(self, handle, mode):
        self.handles[handle].math_mode = mode

    def cublasSetStream_v2(self, handle, stream):
        self.handles[handle].stream = stream
        self.handles[handle].workspace = None

    def cublasSetWorkspace_v2(self, handle, address, size):
        self.handles[handle].workspace = address
        return INVALID_VALUE if address % 256 else 0

    def cublasGemmEx(self, handle, *arguments):
        *sizes, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, compute, algorithm = arguments
        if (a_type, b_type, c_type, compute, algorithm) != (0, 0, 0, 75, -1):
            return INVALID_VALUE
        return self._submit(handle, [_product(*sizes, alpha, a, lda, b, ldb, beta, c, ldc, rounded=as_bf16)])

    def cublasSgemm_v2(self, handle, *arguments):
        return self._submit(handle, [_product(*arguments, rounded=self._rounding(handle))])

    def cublasSgemmStridedBatched(self, handle, *arguments):
        sizes = arguments[:6]
        a = arguments[6:9]
        b = arguments[9:12]
        c = arguments[13:16]
        beta = arguments[12]
        count = arguments[16]

        def matrix(stack, number):
            address, step, stride = stack
            return address + 4 * stride * number, step

        product = functools.partial(_product, *sizes, rounded=self._rounding(handle))
        return self._submit(handle, [product(*matrix(a, n), *matrix(b, n), beta, *matrix(c, n)) for n in range(count)])

    def _rounding(self, handle):
        return as_tf32 if self.handles[handle].math_mode == TF32_MATH else np.asarray

    def _submit(self, handle, products):
        state = self.handles[handle]
        if not state.workspace or state.card != self.device.card:
            self.device.faults.append(f"a gemm ran on card {self.device.card} with {state}")
        if None in products:
            return INVALID_VALUE
        return self.device.submit("gemm", lambda: [work() for work in products], state.stream, state.workspace)


def replace_cublas(device):
    import cupy
    from cupy.cuda import cublas

    from argmax.engine.cuda import blas

    def gemm_ex(handle, ta, tb, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, *options):
        stream = cupy.cuda.get_current_stream().ptr
        if device.streamIsCapturing(stream):
            cublas.setStream(handle, stream)  # CuPy's own guard, which raises
        dtype = {0: np.float32, 1: np.float64}[c_type]
        device.submit("gemm", _product(ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, dtype), stream)

    def stacked_gemm_ex(handle, ta, tb, m, n, k, alpha, *rest):
        a = rest[0:4]
        b = rest[4:8]
        beta = rest[8]
        c = rest[9:13]
        count = rest[13]
        size = {0: 4, 1: 8}[c[1]]
        for number in range(count):
            one_a, one_b, one_c = ((at + number * stride * size, kind, step) for at, kind, step, stride in (a, b, c))
            gemm_ex(handle, ta, tb, m, n, k, alpha, *one_a, *one_b, beta, *one_c)

    def listed_gemm(handle, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, count):
        device.streamSynchronize(cupy.cuda.get_current_stream().ptr)  # the lists of addresses are on the device
        for at_a, at_b, at_c in zip(*((ctypes.c_size_t * count).from_address(at) for at in (a, b, c)), strict=True):
            gemm_ex(handle, ta, tb, m, n, k, alpha, at_a, 0, lda, at_b, 0, ldb, beta, at_c, 0, ldc)

    cublas.gemmStridedBatchedEx = stacked_gemm_ex
    cublas.sgemmBatched = listed_gemm
    cublas.gemmEx = gemm_ex
    cublas.create = lambda: 1
    cublas.destroy = lambda handle: device.refuse_while_recording("CuPy's cublasDestroy")
    device.cublas = MockCublas(device)
    blas.library = lambda: device.cublas
