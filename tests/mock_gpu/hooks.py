"""Points CuPy's calls into CUDA at the mock device.

CuPy's compiled modules find each other's functions in tables of C pointers, which they read on import.
"""

import ctypes
import traceback

from cupy_backends.cuda.api import driver, runtime

from tests.mock_gpu.compiler import threads_library

IGNORED = {"_ensure_context", "eventDestroy"}  # an event may be destroyed during a recording
DESTRUCTORS = {"free", "freeHost", "streamDestroy", "graphDestroy", "graphExecDestroy", "moduleUnload"}

_python = ctypes.pythonapi
_python.PyCapsule_GetName.restype = ctypes.c_char_p
_python.PyCapsule_GetName.argtypes = [ctypes.py_object]
_python.PyCapsule_SetPointer.argtypes = [ctypes.py_object, ctypes.c_void_p]
_callbacks = []


def redirect(device):
    for module in (runtime, driver):
        for name, capsule in module.__pyx_capi__.items():
            if name in IGNORED:
                _python.PyCapsule_SetPointer(capsule, ctypes.cast(threads_library().do_nothing, ctypes.c_void_p))
                setattr(module, name, lambda *arguments: None)
            elif name in DESTRUCTORS:
                _python.PyCapsule_SetPointer(capsule, ctypes.cast(threads_library().destroy, ctypes.c_void_p))
                setattr(module, name, lambda *arguments, name=name: device.refuse_while_recording(name))
            elif hasattr(device, name):
                _callbacks.append(_as_c_function(getattr(device, name), capsule, device.faults))
                _python.PyCapsule_SetPointer(capsule, ctypes.cast(_callbacks[-1], ctypes.c_void_p))
                setattr(module, name, getattr(device, name))


def _as_c_function(method, capsule, faults):
    """A capsule's name is its C signature."""
    result, _, parameters = _python.PyCapsule_GetName(capsule).decode().removesuffix(")").partition("(")
    parameters = [] if parameters == "void" else parameters.split(",")
    own = next((n for n, parameter in enumerate(parameters) if "skip_dispatch" in parameter), len(parameters))

    def call(*arguments):
        try:
            return method(*arguments[:own])
        except Exception:  # it cannot pass through C, so the tests look for it in `faults`
            faults.append(traceback.format_exc())
            return 0

    return ctypes.PYFUNCTYPE(_c_type(result), *map(_c_type, parameters))(call)


def _c_type(declaration):
    words = declaration.split()
    if words[0] == "PyObject":
        return ctypes.py_object
    return ctypes.c_ssize_t if "*" in declaration or words[0] in ("intptr_t", "size_t") else ctypes.c_int
