"""Argmax's own Chainer function nodes, for what a compiled function needs and Chainer does only with raw arrays.

Each runs in eager Chainer too. A `count` is a float64 array of one element, which says how many calls came before.
"""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from argmax.engine.arrays import Array, array_module, to_numpy
from argmax.engine.chainer_loader import Variable, chainer
from argmax.engine.random_streams import derive_seed, stream_numbers, stream_numbers_at

BELOW_ONE = 1 - 2.0**-24  # the largest float32 that is less than 1
_DROPOUT_NODE = chainer.functions.noise.dropout.Dropout  # type: ignore[attr-defined]


class _NonDifferentiable(chainer.FunctionNode):
    """A Chainer function node with one output, through which no gradient flows."""

    def of(self, *inputs: Variable | Array) -> Variable:
        """Apply the function node to `inputs`, and return its output as a variable that needs no gradient."""
        with chainer.no_backprop_mode():
            (result,) = self.apply(inputs)
        return chainer.Variable(result.array, requires_grad=False)


class Stepwise(_NonDifferentiable):
    """A function node that applies a piecewise constant NumPy ufunc: a comparison, the sign, or rounding."""

    def __init__(self, ufunc: np.ufunc, dtype: DTypeLike) -> None:
        self.ufunc = ufunc
        self.dtype = np.dtype(dtype)

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        xp = array_module(inputs[0])
        return (xp.asarray(getattr(xp, self.ufunc.__name__)(*inputs), self.dtype),)


def greater(a: Variable, b: Variable) -> Variable:
    """A variable that is 1 where `a > b`, and 0 elsewhere. No gradient flows through it."""
    return Stepwise(np.greater, a.dtype).of(a, b)


def equal(a: Variable | Array, b: Variable | Array, dtype: DTypeLike = np.float32) -> Variable:
    """A variable that is 1 where `a == b`, and 0 elsewhere. No gradient flows through it."""
    return Stepwise(np.equal, dtype).of(a, b)


class Write(_NonDifferentiable):
    """A function node that copies its input into the array `target`."""

    def __init__(self, target: Array) -> None:
        self.target = target

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        self.target[...] = inputs[0]
        return (self.target,)


def write(target: Array, value: Variable | Array) -> None:
    """Do `target[...] = value` as a function node, which is the way for a compiled function to keep state."""
    Write(target).of(value)


class Increment(_NonDifferentiable):
    """A function node that adds 1 to its input, a count of calls, in place."""

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        inputs[0][...] += 1
        return (inputs[0],)


class Scheduled(_NonDifferentiable):
    """A function node that gives a schedule's value at the count which is its input.

    The schedule must be a dataclass, so that two traces' schedules can be compared.
    """

    def __init__(self, schedule: Callable[[Any], Any]) -> None:
        self.schedule = schedule

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        (count,) = inputs
        return (array_module(count).asarray(np.array(self.schedule(to_numpy(count)[0]), np.float32)),)


class Random(_NonDifferentiable):
    """A function node that gives counter-based random numbers: uniform on [0, 1), or standard normal.

    Its input is a count of calls, which selects the part of the seed's random stream.
    """

    def __init__(self, seed: int, shape: tuple[int, ...], is_normal: bool = False) -> None:
        self.seed = seed
        self.shape = shape
        self.is_normal = is_normal

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        (count,) = inputs
        size = math.prod(self.shape)
        numbers_per_call = 2 * size if self.is_normal else size
        uniform = stream_numbers(self.seed, int(to_numpy(count)[0]) * numbers_per_call, numbers_per_call)
        if self.is_normal:
            numbers = box_muller((1 - uniform[:size]).astype(np.float32), uniform[size:].astype(np.float32))
        else:
            numbers = np.minimum(uniform.astype(np.float32), BELOW_ONE)
        return (array_module(count).asarray(numbers.reshape(self.shape)),)


class RandomRows(_NonDifferentiable):
    """A function node that looks up rows, by index, in an endless random table that `seed` fixes.

    Each row has `width` numbers, uniform on [0, 1), so the same index always gives the same numbers.
    """

    def __init__(self, seed: int, width: int) -> None:
        self.seed = seed
        self.width = width

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        (rows,) = inputs
        indices = to_numpy(rows).astype(np.int64)[:, None] * self.width + np.arange(self.width)
        uniform = stream_numbers_at(self.seed, indices).astype(np.float32)
        return (array_module(rows).asarray(np.minimum(uniform, BELOW_ONE)),)


class Shift(_NonDifferentiable):
    """A function node that shifts images: it pads each by `most` copies of its edges, and crops it to its old size.

    Its inputs are the images, each crop's top row and each crop's left column. The last two are whole numbers from 0 to
    twice `most`. `axis` is the axis of the images' rows, and the next is that of their columns.
    """

    def __init__(self, most: int, axis: int) -> None:
        self.most = most
        self.axis = axis

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        images, *corners = inputs
        xp = array_module(images)
        for axis, starts in enumerate(corners, self.axis):
            size = images.shape[axis]
            indices = xp.clip(starts.astype(np.int32)[:, None] + xp.arange(size) - self.most, 0, size - 1)
            shape = [len(images), *(size if other == axis else 1 for other in range(1, images.ndim))]
            images = xp.take_along_axis(images, indices.reshape(shape), axis)
        return (images,)


def box_muller(first: Any, second: Any) -> Any:
    """The Box-Muller transform: a standard normal number from two uniform ones, of which `first` must not be 0."""
    return np.sqrt(-2 * np.log(first)) * np.cos(2 * math.pi * second)


class SeededDropout(chainer.FunctionHook):
    """A hook under which `F.dropout` takes its masks from Argmax's random streams, the same on every device.

    `seed` selects the streams, and `count`, the number of earlier calls, the place in them. Use a new hook for each
    call, since it numbers the masks that it draws.
    """

    name = "argmax.dropout"

    def __init__(self, seed: int, count: Variable) -> None:
        self._seed = seed
        self._count = count
        self._masks_drawn = 0

    def forward_preprocess(self, function: Any, in_data: Sequence[Array]) -> None:
        if type(function) is _DROPOUT_NODE and function.mask is None:
            (x,) = in_data
            ratio = function.dropout_ratio
            uniform = Random(derive_seed(self._seed, "mask", self._masks_drawn), x.shape).of(self._count)
            is_kept = Stepwise(np.greater_equal, x.dtype).of(uniform, array_module(x).full((), ratio, np.float32))
            function.mask = (is_kept * (1 / (1 - ratio))).array
            self._masks_drawn += 1


_is_tracing = contextvars.ContextVar("is_tracing", default=False)


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Mark the block's calls as being only for compiling or checking, so that `Opaque` nodes skip the user's code."""
    token = _is_tracing.set(True)
    try:
        yield
    finally:
        _is_tracing.reset(token)


class Opaque(chainer.FunctionNode):
    """A function node that wraps any Chainer code, so that the code is not traced but runs anew on each call.

    Only the first argument of `function` is a variable and gets a gradient. Inside `tracing()`, `stand_in` is called
    instead, and must give a result of the same shape. `known_as` names the code in messages.
    """

    def __init__(self, function: Callable[..., Variable], stand_in: Callable[..., Variable], known_as: str) -> None:
        self.function = function
        self.stand_in = stand_in
        self.known_as = known_as

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        self._variable = chainer.Variable(inputs[0])
        function = self.stand_in if _is_tracing.get() else self.function
        with chainer.force_backprop_mode():
            self._result = function(self._variable, *inputs[1:])
        return (self._result.array,)

    def backward(self, indexes: Sequence[int], gradients: Sequence[Variable]) -> list[Variable | None]:
        (gradient,) = chainer.grad([self._result], [self._variable], list(gradients))
        return [gradient if index == 0 else None for index in indexes]
