"""A mock GPU under the real CuPy, for machines with no card.

CuPy's own dispatch, code generation, memory pool and guards run unchanged; only its calls into CUDA are replaced.
Kernels are compiled by g++ and run on the host. Work is queued until something waits for it, as on a card, and fresh
memory is full of NaN. Products round to TF32 and bfloat16 when asked to. While a graph is recorded, no thread may run a
destructor or wait for the whole card. It does not stand in for cuRAND, CUB, float16, warp shuffles, or speed.

It leans on CuPy's internals, so it is tied to one version, and has to be installed before CuPy is imported.
"""

import ctypes
import importlib.util
import os
import sys

CUPY_VERSION = "14.2.0"


def has_card():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
        count = ctypes.c_int()
    except OSError:
        return False
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def install():
    """Gives the device."""
    if importlib.util.find_spec("cupy") is None:
        raise RuntimeError("The GPU tests need CuPy: pip install -r .ci/gpu-requirements.txt")
    assert "cupy" not in sys.modules, "the mock must come before CuPy"
    os.environ["CUPY_ACCELERATORS"] = ""
    from tests.mock_gpu import blas, compiler, cudnn, hooks
    from tests.mock_gpu.device import MockDevice

    device = MockDevice()
    hooks.redirect(device)
    import cupy

    assert cupy.__version__ == CUPY_VERSION, f"the mock is written for CuPy {CUPY_VERSION}"
    compiler.replace_nvrtc(device)
    blas.replace_cublas(device)
    cudnn.replace_cudnn(device)
    return device
