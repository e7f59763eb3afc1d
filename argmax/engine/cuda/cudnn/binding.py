"""Calls cuDNN 9's convolutions through ctypes, since CuPy no longer wraps that library."""

import ctypes
import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cupy

from argmax.engine.cuda.cupy_types import CupyArray
from argmax.engine.cuda.libraries import load_library
from argmax.engine.cuda.planning.commands import CudnnAlgorithm, CudnnCall, CudnnProblem, Direction
from argmax.engine.cuda.planning.cudnn_commands import LARGEST_WORKSPACE
from argmax.engine.cuda.recording import exclusively, release_with
from argmax.engine.cuda.streams import Streams

# Each constant is the header's, without the prefix CUDNN_.
DATA_FLOAT = 0
TENSOR_NHWC = 1
CROSS_CORRELATION = 1
DEFAULT_MATH = 0  # which allows TF32, on the tensor cores of Ampere and later
FMA_MATH = 3  # which forbids the tensor cores
DETERMINISTIC = 1
CONVOLUTION_BWD_DATA_ALGO_0 = 0
CONVOLUTION_BWD_FILTER_ALGO_0 = 0
CONVOLUTION_BWD_FILTER_ALGO_3 = 3

MOST_SUGGESTIONS = 32  # more than any direction has, with each algorithm listed for each math type
FLOAT_BYTES = 4


class AlgorithmPerformance(ctypes.Structure):
    """One of cuDNN's suggestions: `cudnnConvolutionFwdAlgoPerf_t`, and its twins for the two gradients."""

    _fields_ = (
        ("algo", ctypes.c_int),
        ("status", ctypes.c_int),
        ("time", ctypes.c_float),
        ("memory", ctypes.c_size_t),
        ("determinism", ctypes.c_int),
        ("mathType", ctypes.c_int),
        ("reserved", ctypes.c_int * 3),
    )


class _Direction(NamedTuple):
    name: str  # in the names of its functions
    order: tuple[int, int, int]  # in which they take the image (0), the filters (1) and the result (2)
    with_atomics: tuple[int, ...]  # the algorithms that cuDNN's manual calls non-deterministic


DIRECTIONS: dict[Direction, _Direction] = {
    "forward": _Direction("Forward", (0, 1, 2), ()),
    "input gradient": _Direction("BackwardData", (1, 2, 0), (CONVOLUTION_BWD_DATA_ALGO_0,)),
    "weight gradient": _Direction(
        "BackwardFilter", (0, 2, 1), (CONVOLUTION_BWD_FILTER_ALGO_0, CONVOLUTION_BWD_FILTER_ALGO_3)
    ),
}

_POINTER = ctypes.c_void_p
_INT = ctypes.c_int
_FOR_EACH_DIRECTION: dict[str, list[Any]] = {
    "cudnnGetConvolution{}Algorithm_v7": [*[_POINTER] * 5, _INT, _POINTER, _POINTER],
    "cudnnGetConvolution{}WorkspaceSize": [*[_POINTER] * 5, _INT, _POINTER],
    "cudnnConvolution{}": [*[_POINTER] * 7, _INT, _POINTER, ctypes.c_size_t, *[_POINTER] * 3],
}
SIGNATURES: dict[str, list[Any]] = {
    "cudnnCreate": [_POINTER],
    "cudnnDestroy": [_POINTER],
    "cudnnGetProperty": [_INT, _POINTER],
    "cudnnSetStream": [_POINTER, _POINTER],
    **{
        f"cudnn{verb}{kind}Descriptor": [_POINTER]
        for verb in ("Create", "Destroy")
        for kind in ("Tensor", "Filter", "Convolution")
    },
    "cudnnSetTensor4dDescriptor": [_POINTER, *[_INT] * 6],
    "cudnnSetFilter4dDescriptor": [_POINTER, *[_INT] * 6],
    "cudnnSetConvolution2dDescriptor": [_POINTER, *[_INT] * 8],
    "cudnnSetConvolutionMathType": [_POINTER, _INT],
    **{name.format(one.name): types for one in DIRECTIONS.values() for name, types in _FOR_EACH_DIRECTION.items()},
}
_ONE = ctypes.c_float(1)
_ZERO = ctypes.c_float(0)


class CudnnError(RuntimeError):
    """A function of cuDNN has failed."""


@functools.cache
def library() -> ctypes.CDLL:
    """The cuDNN shared library, loaded once, with the argument types of the functions in `SIGNATURES` declared."""
    return load_library("cudnn", SIGNATURES)


def library_version() -> str | None:
    """The version of cuDNN, such as `9.29.0`, or None if it is not installed or does not load."""
    parts = [ctypes.c_int() for _ in range(3)]
    try:
        with exclusively():  # loading a library may wait for the whole card
            for kind, part in enumerate(parts):  # MAJOR_VERSION, MINOR_VERSION and PATCH_LEVEL
                _call("cudnnGetProperty", kind, ctypes.addressof(part))
    except (RuntimeError, OSError, AttributeError):
        return None
    return ".".join(str(part.value) for part in parts)


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(library(), name)(*arguments):
        raise CudnnError(f"{name} failed with cuDNN status {status}")


class _Object:
    """A handle, or a descriptor of the given kind, which is destroyed with this object."""

    def __init__(self, kind: str = "") -> None:
        made = ctypes.c_void_p()
        _call(f"cudnnCreate{kind}", ctypes.addressof(made))
        weakref.finalize(self, getattr(library(), f"cudnnDestroy{kind}"), made.value).atexit = False
        self.address = made.value


class _Descriptors:
    """A problem's descriptors. `addresses` are those of two factors, the convolution and the output, in that order."""

    def __init__(self, problem: CudnnProblem) -> None:
        self._objects = [_Object(f"{kind}Descriptor") for kind in ("Tensor", "Filter", "Tensor", "Convolution")]
        image, filters, result, convolution = (one.address for one in self._objects)
        _call("cudnnSetTensor4dDescriptor", image, TENSOR_NHWC, DATA_FLOAT, *problem.image)
        _call("cudnnSetFilter4dDescriptor", filters, DATA_FLOAT, TENSOR_NHWC, *problem.filters)
        _call("cudnnSetTensor4dDescriptor", result, TENSOR_NHWC, DATA_FLOAT, *problem.result)
        geometry = (0, 0, *problem.stride, *problem.dilation)  # the image is padded already
        _call("cudnnSetConvolution2dDescriptor", convolution, *geometry, CROSS_CORRELATION, DATA_FLOAT)
        # TF32 serves for bf16 too. These functions multiply bfloat16 only if they may also round the sums to it.
        _call("cudnnSetConvolutionMathType", convolution, FMA_MATH if problem.rounding == "float32" else DEFAULT_MATH)
        first, second, out = ((image, filters, result)[number] for number in DIRECTIONS[problem.direction].order)
        self.addresses = (first, second, convolution, out)


class Cudnn:
    """Runs convolutions through cuDNN, on the card that is current at the first of them.

    Each stream has its own handle, since a handle's internal resources cannot serve two calls side by side.
    """

    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._descriptors = functools.cache(_Descriptors)  # they lie on the host, and may be destroyed at any time
        self._warmed_up: set[tuple[CudnnProblem, CudnnAlgorithm]] = set()

    @functools.cached_property
    def _handles(self) -> list[int | None]:
        handles: list[_Object] = []
        release_with(self, handles)
        with exclusively():  # making a handle may wait for the whole card
            handles.extend(_Object() for _ in range(self._streams.count))
        return [handle.address for handle in handles]

    def algorithms(self, problem: CudnnProblem) -> list[CudnnAlgorithm]:
        """The deterministic algorithms that cuDNN offers for a problem, and whose workspace is within our limit."""
        direction = DIRECTIONS[problem.direction]
        arguments = (self._handles[0], *self._descriptors(problem).addresses)
        count = ctypes.c_int()
        suggestions = (AlgorithmPerformance * MOST_SUGGESTIONS)()
        answers = (MOST_SUGGESTIONS, ctypes.addressof(count), ctypes.addressof(suggestions))
        with exclusively():  # the first call loads more libraries
            _call(f"cudnnGetConvolution{direction.name}Algorithm_v7", *arguments, *answers)
        offered = {
            one.algo for one in suggestions[: count.value] if not one.status and one.determinism == DETERMINISTIC
        }
        algorithms = []
        for number in sorted(offered.difference(direction.with_atomics)):
            size = ctypes.c_size_t()
            try:
                _call(f"cudnnGetConvolution{direction.name}WorkspaceSize", *arguments, number, ctypes.addressof(size))
            except CudnnError:  # it was suggested for another math type
                continue
            algorithms.append(CudnnAlgorithm(number, math.ceil(size.value / FLOAT_BYTES)))
        return [algorithm for algorithm in algorithms if algorithm.workspace_floats <= LARGEST_WORKSPACE]

    def bind(self, call: CudnnCall, operands: Sequence[CupyArray], workspace: CupyArray) -> Callable[[], None]:
        """The function that makes `call` on the current stream, given the arrays of its views.

        A handle's first such call may load kernels and allocate, which a graph cannot record. So each makes it now.
        """
        direction = DIRECTIONS[call.problem.direction]
        handles = self._handles
        first, second, convolution, out = self._descriptors(call.problem).addresses

        def run_on(handle: int | None) -> None:
            at_first, at_second, at_out = (operands[number].data.ptr for number in direction.order)
            factors = (ctypes.addressof(_ONE), first, at_first, second, at_second)
            method = (convolution, call.algorithm.number, workspace.data.ptr, FLOAT_BYTES * workspace.size)
            _call("cudnnSetStream", handle, cupy.cuda.get_current_stream().ptr)
            _call(f"cudnnConvolution{direction.name}", handle, *factors, *method, ctypes.addressof(_ZERO), out, at_out)

        if (call.problem, call.algorithm) not in self._warmed_up:
            with exclusively():
                for handle in handles:
                    run_on(handle)
            self._warmed_up.add((call.problem, call.algorithm))
        return lambda: run_on(handles[self._streams.current])
