"""cuDNN's convolutions, in NumPy, with the rules of its manual. A breach gives BAD_PARAM, and is noted as a fault."""

import ctypes
import functools
import itertools
import struct
import types

import numpy as np

from tests.mock_gpu.blas import as_tf32

BAD_PARAM = 2000
NOT_SUPPORTED = 3000
NHWC = 1
FMA_MATH = 3
ALIGNMENT = 16  # bytes
SUGGESTION = struct.Struct("iifNii3i0N")  # the algorithm, a status, a time, bytes, determinism and a math type
# For each direction: which operand it writes, the algorithms that it has, and those of them that use atomic additions.
DIRECTIONS = {
    "Forward": ("y", (0, 1), ()),
    "BackwardData": ("x", (0, 1), (0,)),
    "BackwardFilter": ("w", (0, 1, 3), (0, 3)),
}
ORDERS = {"Forward": "xwy", "BackwardData": "wyx", "BackwardFilter": "xyw"}
FFT = {"Forward": 4, "BackwardData": 2, "BackwardFilter": 2}  # listed, but not for channels-last tensors


class BreachError(Exception):
    pass


def require(condition, rule):
    if not condition:
        raise BreachError(rule)


def checked(method):
    @functools.wraps(method)
    def call(self, *arguments):
        try:
            return method(self, *arguments)
        except BreachError as breach:
            self.device.faults.append(f"cuDNN needs {breach}")
            return BAD_PARAM

    return call


def _floats(address, count):
    return np.ctypeslib.as_array((ctypes.c_float * count).from_address(address))


def _convolved(direction, x, w, y, convolution):
    """What a direction writes. All three operands are channels-last."""
    (down, across), (y_gap, x_gap) = convolution.stride, convolution.dilation
    out = np.zeros({"Forward": y, "BackwardData": x, "BackwardFilter": w}[direction].shape, np.float32)
    for i, j in np.ndindex(w.shape[1:3]):
        rows = slice(i * y_gap, i * y_gap + (y.shape[1] - 1) * down + 1, down)
        columns = slice(j * x_gap, j * x_gap + (y.shape[2] - 1) * across + 1, across)
        if direction == "Forward":
            out += x[:, rows, columns] @ w[:, i, j].T
        elif direction == "BackwardData":
            out[:, rows, columns] += y @ w[:, i, j]
        else:
            out[:, i, j] = np.tensordot(y, x[:, rows, columns], ((0, 1, 2), (0, 1, 2)))
    return out


class MockCudnn:
    """`calls` has the direction, the algorithm and the math type of each convolution. Tests may replace `spoil`."""

    def __init__(self, device):
        self.device = device
        self.version = (9, 29, 0)
        self.calls = []
        self._objects = {}
        self._addresses = itertools.count(1)
        for kind in ("Tensor", "Filter", "Convolution"):
            setattr(self, f"cudnnCreate{kind}Descriptor", functools.partial(self._create, kind))
            setattr(self, f"cudnnDestroy{kind}Descriptor", self._objects.pop)
        for name in DIRECTIONS:
            setattr(self, f"cudnnGetConvolution{name}Algorithm_v7", functools.partial(self._suggest, name))
            setattr(self, f"cudnnGetConvolution{name}WorkspaceSize", functools.partial(self._size, name))
            setattr(self, f"cudnnConvolution{name}", functools.partial(self._convolve, name))

    def spoil(self, values, algorithm):
        """The values that an algorithm writes, given the right ones."""
        return values

    def status_of(self, is_recording):
        """The status of a convolution that breaks no rule."""
        return 0

    def workspace_bytes(self, algorithm):
        return 1002 * algorithm  # no multiple of a float's size

    def _create(self, kind, address, **fields):
        number = next(self._addresses)
        self._objects[number] = types.SimpleNamespace(kind=kind, shape=None, math_type=0, **fields)
        ctypes.c_void_p.from_address(address).value = number

    def _get(self, number, kind):
        require(number in self._objects and self._objects[number].kind == kind, f"a live {kind}")
        return self._objects[number]

    def cudnnGetProperty(self, kind, address):
        ctypes.c_int.from_address(address).value = self.version[kind]

    def cudnnCreate(self, address):
        self.device.refuse_while_recording("cudnnCreate")
        self._create("handle", address, card=self.device.card, stream=0, has_run=set())

    def cudnnDestroy(self, handle):
        self.device.refuse_while_recording("cudnnDestroy")
        del self._objects[handle]

    @checked
    def cudnnSetStream(self, handle, stream):
        self._get(handle, "handle").stream = stream

    def _set_shape(self, descriptor, layout, data_type, shape):
        require((layout, data_type) == (NHWC, 0), "channels-last floats, in this mock")
        require(len(shape) == 4 and min(shape) > 0 and np.prod(shape) < 2**31, "four sizes, and under 2**31 elements")
        descriptor.shape = (shape[0], *shape[2:], shape[1])

    @checked
    def cudnnSetTensor4dDescriptor(self, descriptor, layout, data_type, *shape):
        self._set_shape(self._get(descriptor, "Tensor"), layout, data_type, shape)

    @checked
    def cudnnSetFilter4dDescriptor(self, descriptor, data_type, layout, *shape):
        self._set_shape(self._get(descriptor, "Filter"), layout, data_type, shape)

    @checked
    def cudnnSetConvolution2dDescriptor(self, descriptor, *arguments):
        convolution = self._get(descriptor, "Convolution")
        require(arguments[:2] + arguments[6:] == (0, 0, 1, 0), "an unpadded cross-correlation of floats, in this mock")
        require(min(arguments[2:6]) > 0, "positive strides and dilations")
        convolution.stride = arguments[2:4]
        convolution.dilation = arguments[4:6]

    @checked
    def cudnnSetConvolutionMathType(self, descriptor, math_type):
        require(math_type in (0, 1, FMA_MATH), "a math type that does not convert to float16, in this mock")
        self._get(descriptor, "Convolution").math_type = math_type

    def _problem(self, direction, handle, first, second, convolution, out):
        """The shapes of x, w and y, by name, and the convolution."""
        require(self._get(handle, "handle").card == self.device.card, "the card that its handle was made for")
        named = zip(ORDERS[direction], (first, second, out), strict=True)
        shapes = {name: self._get(one, "Filter" if name == "w" else "Tensor").shape for name, one in named}
        require(all(shapes.values()), "descriptors that have been set")
        x, w, y = (shapes[name] for name in "xwy")
        convolution = self._get(convolution, "Convolution")
        axes = zip(x[1:3], w[1:3], convolution.stride, convolution.dilation, strict=True)
        sizes = [1 + (size - ((extent - 1) * gap + 1)) // step for size, extent, step, gap in axes]
        require(x[3] == w[3] and y == (x[0], *sizes, w[0]), "shapes that agree")
        return shapes, convolution

    @checked
    def _suggest(self, direction, *arguments):
        *problem, room, count, results = arguments
        self.device.refuse_while_recording("cuDNN's heuristics, which load libraries,")
        self._problem(direction, *problem)
        _, algorithms, with_atomics = DIRECTIONS[direction]
        rows = [(one, 0, -1, 0, one not in with_atomics, math_type) for one in algorithms for math_type in (1, 0)]
        rows = [*rows, (FFT[direction], NOT_SUPPORTED, -1, 0, 1, 0)][:room]
        packed = b"".join(SUGGESTION.pack(*row, 0, 0, 0) for row in rows)
        ctypes.memmove(results, packed, len(packed))
        ctypes.c_int.from_address(count).value = len(rows)

    @checked
    def _size(self, direction, *arguments):
        *problem, algorithm, size = arguments
        self._problem(direction, *problem)
        ctypes.c_size_t.from_address(size).value = self.workspace_bytes(algorithm)
        return 0 if algorithm in DIRECTIONS[direction][1] else NOT_SUPPORTED

    @checked
    def _convolve(self, direction, handle, alpha, first, at_first, second, at_second, convolution, *rest):
        algorithm, workspace, workspace_bytes, beta, out, at_out = rest
        written, algorithms, with_atomics = DIRECTIONS[direction]
        shapes, convolution = self._problem(direction, handle, first, second, convolution, out)
        needed = self.workspace_bytes(algorithm)
        require(algorithm in algorithms and algorithm not in with_atomics, "a deterministic algorithm that it has")
        require(workspace_bytes >= needed, "the workspace that it asked for")
        addresses = dict(zip(ORDERS[direction], (at_first, at_second, at_out), strict=True))
        require(all(at and at % ALIGNMENT == 0 for at in (workspace, *addresses.values())), "aligned addresses")
        arrays = {name: _floats(at, np.prod(shapes[name])).reshape(shapes[name]) for name, at in addresses.items()}
        scratch = _floats(workspace, needed // 4)
        pairs = itertools.combinations([scratch, *arrays.values()], 2)
        require(not any(itertools.starmap(np.may_share_memory, pairs)), "operands that do not overlap")
        state = self._objects[handle]
        is_recording = self.device.streamIsCapturing(state.stream)
        if (key := (direction, algorithm, *shapes.values())) not in state.has_run:
            self.device.refuse_while_recording("a handle's first such convolution, which may allocate,")
            state.has_run.add(key)
        if status := self.status_of(is_recording):
            return status
        self.calls.append((direction, algorithm, convolution.math_type))
        rounded = np.asarray if convolution.math_type == FMA_MATH else as_tf32
        alpha, beta = (ctypes.c_float.from_address(at).value for at in (alpha, beta))

        def work():
            with np.errstate(all="ignore"):
                values = _convolved(direction, *(rounded(arrays[name]) for name in "xwy"), convolution)
                values *= np.float32(1 + algorithm * 2**-22)  # each algorithm has last bits of its own
                arrays[written][...] = alpha * self.spoil(values, algorithm) + (beta * arrays[written] if beta else 0)
            scratch[...] = np.nan

        # Two calls that may run at once can no more share a handle than a workspace.
        return self.device.submit(f"cudnn {algorithm}", work, state.stream, -handle)


def replace_cudnn(device):
    from argmax.engine.cuda.cudnn import binding

    device.cudnn = MockCudnn(device)
    binding.library = lambda: device.cudnn
